"""How far the class's probability falls when an explanation's top five are removed, against five at random."""

from collections.abc import Callable
from functools import partial
from statistics import mean
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.utils import k_hop_subgraph

from spikegraph.benchmarks.ledger import Ledger, Row
from spikegraph.benchmarks.methods import kept_sight, trained
from spikegraph.data.loading import load
from spikegraph.data.records import Graph
from spikegraph.nn.sight import Sight
from spikegraph.uncertainty.explanation import measure_effects
from spikegraph.uncertainty.neighbourhood import Neighbourhood, pairs_of

_REMOVED, _NODES, _RANDOM_DRAWS = 5, 30, 5

# For features and for edges: the ranking, and the class's probability without some of them.
Ranked = dict[str, tuple[Tensor, Callable[[Tensor], float]]]


@torch.no_grad()
def _by_sight(model: Sight, data: Data, node: int, seed: int) -> Ranked:
    near = Neighbourhood(model, Graph.of(data), node, seed)
    label = int(near.logits().argmax())
    top = {kind: each.items[each.ranked] for kind, each in measure_effects(near, label, 1.0, _REMOVED).items()}
    removals = {"features": near.without_features, "edges": near.without_edges}

    def probability(kind: str, removed: Tensor) -> float:
        return removals[kind](removed).softmax(0)[label].item()

    return {kind: (top[kind], partial(probability, kind)) for kind in removals}


def _by_gnn_explainer(model: Any, data: Data, node: int) -> Ranked:
    hops = len(model.convs) + 1
    nodes, edges, place, _ = k_hop_subgraph(node, hops, data.edge_index, relabel_nodes=True, directed=True)
    x, pairs, row = data.x[nodes], pairs_of(nodes[edges]), int(place)
    task = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    masks = Explainer(model, GNNExplainer(), "model", task, "common_attributes", "object")(x, edges, index=row)
    label = int(masks.target[row])
    distinct, members = pairs.unique(return_inverse=True)
    by_pair = torch.zeros(len(distinct)).index_add_(0, members, masks.edge_mask)

    def probability(features: Tensor, kept: Tensor) -> float:
        return model(features, kept)[row].softmax(0)[label].item()

    features, links = (masks.node_mask[0] * x.any(0)).argsort(descending=True), by_pair.argsort(descending=True)
    return {
        "features": (features, lambda removed: probability(x.index_fill(1, removed, 0), edges)),
        "edges": (distinct[links], lambda removed: probability(x, edges[:, ~torch.isin(pairs, removed)])),
    }


def one_run(dataset: str, seed: int, ledger: Ledger) -> list[Row]:
    """On test nodes with more than five features and five edges, as only there is five at random a choice."""
    data = load(dataset, seed=seed)
    sight, gcn = kept_sight((dataset, "whole"), data, seed, ledger), trained("gcn", data, seed)
    degree = torch.bincount(data.edge_index[1], minlength=data.num_nodes)
    eligible = (data.test_mask & (degree > _REMOVED) & (data.x.count_nonzero(1) > _REMOVED)).nonzero().flatten()
    falls: dict[str, list[tuple[float, float]]] = {}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        for node in eligible[torch.randperm(len(eligible))[:_NODES]].tolist():
            edges = pairs_of(data.edge_index[:, data.edge_index[1] == node])
            own = {"features": data.x[node].nonzero().flatten(), "edges": edges}
            draws = {
                kind: [items[torch.randperm(len(items))[:_REMOVED]] for _ in range(_RANDOM_DRAWS)]
                for kind, items in own.items()
            }
            rankings = _by_sight(sight, data, node, seed), _by_gnn_explainer(gcn, data, node)
            for method, ranked in zip(("sight", "gcn-gnnexplainer"), rankings, strict=True):
                for kind, (ranking, without) in ranked.items():
                    whole, top, chance = without(ranking[:0]), without(ranking[:_REMOVED]), map(without, draws[kind])
                    falls.setdefault(f"{method} {kind}", []).append((whole - top, whole - mean(chance)))
    means = {method: [mean(column) for column in zip(*pairs, strict=True)] for method, pairs in falls.items()}
    return [
        {"method": method, "top_fall": top, "random_fall": chance, "ratio": top / chance if chance > 0 else None}
        for method, (top, chance) in means.items()
    ]
