"""`bench calibration`: the Simi-Mailbox paper's tables, with no test label in any fit."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import product
from time import perf_counter
from typing import Any

from torch import Tensor

from spikegraph import calibration, metrics
from spikegraph.benchmarks import readouts
from spikegraph.benchmarks.ledger import Ledger, Row, summarise, words
from spikegraph.benchmarks.methods import kept_sight, logits_of, untrained
from spikegraph.benchmarks.papers import reported
from spikegraph.data.loading import load
from spikegraph.tasks import Task, task_for
from spikegraph.training.self_training import self_train
from spikegraph.uncertainty.output import Output
from spikegraph.workflow import models, predictions

_FIFTEEN_RUNS = ("cora", "citeseer", "pubmed", "photo")
_ROUNDS, _COVERAGE = 3, 0.9
_EVERY_METHOD: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("uncalibrated", *calibration.names())),
    ("simi-mailbox", {"scaling": "standard"}),
]
_ABLATIONS = [
    ("simi-mailbox", {"clusters": clusters, "lam": lam, "shrinkage": 0})
    for clusters, lam in (*product((2, 5, 10, 15, 30), [10]), *product([15], (0, 1, 50)))
]


@lru_cache(maxsize=1)
def _output(dataset: str, model: str, run: int, ledger: Ledger) -> tuple[Task, Tensor, Tensor | None]:
    """The task, the logits and the signals."""
    data = readouts.split_for(dataset, run)
    task = task_for(data, untrained("gcn", data))
    if model != "sight":
        return task, readouts.plain_logits(dataset, model, run, ledger), None
    output = Output(kept_sight((dataset, "sight"), data, run, ledger), task, run)
    return task, output.logits, output.signals


def _scored(dataset: str, model: str, run: int, method: str, options: dict[str, Any], ledger: Ledger) -> Row:
    (task, logits, signals), started = _output(dataset, model, run, ledger), perf_counter()
    fitted = (
        None if method == "uncalibrated" else task.calibrate(calibration.create(method, **options), logits, signals)
    )
    seconds, (test, labels) = perf_counter() - started, task.split("test")
    probabilities = (fitted.predict_proba(logits, task.links, signals=signals) if fitted else logits.softmax(1))[test]
    scores = {
        score.__name__: score(probabilities, labels)
        for score in (metrics.accuracy, metrics.ece, metrics.classwise_ece, metrics.kde_ece, metrics.nll, metrics.brier)
    }
    return scores | {"ece_floor": metrics.ece_floor(probabilities), "seconds": seconds}


def _calibrators(table: str, datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    records, backbones = [], {"ablations": ("gcn",), "heterophilous": ("gcn", "gat")}.get(table, (table,))
    for dataset, model in product(datasets, backbones):
        runs = seeds or (15 if dataset in _FIFTEEN_RUNS else 10 if dataset in readouts.HETEROPHILOUS else 3)
        for run, (method, options) in product(range(runs), _ABLATIONS if table == "ablations" else _EVERY_METHOD):
            names = {"dataset": dataset, "model": model, "method": " ".join([method, *words(options)])}
            records.append(
                names
                | ledger.result(
                    ("calibration", *names.values(), run),
                    partial(_scored, dataset, model, run, method, options, ledger),
                )
            )
    rows = summarise(records, by=("dataset", "model", "method"))
    return [
        row | {"paper": {"ece": reported("calibration", row["dataset"], row["model"]).get(row["method"])}}
        for row in rows
    ]


def _self_trained(dataset: str, kind: str, method: str, seed: int) -> Row:
    data = load(dataset, seed=seed)
    model, rounds = untrained(kind, data), 0 if method == "none" else _ROUNDS
    calibrator = method if method in calibration.names() else None
    self_train(model, task_for(data, model), rounds, calibrator, seed)
    return {
        "accuracy": metrics.accuracy(logits_of(model, data, seed).softmax(1)[data.test_mask], data.y[data.test_mask])
    }


def _self_training(datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    cases = [
        *product(["gcn"], ("none", "uncalibrated", "cagcn", "simi-mailbox")),
        ("sight", "none"),
        ("sight", "simi-mailbox"),
    ]
    records = (
        {"dataset": dataset, "model": model, "method": method}
        | ledger.result(
            ("self-training", dataset, model, method, seed), partial(_self_trained, dataset, model, method, seed)
        )
        for dataset, (model, method), seed in product(datasets, cases, range(seeds or 3))
    )
    rows = summarise(records, by=("dataset", "model", "method"))
    return [
        row | {"paper": {"accuracy": reported("self-training", row["dataset"], row["model"]).get(row["method"])}}
        for row in rows
    ]


def _covered(dataset: str, seed: int) -> Row:
    trained = models.train(load(dataset, seed=seed), seed=seed, progress=False)
    sets = predictions.predict(trained, coverage=_COVERAGE, scores=False)["prediction_set"][
        trained.data.test_mask.numpy()
    ]
    classes, labels = models.summary(trained)["classes"], trained.data.y[trained.data.test_mask].tolist()
    return {
        "coverage": sum(classes[label] in each for label, each in zip(labels, sets, strict=True)) / len(labels),
        "set_size": float(sets.map(len).mean()),
    } | {name: (trained.scores["test"] or {})[name] for name in ("ece", "ece_floor")}


def run(table: str, datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    if table == "self-training":
        return _self_training(datasets, seeds, ledger)
    if table == "conformal":
        records = (
            {"dataset": dataset} | ledger.result((table, dataset, seed), partial(_covered, dataset, seed))
            for dataset, seed in product(datasets, range(seeds or 5))
        )
        return summarise(records, by=("dataset",))
    return _calibrators(table, datasets, seeds, ledger)
