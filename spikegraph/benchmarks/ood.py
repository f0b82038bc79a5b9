"""`bench ood`: telling unfamiliar nodes from familiar ones (Wu et al. 2023), and wrong predictions from right ones."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import product

import torch
from scipy.stats import spearmanr
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import stochastic_blockmodel_graph

from spikegraph.benchmarks import explanations
from spikegraph.benchmarks.methods import auroc, calibrated, kept_sight, logits_of, trained
from spikegraph.calibration.inputs import checked_readout
from spikegraph.data.checks import SPLITS
from spikegraph.data.loading import load
from spikegraph.data.records import Graph
from spikegraph.nn.baselines import Baseline
from spikegraph.store.ledger import Ledger, Row, summarise
from spikegraph.tasks import task_for
from spikegraph.uncertainty.evidence import Evidence, gather_evidence, likeness, propagated_energy
from spikegraph.uncertainty.mistakes import fit_mistakes, probably_wrong
from spikegraph.uncertainty.novelty import fit_novelty, unfamiliar
from spikegraph.uncertainty.pc_errors import Observation

_KINDS = ("structure", "feature", "label")


def _shifted(data: Data, kind: str, seed: int) -> tuple[Data, Data, Tensor]:
    """The graph to train on, the graph that holds the OOD nodes, and which they are."""
    nodes, classes = data.num_nodes, int(data.y.max()) + 1
    changed = Data(data.x, data.edge_index)
    if kind == "label":
        known, unknown = data.y > classes // 2, data.y < classes // 2
        masks = {name: data[name] & known for name in SPLITS}
        source = Data(data.x, data.edge_index, y=data.y, ood_test_mask=~known, **masks)
        return source, source, unknown
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        if kind == "structure":
            density = data.num_edges / nodes / (nodes - 1)
            sizes = [len(block) for block in torch.arange(nodes).tensor_split(classes)]
            changed.edge_index = stochastic_blockmodel_graph(sizes, density * (0.5 + torch.eye(classes)))
        else:
            one, other = (data.x[torch.randint(nodes, (nodes,))] for _ in range(2))
            changed.x = one.lerp(other, torch.rand(nodes, 1))
    return data, changed, torch.ones(nodes, dtype=torch.bool)


def _unfamiliar(source: Data, evidence: list[Evidence]) -> list[Tensor]:
    novelty = fit_novelty(evidence[0], *(source[name].nonzero().flatten() for name in SPLITS[:2]))
    return [unfamiliar(novelty, each) for each in evidence]


@torch.no_grad()
def _unfamiliar_on_a_gcn(source: Data, target: Data, seed: int) -> list[Tensor]:
    """The same score with no spike in it. It reads neither the PC errors nor the spread."""
    model, evidence = trained("gcn-scaled", source, seed), []
    assert isinstance(model, Baseline)
    weight, bias, _ = model.aggregation.plain_parameters(model.convs[0])
    for data in (source, target):
        graph, unread = model.encode(Graph.of(data)), torch.zeros(0)
        sent, logits = graph.rates @ weight, model.propagate(graph)
        observed = Observation(logits, (graph.adjacencies[0] @ sent + bias).relu(), unread, unread, unread)
        readout = checked_readout(logits, data.edge_index)
        evidence.append(Evidence(observed, readout, graph.rates, unread, likeness(readout, sent)))
    return _unfamiliar(source, evidence)


def _detection(dataset: str, seed: int, ledger: Ledger) -> list[Row]:
    rows: dict[str, Row] = {}
    for kind in _KINDS:
        source, target, outside = _shifted(load(dataset, seed=seed), kind, seed)
        sight = kept_sight((dataset, "label" if kind == "label" else "whole"), source, seed, ledger)
        gcn = trained("gcn", source, seed, features="raw")  # of the scalings tried, the one that suits this score best
        evidence = [gather_evidence(sight, Graph.of(graph), seed, "auto") for graph in (source, target)]
        scores = {
            "sight-unfamiliar": _unfamiliar(source, evidence),
            "gcn-unfamiliar": _unfamiliar_on_a_gcn(source, target, seed),
            "sight-energy": [each.energy for each in evidence],
            "sight-mismatch": [each.observed.mismatch.mean(1) for each in evidence],
            "sight-residual": [each.observed.residual.mean(1) for each in evidence],
            "gcn-gnnsafe": [
                propagated_energy(checked_readout(logits_of(gcn, graph), graph.edge_index))
                for graph in (source, target)
            ],
        }
        for method, (in_distribution, shifted) in scores.items():
            pooled = torch.cat([in_distribution[source.test_mask], shifted[outside]])
            found = auroc(pooled, torch.arange(len(pooled)) >= source.test_mask.sum())
            rows.setdefault(method, {"method": method})[f"{kind}_auroc"] = found
    return [row | {"mean_auroc": sum(row[f"{kind}_auroc"] for kind in _KINDS) / len(_KINDS)} for row in rows.values()]


def _mistakes(dataset: str, seed: int, ledger: Ledger) -> list[Row]:
    data = load(dataset, seed=seed)
    model = kept_sight((dataset, "whole"), data, seed, ledger)
    evidence, task = gather_evidence(model, Graph.of(data), seed, "auto"), task_for(data, model)
    observed, probabilities = evidence.observed, calibrated(evidence.observed.logits, data)
    confidence, predicted = probabilities.max(1)
    no_errors = dict.fromkeys(("mismatch", "error_rate", "residual"), observed.mismatch[:, :0])

    def mistakes(given: Evidence) -> Tensor:
        return probably_wrong(fit_mistakes(given, probabilities, *task.split("validation")), given, probabilities)

    scores = {
        "confidence": -confidence,
        "probably-wrong": mistakes(evidence),
        "probably-wrong without PC errors": mistakes(replace(evidence, observed=replace(observed, **no_errors))),
        "mismatch": observed.mismatch.mean(1),
        "residual": observed.residual.mean(1),
        "error-rate": observed.error_rate.mean(1),
    }
    test = data.test_mask
    wrong = (predicted != data.y)[test]
    ranks = {name: float(spearmanr(score[test], confidence[test])[0]) for name, score in scores.items()}
    return [
        {"method": name, "auroc": auroc(score[test], wrong), "spearman_with_confidence": ranks[name]}
        for name, score in scores.items()
    ]


_TABLES = {"detection": _detection, "mistakes": _mistakes, "explanations": explanations.one_run}


def run(table: str, datasets: Sequence[str], seeds: int | None, ledger: Ledger) -> list[Row]:
    records = (
        {"dataset": dataset} | row
        for dataset, seed in product(datasets, range(seeds or 5))
        for row in ledger.result((table, dataset, seed), partial(_TABLES[table], dataset, seed, ledger))
    )
    return summarise(records, by=("dataset", "method"))
