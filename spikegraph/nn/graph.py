"""A graph in the form that the layers read."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from spikegraph.data.checks import check_edges
from spikegraph.engines.sparse import Pattern, SparseMatrix


def normalised_adjacency(edge_index: Tensor, edge_weight: Tensor | None, nodes: int) -> SparseMatrix:
    """GCNConv's Â as [targets, sources]: messages flow from edge_index[0] to edge_index[1]."""
    check_edges(edge_index, nodes, edge_weight)
    weight = None if edge_weight is None else edge_weight.float()
    (sources, targets), values = gcn_norm(edge_index.long(), weight, nodes, dtype=torch.float32)
    order = (targets * nodes + sources).argsort(stable=True)
    return SparseMatrix(Pattern.from_sorted(targets[order], sources[order], nodes, nodes), values[order])


@dataclass(frozen=True)
class EncodedGraph:
    rates: SparseMatrix  # [input nodes, features]
    nodes: Tensor  # the input nodes' numbers in the whole graph, which key their spikes
    adjacencies: tuple[SparseMatrix, ...]  # one for each layer

    def around(self, targets: Tensor) -> "EncodedGraph":
        """Only what the outputs at `targets` depend on. Their spikes are those of the whole graph."""
        adjacencies: list[SparseMatrix] = []
        for adjacency in reversed(self.adjacencies):
            block, targets = adjacency.take_rows(targets).without_empty_columns()
            adjacencies.insert(0, block)
        return EncodedGraph(self.rates.take_rows(targets), self.nodes[targets], tuple(adjacencies))
