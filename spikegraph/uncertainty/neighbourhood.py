"""One node's part of the graph, on which the spiking network can be run again with something taken away."""

from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import k_hop_subgraph

from spikegraph.engines.base import grid_drive, grid_index
from spikegraph.engines.matrices import Full, Matrix
from spikegraph.nn.backbones import build_adjacency, gather
from spikegraph.nn.encoder import rows_of
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight

_SAMPLED_ROWS = 1024


def pairs_of(edges: Tensor) -> Tensor:
    """For each edge, a number that its reverse shares."""
    return edges[0].minimum(edges[1]) << 32 | edges[0].maximum(edges[1])


class Neighbourhood:
    """Attributes:
    nodes: The rows of the nodes that the node can hear from, sorted.
    edges: Every edge into those, by rows of the whole graph. A GCN weighs a sender by all of its own edges.
    """

    def __init__(self, model: Sight, data: Data, node: int, seed: int) -> None:
        self.model, self.node, self.seed = model, node, seed
        self.nodes = k_hop_subgraph(node, len(model.layers), data.edge_index.long(), num_nodes=data.num_nodes)[0]
        into = torch.isin(data.edge_index[1], self.nodes)
        self.edges = data.edge_index[:, into].long()
        self.weights = torch.ones(int(into.sum())) if data.edge_weight is None else data.edge_weight[into].float()
        # The nodes that are heard come first, so that only they need features.
        senders = self.edges[0].unique()
        order = torch.cat([self.nodes, senders[~torch.isin(senders, self.nodes)]])
        place = torch.empty(data.num_nodes, dtype=torch.long).index_copy_(0, order, torch.arange(len(order)))
        self._local_edges, self._size, self._target = place[self.edges], len(order), place[[node]]
        self.rates = model.encoder(rows_of(data.x, self.nodes))
        sample = rows_of(data.x, slice(None, None, max(1, data.num_nodes // _SAMPLED_ROWS))).to_dense().float()
        self.typical = model.encoder.rates(sample, slice(None)).median(0).values

    def feature_of_entry(self) -> Tensor:
        pattern = self.rates.pattern
        return torch.arange(pattern.width).repeat(pattern.height) if isinstance(pattern, Full) else pattern.columns

    def graph(
        self, rates: Matrix | None = None, weights: Tensor | None = None, kept: Tensor | slice = slice(None)
    ) -> EncodedGraph:
        weights = self.weights if weights is None else weights
        adjacency = build_adjacency(self.model.settings.backbone, self._local_edges[:, kept], weights[kept], self._size)
        return EncodedGraph(rates or self.rates, self.nodes, (adjacency,) * len(self.model.layers)).around(self._target)

    def logits(self, graph: EncodedGraph | None = None) -> Tensor:
        return self.model._logits(graph or self.graph(), self.seed)[0]

    def without_features(self, features: Tensor) -> Tensor:
        """The logits when these features have their median rate at every node. For a word that is none."""
        columns = self.feature_of_entry()
        values = self.typical[columns].where(torch.isin(columns, features), self.rates.values)
        return self.logits(self.graph(rates=self.rates.with_values(values)))

    def without_edges(self, pairs: Tensor) -> Tensor:
        return self.logits(self.graph(kept=~torch.isin(pairs_of(self.edges), pairs)))

    def without_nodes(self, nodes: Tensor) -> Tensor:
        return self.logits(self.graph(kept=~torch.isin(self.edges, nodes).any(0)))

    @torch.enable_grad()
    def slopes(self, label: int) -> tuple[Tensor, Tensor]:
        """By the rate model, how much of the class's log-odds each feature and each edge gives."""
        values, weights = self.rates.values.clone().requires_grad_(), self.weights.clone().requires_grad_()
        graph = self.graph(replace(self.rates, values=values), weights)
        logits = self.model._differentiable_logits(graph, self.model._activity(graph, self.seed))[0]
        log_odds = logits[label] - logits.index_fill(0, torch.tensor(label), -1e9).logsumexp(0)
        by_value, by_weight = torch.autograd.grad(log_odds, (values, weights), materialize_grads=True)
        columns = self.feature_of_entry()
        by_feature = torch.zeros_like(self.typical).index_add_(
            0, columns, by_value * (self.rates.values - self.typical[columns])
        )
        return by_feature, by_weight * self.weights

    @torch.no_grad()
    def drives(self) -> list[Tensor]:
        """For each layer, the node's drives as [steps, width]."""
        graph, rows = self.graph(), [0]
        for adjacency in graph.adjacencies[:0:-1]:  # a row's first entry is its own node in the layer below
            rows.insert(0, int(adjacency.pattern.columns[adjacency.pattern.offsets[rows[0]]]))
        simulation = self.model._simulate(graph, self.seed)
        drives: list[list[Tensor]] = [[] for _ in rows]
        for chunk in simulation.chunks():
            for step, fired in enumerate(chunk.fired):
                below: list[Matrix | Tensor] = [
                    graph.rates.with_values(fired.float()),
                    *(each[step].float() for each in chunk.levels),
                ]
                for layer, inputs, row, kept in zip(simulation.layers, below, rows, drives, strict=False):
                    kept.append(
                        gather(layer.paths, inputs @ layer.weight, len(layer.bias))[row] * layer.scale + layer.bias
                    )
        return [grid_drive(grid_index(torch.stack(each))) for each in drives]
