"""`bench calibration`: the Simi-Mailbox paper's tables, with no test label in any fit."""

from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import product
from time import perf_counter
from typing import Any

from torch import Tensor

from spikegraph import calibration, metrics
from spikegraph.benchmarks import readouts, scale
from spikegraph.benchmarks.methods import kept_sight, logits_of, scores_on, untrained
from spikegraph.benchmarks.papers import reported
from spikegraph.data.loading import load
from spikegraph.store.ledger import Ledger, Row, summarise, words
from spikegraph.tasks import Task, task_for
from spikegraph.tasks.output import Output
from spikegraph.training.self_training import self_train
from spikegraph.workflow import models, predictions

_FIFTEEN_RUNS = ("cora", "citeseer", "pubmed", "photo")
_ROUNDS, _COVERAGE = 3, 0.9
_EVERY_METHOD: list[tuple[str, dict[str, Any]]] = [
    *((name, {}) for name in ("uncalibrated", *calibration.names())),
    ("simi-mailbox", {"scaling": "standard"}),
    # Fixed settings, as cross-validation on few nodes can choose worse ones.
    ("cagcn", {"decay": 0.005, "margin": 0.5, "epochs": 200}),
    ("gats", {"decay": 0.005, "epochs": 200}),
]
_ABLATIONS = [
    ("simi-mailbox", {"clusters": clusters, "lam": lam, "shrinkage": 0})
    for clusters, lam in (*product((2, 5, 10, 15, 30), [10]), *product([15], (0, 1, 50)))
]


@lru_cache(maxsize=1)
def _output(dataset: str, model: str, run: int, ledger: Ledger) -> tuple[Task, Tensor]:
    """The task and the logits."""
    data = readouts.split_for(dataset, run)
    task = task_for(data, untrained("gcn", data))
    if model != "sight":
        return task, readouts.plain_logits(dataset, model, run, ledger)
    return task, Output(kept_sight((dataset, "sight"), data, run, ledger), task, run).logits


def _scored(dataset: str, model: str, run: int, method: str, options: dict[str, Any], ledger: Ledger) -> Row:
    (task, logits), started = _output(dataset, model, run, ledger), perf_counter()
    calibrator = None if method == "uncalibrated" else calibration.create(method, **options)
    # With the training nodes, as in the paper. GATS reads them.
    fitted = calibrator and calibrator.fit(logits, task.links, *task.split("validation"), task.split("train").rows)
    seconds, (test, labels) = perf_counter() - started, task.split("test")
    probabilities = (fitted.predict_proba(logits, task.links) if fitted else logits.softmax(1))[test]
    measures = metrics.accuracy, metrics.ece, metrics.classwise_ece, metrics.kde_ece, metrics.nll, metrics.brier
    scores = {score.__name__: score(probabilities, labels) for score in measures}
    return scores | {"ece_floor": metrics.ece_floor(probabilities), "seconds": seconds}


def _beside_the_paper(records: list[Row], table: str, score: str) -> list[Row]:
    rows = summarise(records, by=("dataset", "model", "method"))
    return [row | {"paper": {score: reported(table, row["dataset"], row["model"]).get(row["method"])}} for row in rows]


def _calibrators(table: str, datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    records, backbones = [], {"ablations": ("gcn",), "heterophilous": ("gcn", "gat")}.get(table, (table,))
    for dataset, model in product(datasets, backbones):
        runs = seeds or (15 if dataset in _FIFTEEN_RUNS else 10 if dataset in readouts.HETEROPHILOUS else 3)
        for run, (method, options) in product(range(runs), _ABLATIONS if table == "ablations" else _EVERY_METHOD):
            names = {"dataset": dataset, "model": model, "method": " ".join([method, *words(options)])}
            score = partial(_scored, dataset, model, run, method, options, ledger)
            records.append(ledger.record("calibration", names, run, score))
    return _beside_the_paper(records, "calibration", "ece")


def _self_trained(dataset: str, model: str, method: str, seed: int) -> Row:
    data = load(dataset, seed=seed)
    network, rounds = untrained(model, data), 0 if method == "none" else _ROUNDS
    calibrator = method if method in calibration.names() else None
    self_train(network, task_for(data, network), rounds, calibrator, seed)
    return {"accuracy": scores_on(data.test_mask, logits_of(network, data, seed).softmax(1), data)["accuracy"]}


def _self_training(datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    cases = [("gcn", method) for method in ("none", "uncalibrated", "cagcn", "simi-mailbox")]
    cases += [("sight", "none"), ("sight", "simi-mailbox")]
    records = []
    for dataset, (model, method), seed in product(datasets, cases, range(seeds or 3)):
        names = {"dataset": dataset, "model": model, "method": method}
        records.append(ledger.record("self-training", names, seed, partial(_self_trained, **names, seed=seed)))
    return _beside_the_paper(records, "self-training", "accuracy")


def _covered(dataset: str, seed: int) -> Row:
    trained = models.train(load(dataset, seed=seed), seed=seed, preset="default", progress=False)
    sets = predictions.predict(trained, coverage=_COVERAGE, scores=False)["prediction_set"]
    sets = sets[trained.data.test_mask.numpy()]
    classes, labels = models.summary(trained)["classes"], trained.data.y[trained.data.test_mask].tolist()
    return {
        "coverage": sum(classes[label] in each for label, each in zip(labels, sets, strict=True)) / len(labels),
        "set_size": float(sets.map(len).mean()),
    } | {name: (trained.scores["test"] or {})[name] for name in ("ece", "ece_floor")}


def run(table: str, datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    if table == "time":
        return scale.calibrators()
    if table == "self-training":
        return _self_training(datasets, seeds, ledger)
    if table == "conformal":
        cases = product(datasets, range(seeds or 5))
        records = (ledger.record(table, {"dataset": name}, seed, partial(_covered, name, seed)) for name, seed in cases)
        return summarise(records, by=("dataset",))
    return _calibrators(table, datasets, seeds, ledger)
