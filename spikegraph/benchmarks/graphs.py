"""`bench graphs`: SIGHT beside a GIN on sets of graphs, over the folds of Errica et al. 2020."""

import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from time import perf_counter

import torch

from spikegraph.data.loading import load
from spikegraph.data.named import data_root
from spikegraph.data.sets.graphs import Graphs
from spikegraph.settings import from_preset
from spikegraph.store.ledger import Ledger, Row, summarise
from spikegraph.support.errors import InputError
from spikegraph.training.plain_sets import Gin, fit_plain
from spikegraph.training.sets import GraphSetLearner
from spikegraph.workflow.models import train


def _fold(graphs: Graphs, name: str, number: int) -> Graphs:
    path = data_root() / "folds" / f"{name.upper()}.json"
    if not path.is_file():
        raise InputError(f"This benchmark needs the folds in {path}. docs/benchmarks.md says where they come from.")
    fold, parts = json.loads(path.read_bytes())[number], torch.full_like(graphs.parts, -1)
    for part, key in enumerate(("train", "val", "test")):
        parts[fold[key]] = part
    return replace(graphs, parts=parts)


def _one_run(graphs: Graphs, method: str, seed: int) -> Row:
    started, settings = perf_counter(), from_preset("default", "graphs")
    if method == "gin":
        accuracy = fit_plain(
            partial(Gin, graphs, settings.hidden), graphs, settings, seed, GraphSetLearner.average_over
        )[1]
    else:
        accuracy = (train(graphs, seed=seed, progress=False).scores["test"] or {})["accuracy"]
    return {"accuracy": accuracy, "seconds": perf_counter() - started}


def run(table: str, datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    """Each run takes the next fold."""
    records = []
    for name in datasets:
        graphs = load(name, quiet=True)
        for number in range(min(seeds or 10, 10)):
            for method in ("sight", "gin"):
                compute = partial(_one_run, _fold(graphs, name, number), method, number)
                records.append(ledger.record("graphs", {"dataset": name, "method": method}, number, compute))
    return summarise(records, by=("dataset", "method"))
