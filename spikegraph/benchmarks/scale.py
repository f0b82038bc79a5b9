"""Time and memory on large generated graphs: of reading, of training and predicting, and of fitting calibrators."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import pandas as pd
import torch
from torch_geometric.utils import to_undirected

from spikegraph import calibration
from spikegraph.benchmarks.contenders import contender
from spikegraph.benchmarks.generated import generated_graph
from spikegraph.benchmarks.methods import untrained
from spikegraph.benchmarks.stopwatch import in_fresh_process, seconds, side_by_side, watched_memory
from spikegraph.data.loading import load
from spikegraph.store.ledger import Row
from spikegraph.support.terminal import notice
from spikegraph.tasks import task_for
from spikegraph.training.loop import fit, start
from spikegraph.workflow import models, predictions

_SIZES = (100_000, 1_000_000)
_EDGES_A_NODE = 10
_EPOCHS = 8
_ACCOUNTS, _FRIENDS = 12_000, 44
_CALIBRATED = {"nodes": 170_000, "features": 40, "classes": 40}


def _train_and_predict(nodes: int) -> Row:
    data = generated_graph(nodes, _EDGES_A_NODE * nodes)
    with watched_memory() as memory:
        with torch.no_grad():
            state = start(model := untrained("sight", data), task_for(data, model), 0)
            epoch = min(seconds(partial(state.run_epoch, 0)) for _ in range(3))
        del state
        fitting = seconds(partial(fit, model, data, epochs=_EPOCHS, progress=False))
        run = models.train(data, epochs=_EPOCHS, preset="default", progress=False)
        predicting = seconds(partial(predictions.predict, run))
    test = run.scores["test"] or {}
    del run
    with torch.no_grad():
        works = contender("gcn", data, "default", warm=False)
        plain = {kind: min(seconds(works[kind]) for _ in range(3)) for kind in ("fit_epoch", "epoch")}
    row = {
        "nodes": nodes,
        "method": "fused",
        "epoch_seconds": epoch,
        "fit_seconds": fitting,
        "predict_seconds": predicting,
        "gcn_epoch_seconds": plain["fit_epoch"],
        "gcn_whole_epoch_seconds": plain["epoch"],
    }
    return row | {"accuracy": test["accuracy"], "peak_bytes": memory["peak_bytes"]}


@torch.no_grad()
def training(repeats: int, device: torch.device) -> list[Row]:
    """The default preset. On a CPU it trains for a few epochs and predicts; on a GPU it times each engine's epoch."""
    rows = []
    for nodes in _SIZES:
        notice(f"Training on {nodes:,} nodes.")
        if device.type == "cpu":
            rows.append(in_fresh_process(_train_and_predict, nodes))
            continue
        data = generated_graph(nodes, _EDGES_A_NODE * nodes).to(device)
        for method in ("gcn", "tensor", "triton", "snntorch"):
            epoch = contender(method, data, "default", warm=False)["epoch"]
            rows.append({"nodes": nodes, "method": method} | side_by_side({"epoch_seconds": epoch}, repeats))
    return rows


def explaining(repeats: int) -> list[Row]:
    """Whole commands, on a graph with hubs, in which two hops reach nearly every node."""
    data = generated_graph(_ACCOUNTS, _ACCOUNTS * _FRIENDS)
    (sources, targets), classes = data.edge_index, int(data.y.max()) + 1
    popular = (sources.square() // _ACCOUNTS) // classes * classes + data.y[sources]  # an earlier node of that class
    data.edge_index = to_undirected(torch.stack([popular, targets]))
    degrees = data.edge_index[0].bincount()
    with TemporaryDirectory() as name:

        def command(*words: object) -> Callable[[], object]:
            whole = [sys.executable, "-m", "spikegraph", *map(str, words)]
            return partial(subprocess.run, whole, cwd=name, check=True, capture_output=True)

        models.train(data, epochs=_EPOCHS, preset="default", progress=False).save(Path(name, "run"))
        nodes = {"the largest hub": int(degrees.argmax()), "a median node": int(degrees.median(0).indices)}
        works = {kind: command("explain", "run", "--node", node) for kind, node in nodes.items()}
        works["predict"] = command("predict", "run", "--no-scores", "--out", "predictions.csv")
        times = {kind: median(seconds(work) for _ in range(repeats)) for kind, work in works.items()}
    return [
        {"node": kind, "neighbours": int(degrees[node]), "explain_seconds": times[kind]}
        | {"predict_seconds": times["predict"], "explain_against_predict": times[kind] / times["predict"]}
        for kind, node in nodes.items()
    ]


def _read(folder: Path, ignore: tuple[str, ...]) -> Row:
    with watched_memory() as memory:
        taken = seconds(lambda: load(nodes=folder / "nodes.csv", edges=folder / "edges.csv", ignore=ignore, quiet=True))
    return {"seconds": taken, "added_bytes": memory["added_bytes"]}


def reading() -> list[Row]:
    """Two CSV files with text ids: with four columns of features, and with none, so that structural ones are made."""
    rows, columns = [], ("a", "b", "c", "d")
    for edges in _SIZES:
        data = generated_graph(edges // _EDGES_A_NODE, edges, len(columns))
        with TemporaryDirectory() as name:
            nodes = pd.DataFrame(data.x.numpy(), [f"n{row}" for row in range(data.num_nodes)], columns)
            nodes.assign(label=data.y.numpy()).to_csv(Path(name, "nodes.csv"), index_label="id")
            ends = pd.DataFrame(nodes.index.to_numpy()[data.edge_index.t()], columns=["source", "target"])
            ends.to_csv(Path(name, "edges.csv"), index=False)
            for features, ignore in (("columns", ()), ("structural", columns)):
                rows.append({"features": features, "edges": edges} | in_fresh_process(_read, Path(name), ignore))
    return rows


def _fit(method: str, edges: int) -> Row:
    data = generated_graph(edges=edges, **_CALIBRATED)
    logits = data.x + 2.5 * torch.nn.functional.one_hot(data.y)

    index = torch.arange(30_000)  # as many as Arxiv has
    calibration.create(method).fit(logits[:99], data.edge_index[:, :0], torch.arange(99), data.y[:99])  # the imports
    with watched_memory() as memory:
        taken = seconds(partial(calibration.create(method).fit, logits, data.edge_index, index, data.y[index]))
    return {"method": method, "edges": edges, "seconds": taken, "added_bytes": memory["added_bytes"]}


def calibrators() -> list[Row]:
    cases = [(method, 1_200_000) for method in ("temperature", "auto", "cagcn", "gats")]
    cases += [("simi-mailbox", edges) for edges in (1_200_000, 4_800_000, 19_200_000)]
    return [in_fresh_process(_fit, *case) for case in cases]
