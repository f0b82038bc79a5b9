"""`bench energy`: accuracy against estimated energy, for SIGHT's presets and for the plain networks' frontier."""

from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import torch

from spikegraph.benchmarks.ledger import Ledger, Row, summarise, words
from spikegraph.benchmarks.methods import logits_of, scores_on, trained
from spikegraph.data.loading import load
from spikegraph.data.records import Graph
from spikegraph.nn.baselines import Baseline
from spikegraph.nn.sight import Sight
from spikegraph.profiling.costs import COST_MODELS, HEADLINE
from spikegraph.profiling.events import Operations
from spikegraph.profiling.plain import PlainCounter
from spikegraph.workflow.chips import profile

_CASES: tuple[tuple[str, dict[str, Any]], ...] = (
    ("sight-tiny", {}),
    ("sight-tiny", {"hidden": (8,)}),
    ("sight-tiny", {"gamma": 0}),
    ("sight-lean", {}),
    ("sight-default", {}),
    ("sight-paper", {}),
    ("linear", {}),
    ("linear", {"readout_hops": 2}),
    ("gcn", {"hidden": (8,)}),
    ("gcn", {"hidden": (16,)}),
    ("gcn", {}),
)


@torch.no_grad()
def plain_operations(model: Baseline, graph: Graph, method: str) -> dict[str, Operations]:
    counter, encoded, width = PlainCounter(graph, model.out_channels), model.encode(graph), model.settings.hidden[0]
    if len(model.convs) == 1:
        return {method: counter.linear(len(encoded.adjacencies))}
    weight, bias, _ = model.aggregation.plain_parameters(model.convs[0])
    sparse = counter.gcn(width, active=int((encoded.adjacencies[0] @ (encoded.rates @ weight) + bias > 0).sum()))
    return (
        {"gcn-dense": counter.dense_gcn(width), "gcn-skipping-zeros": sparse} if method == "gcn" else {method: sparse}
    )


def _one_run(dataset: str, method: str, settings: dict[str, Any], seed: int) -> list[Row]:
    data, name = load(dataset, seed=seed), " ".join([method, *words(settings)])
    model = trained(method, data, seed, **settings)
    scores = scores_on(data.test_mask, logits_of(model, data, seed).softmax(1), data)
    row = {"dataset": dataset, "accuracy": scores["accuracy"]}
    if isinstance(model, Sight):
        summary = profile(model, data).summary()
        return [row | {"method": name, "rho": summary["rho"], "energy_joules": summary["energy_joules"]}]
    assert isinstance(model, Baseline)
    return [
        row | {"method": kind, "rho": None, "energy_joules": COST_MODELS[HEADLINE].joules(operations)}
        for kind, operations in plain_operations(model, Graph.of(data), name).items()
    ]


def run(datasets: Sequence[str], seeds: int, ledger: Ledger) -> list[Row]:
    records = []
    for dataset, (method, settings), seed in product(datasets, _CASES, range(seeds)):
        job = "energy", dataset, method, *words(settings), seed
        records += ledger.result(job, partial(_one_run, dataset, method, settings, seed))
    return summarise(records, by=("dataset", "method"))
