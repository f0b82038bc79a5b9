"""`bench energy`: accuracy against estimated energy, over presets and settings."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

from spikegraph.benchmarks.ledger import Ledger, Row, summarise, words
from spikegraph.benchmarks.methods import logits_of, scores_on, trained
from spikegraph.data.loading import load
from spikegraph.nn.sight import Sight
from spikegraph.profiling.costs import COST_MODELS, HEADLINE
from spikegraph.profiling.profile import gcn_baselines, profile_model

_SETTINGS: tuple[tuple[str, dict[str, Any]], ...] = (
    ("lean", {}),
    ("lean", {"rate_penalty": 0}),
    ("lean", {"hidden": (32, 16)}),
    ("lean", {"iterations": 2}),
    ("lean", {"hidden": (48, 24)}),
    ("default", {}),
    ("default", {"steps": 4}),
    ("paper", {}),
)


def _one_run(dataset: str, method: str, settings: dict[str, Any], seed: int) -> list[Row]:
    data = load(dataset, seed=seed)
    model = trained(method, data, seed, **settings)
    scores = scores_on(data.test_mask, logits_of(model, data, seed).softmax(1), data)
    row = {"dataset": dataset, "accuracy": scores["accuracy"]}
    if isinstance(model, Sight):
        summary = profile_model(model, data, seed).summary()
        name = " ".join([method, *words(settings)])
        return [row | {"method": name, "rho": summary["rho"], "energy_joules": summary["energy_joules"]}]
    names = {"dense_gcn": "gcn-dense", "sparse_gcn": "gcn-skipping-zeros"}
    return [
        row | {"method": names[kind], "rho": None, "energy_joules": COST_MODELS[HEADLINE].joules(operations)}
        for kind, operations in gcn_baselines(data, model.out_channels).items()
    ]


def run(datasets: Sequence[str], seeds: int, ledger: Ledger) -> list[Row]:
    methods = [*((f"sight-{preset}", settings) for preset, settings in _SETTINGS), ("gcn", {})]
    records = []
    for dataset, (method, settings), seed in product(datasets, methods, range(seeds)):
        job = "energy", dataset, method, *words(settings), seed
        records += ledger.result(job, partial(_one_run, dataset, method, settings, seed))
    return summarise(records, by=("dataset", "method"))
