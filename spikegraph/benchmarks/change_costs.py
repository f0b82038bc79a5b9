"""The wall time and memory of changes, beside those of a fresh pass, on generated graphs."""

from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from spikegraph.benchmarks.generated import generated_graph
from spikegraph.benchmarks.methods import logits_of
from spikegraph.benchmarks.stopwatch import in_fresh_process, seconds, threads, watched_memory
from spikegraph.store.ledger import Row
from spikegraph.store.run import Run, load_run
from spikegraph.support.terminal import notice
from spikegraph.workflow import models, sources
from spikegraph.workflow.live import Live
from spikegraph.workflow.predictions import predict
from spikegraph_hardware import storage

SIZES = 100_000, 1_000_000
CHANGES = 1_000_000
_DEGREE, _EPOCHS, _TIMED_EDGES, _ROUNDS = 10, 24, 1000, 3
_AT_A_TIME = 20  # of each of five kinds of change


def _graph(nodes: int) -> Data:
    data = generated_graph(nodes, nodes * _DEGREE // 2)
    return data.update({"edge_index": to_undirected(data.edge_index)})


def _trained(nodes: int) -> Run:
    notice(f"Training on {nodes:,} nodes")
    return models.train(_graph(nodes), calibrator="temperature", epochs=_EPOCHS, preset="default", progress=False)


def _times(run: Run) -> Row:
    bundle, nodes = sources.network_of(run).bundle, run.data.num_nodes
    with threads(1):
        integer = seconds(lambda: predict(bundle, run.data, scores=False))
        live, pairs = Live(bundle, run.data), np.random.default_rng(0).integers(nodes, size=(_TIMED_EDGES + 1, 2))
        live.update(pairs[:1])
        passes, updates = [], []
        for part in np.array_split(pairs[1:], _ROUNDS):  # in turns, so that a busy moment slows both
            passes.append(
                seconds(lambda: run.calibrator.predict_proba(logits_of(run.model, run.data), run.data.edge_index))
            )
            updates += [seconds(partial(live.update, [pair])) for pair in part.tolist()]
    fastest, typical, slow = median(passes), median(updates), float(np.quantile(updates, 0.99))
    return {
        **{"calibrator": run.calibrator.name, "nodes": nodes},
        **{"integer_pass_seconds": integer, "float_pass_seconds": fastest},
        **{"median_seconds": typical, "99th_percentile_seconds": slow},
        **{"times_faster": fastest / typical, "at_the_99th": fastest / slow},
    }


def times() -> list[Row]:
    runs = map(_trained, SIZES)
    return [_times(each) for run in runs for each in (run, models.calibrate(run, "simi-mailbox"))]


def _churn(live: Live, data: Data, changes: int, random: np.random.Generator) -> None:
    """Edges come and go, nodes get new features, and guests under new ids take the place of the last ones."""
    edges, guests = list[tuple[str, int]](), list[str]()
    for number in range(changes // (5 * _AT_A_TIME)):
        coming = [f"guest {changes} {number} {place}" for place in range(_AT_A_TIME)]
        ends = random.integers(data.num_nodes, size=(2, _AT_A_TIME)).tolist()
        values = random.standard_normal((2 * _AT_A_TIME, data.num_features), np.float32)
        added = list(zip(coming, ends[0], strict=True))
        live.update(added, edges, dict(zip([*coming, *ends[1]], values, strict=True)), guests)
        edges, guests = added, coming
    live.update(remove_nodes=guests)


def _memory(folder: Path, kind: str) -> Row:
    run, bundle = load_run(folder / "run"), storage.read_bundle(folder / "bundle.npz")
    run.data.x, random = run.data.x.clone(), np.random.default_rng(0)  # off the disk, before the count starts
    Live(bundle, _graph(100)).update([(0, 1)])  # and the kernels are loaded
    logits_of(run.model, _graph(100))
    resident, row = psutil.Process().memory_info, dict[str, int | None].fromkeys(("early_bytes", "late_bytes"))
    before = resident().rss
    with watched_memory() as seen:
        if kind == "live":
            live = Live(bundle, run.data)
            for name, changes in zip(row, (CHANGES // 10, CHANGES - CHANGES // 10), strict=True):
                _churn(live, run.data, changes, random)
                row[name] = resident().rss - before
        else:
            predict(bundle if kind == "integer pass" else run, run.data, scores=False)
    return {"method": kind, "nodes": run.data.num_nodes, "peak_bytes": seen["added_bytes"]} | row


def memory() -> list[Row]:
    """Beyond the graph itself. `early` is after a tenth of the changes, and `late` after all."""
    with TemporaryDirectory() as place:
        (run := _trained(SIZES[0])).save(Path(place) / "run")
        (Path(place) / "bundle.npz").write_bytes(storage.to_bytes(sources.network_of(run).bundle))
        return [in_fresh_process(_memory, Path(place), kind) for kind in ("integer pass", "float pass", "live")]
