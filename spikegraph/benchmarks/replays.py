"""Real graphs replayed in the order of their edges, and training that goes on as they grow."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from spikegraph.benchmarks.ledger import Ledger, Row, summarise
from spikegraph.benchmarks.methods import calibrated, logits_of, scores_on, tuned
from spikegraph.data.loading import load
from spikegraph.data.named import data_root
from spikegraph.data.timeline import Timeline, past
from spikegraph.errors import InputError, require_choice
from spikegraph.workflow import models
from spikegraph.workflow.follow import score_on_test
from spikegraph.workflow.live import Live

_FILES = {"pubmed-years": "pubmed_years/edges.csv", "school": "school_contacts/contacts.csv"}
_AN_HOUR = 180  # of the school's 20-second steps, which leave out the nights
_UNTIL = {"pubmed-years": None, "school": _AN_HOUR}
# A window, and after how many times the structural features are refreshed.
_WAYS: dict[str, dict[str, tuple[int | None, int | None]]] = {
    "pubmed-years": {"growing": (None, None)},
    "school": {
        "growing": (None, None),
        "8-hour window": (8 * _AN_HOUR, None),
        "8-hour window, refreshed hourly": (8 * _AN_HOUR, _AN_HOUR),
    },
}
_LOOKS = 0.1, 0.5, 1.0  # of the later edges
_GCNS: tuple[dict[str, Any], ...] = ({}, {"features": "scaled"})


def _timed(dataset: str, seed: int, **more: Any) -> Data:
    require_choice("dataset with times", dataset, _FILES)
    if not (path := data_root() / _FILES[dataset]).exists():
        raise InputError(f"There is no {path}. docs/benchmarks.md says where {dataset} comes from.")
    if dataset == "school":
        return load(nodes=path.with_name("pupils.csv"), edges=path, time="time", seed=seed, quiet=True, **more)
    papers, cited = load("pubmed"), torch.tensor(pd.read_csv(path)[["source", "target", "time"]].to_numpy().T)
    graph = Data(papers.x, cited[:2], y=papers.y, year=cited[2])
    return load(graph, time="year", directed=False, seed=seed, quiet=True, **more)


def _timeline(data: Data) -> Timeline:
    timeline = Timeline.of(data)
    assert timeline is not None
    return timeline


def _replay(dataset: str, seed: int) -> list[Row]:
    run = models.train(_timed(dataset, seed, until=_UNTIL.get(dataset)), seed=seed, progress=False)
    timeline, rows = _timeline(run.data), []
    later = timeline.times[timeline.times > timeline.until]
    looks = set(np.quantile(later, _LOOKS, method="lower").tolist())
    for way, (window, refresh_every) in _WAYS[dataset].items():
        live = Live(run, rewind=True, window=window)
        for count, _ in enumerate(live.replay(), start=1):
            if refresh_every and count % refresh_every == 0:
                live.refresh()
            if live.time in looks:
                table, edges = live.predict(), int((later <= live.time).sum())
                scores = score_on_test(run.data, list(table["node"]), table.iloc[:, 3:].to_numpy()) or {}
                size = {"nodes": len(table), "edges": live.graph().num_edges // 2}
                fresh = Live(run, live.graph()).history.first_pass
                costs = {"operations_an_edge": live.operations / edges, "of_an_update": live.operations / count}
                row = {"dataset": dataset, "way": way, "time": f"{live.time:g}"} | size
                rows.append(
                    row | {key: scores[key] for key in ("accuracy", "ece", "ece_floor")} | costs | {"of_a_pass": fresh}
                )
    return rows


def replays(datasets: Sequence[str], seeds: int, ledger: Ledger) -> list[Row]:
    jobs = product(datasets, range(seeds))
    records = [row for job in jobs for row in ledger.result(("replay", *job), partial(_replay, *job))]
    return summarise(records, by=("dataset", "way", "time"))


def _going_on(dataset: str, seed: int) -> list[Row]:
    """All are scored on the same nodes of the whole graph, which none has learnt from."""
    earlier = models.train(_timed(dataset, seed, until=_UNTIL.get(dataset)), seed=seed, progress=False)
    later = _timed(dataset, seed, like=earlier.data, split=True)
    runs = {"afresh": models.train(later, seed=seed, progress=False)}
    runs["--from"] = models.train(later, start_from=earlier, seed=seed, progress=False)
    rows = [
        {"method": name, **{key: (run.scores["test"] or {})[key] for key in ("accuracy", "ece")}}
        | {"epochs": run.training["epochs"], "seconds": run.training["seconds"]}
        for name, run in runs.items()
    ]
    seen, unchanged = past(later), earlier.output(later).probabilities(earlier.calibrator)
    gcn = calibrated(logits_of(tuned("gcn", seen, seed, _GCNS), later), later)
    for name, probabilities in (("the earlier run", unchanged), ("gcn, afresh", gcn)):
        scores = scores_on(later.test_mask, probabilities, later)
        rows.append(
            {"method": name, "accuracy": scores["accuracy"], "ece": scores["ece"], "epochs": None, "seconds": None}
        )
    return [{"dataset": dataset} | row for row in rows]


def going_on(datasets: Sequence[str], seeds: int, ledger: Ledger) -> list[Row]:
    """Its times are compared, so the ledger keeps none of it."""
    return summarise([row for job in product(datasets, range(seeds)) for row in _going_on(*job)], ("dataset", "method"))
