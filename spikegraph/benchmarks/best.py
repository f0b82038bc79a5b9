"""`bench best`: what `train` does with no flags, beside plain methods; what depth adds; and cross-fitting."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from torch_geometric.data import Data

from spikegraph import metrics
from spikegraph.benchmarks import rivals
from spikegraph.benchmarks.methods import untrained
from spikegraph.data.both_ways import both_ways
from spikegraph.data.loading import load
from spikegraph.data.named import data_root
from spikegraph.data.splits import stratified_parts
from spikegraph.settings import BEST, CANDIDATES
from spikegraph.store.ledger import Ledger, Row, summarise
from spikegraph.tasks import task_for
from spikegraph.workflow import models

# The keywords of `load`, with paths under $SPIKEGRAPH_DATA.
FILES: dict[str, dict[str, str]] = {
    "cora-linqs": {"nodes": "cora_linqs/cora.content", "edges": "cora_linqs/cora.cites"},
    "polbooks": {"graph": "polbooks/polbooks.gml", "label": "value"},
    "airports": {"nodes": "airports_usa/labels-usa-airports.txt", "edges": "airports_usa/usa-airports.edgelist"},
    "twitch-en": {
        key: f"twitch_en_long/{name}.csv"
        for key, name in (("nodes", "target"), ("edges", "edges"), ("features", "features"))
    },
    "chameleon-filtered": {"graph": "chameleon_filtered/chameleon_filtered.npz"},
}
_BY_AUC = ("minesweeper",)  # as its authors score it
_ABLATIONS: dict[str, dict[str, Any]] = {
    "deep sage": {},
    "no residual": {"residual": False},
    "no normalisation": {"normalise": False},
    "two layers": {"hidden": (32, 32)},
}
_LABELLED = 0.1, 0.05  # of the nodes train, and validate


def graph(dataset: str, seed: int) -> Data:
    paths = FILES.get(dataset, {})
    reading: Any = {key: each if key == "label" else data_root() / each for key, each in paths.items()}
    return load(**reading or {"graph": dataset}, seed=seed, quiet=True)


def _rival(dataset: str, method: str, seed: int) -> float:
    data = graph(dataset, seed)
    data = task_for(data, untrained("gcn", data)).hold_out(seed).data
    graphs = [data] if data.is_undirected() else [data, both_ways(data)]  # as `best` tries
    tried = (rivals.trees(each) if method == "trees" else rivals.network(method, each, seed) for each in graphs)
    probabilities = max(tried, key=lambda each: metrics.accuracy(each[data.val_mask], data.y[data.val_mask]))
    score = metrics.auc if dataset in _BY_AUC else metrics.accuracy
    return score(probabilities[data.test_mask], data.y[data.test_mask]) or 0.0


def _ours(dataset: str, seed: int) -> Row:
    run = models.train(data := graph(dataset, seed), preset=BEST, seed=seed, progress=False)
    score, taken = (run.scores["test"] or {})["auc" if dataset in _BY_AUC else "accuracy"], run.training["seconds"]
    return {"score": score, "chose": run.training["choice"]["name"], "seconds": taken, "pyg": rivals.pyg_seconds(data)}


def rival_scores(dataset: str, seed: int, ledger: Ledger) -> Row:
    methods = "gcn", "sage", "trees"
    return {
        f"{each}_accuracy": ledger.result(("rival", dataset, each, seed), partial(_rival, dataset, each, seed))
        for each in methods
    }


def _accuracy(datasets: Sequence[str], seeds: int, ledger: Ledger) -> list[Row]:
    """The two times of a ratio are taken one after the other, and kept together."""
    rows = []
    for dataset in datasets:
        ours = [ledger.result((BEST, dataset, seed), partial(_ours, dataset, seed)) for seed in range(seeds)]
        records = [
            {"dataset": dataset, "best_accuracy": each["score"]}
            | rival_scores(dataset, seed, ledger)
            | {"seconds": each["seconds"], "times_pyg": each["seconds"] / each["pyg"]}
            for seed, each in enumerate(ours)
        ]
        rows.append(
            summarise(records, by=("dataset",))[0] | {"chose": ", ".join(dict.fromkeys(each["chose"] for each in ours))}
        )
    return rows


def _depth(dataset: str, method: str, seed: int) -> Row:
    settings = CANDIDATES["deep sage"] | _ABLATIONS[method]
    run = models.train(graph(dataset, seed), preset="default", seed=seed, progress=False, **settings)
    return {"auroc": (run.scores["test"] or {})["auc"], "epochs": run.training["epochs"]}


def _cross_fit(dataset: str, method: str, seed: int) -> Row:
    data = graph(dataset, seed)
    parts = stratified_parts(data.y, _LABELLED, seed)
    data.update({"train_mask": parts == 0, "val_mask": parts == 1, "test_mask": parts == 2})
    data.conformal_mask = torch.zeros_like(data.test_mask)  # so that the held-out rival has every validation node
    crossed = method == "cross-fitted"
    calibrator = "auto" if crossed else "temperature"
    run = models.train(data, preset="default", calibrator=calibrator, cross_fit=crossed, seed=seed, progress=False)
    return {key: (run.scores["test"] or {})[key] for key in ("accuracy", "ece", "ece_floor", "nll")}


def run(table: str, datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    if table == "accuracy":
        return _accuracy(datasets, seeds or 3, ledger)
    measure, methods = (_depth, [*_ABLATIONS]) if table == "depth" else (_cross_fit, ["held out", "cross-fitted"])
    records = [
        ledger.record(table, {"dataset": dataset, "method": method}, seed, partial(measure, dataset, method, seed))
        for dataset, method, seed in product(datasets, methods, range(seeds or (3 if table == "depth" else 5)))
    ]
    return summarise(records, by=("dataset", "method"))
