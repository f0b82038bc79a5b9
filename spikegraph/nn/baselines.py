"""The plain network that SIGHT is measured against."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCNConv

from spikegraph.engines.sparse import Pattern, SparseMatrix
from spikegraph.nn.encoder import nonzero_entries
from spikegraph.nn.graph import EncodedGraph, normalised_adjacency


@dataclass(frozen=True)
class BaselineSettings:
    """The defaults were tuned on the same graphs and nodes as SIGHT's presets."""

    hidden: tuple[int, ...] = (64,)
    input_dropout: float = 0.5
    hidden_dropout: float = 0.5
    label_smoothing: float = 0.0
    learning_rate: float = 0.01
    weight_decay: float = 0.002
    epochs: int = 300
    patience: int = 60


class Baseline(nn.Module):
    """PyG's GCN, on feature rows scaled to unit length.

    `forward` calls PyG's layers. Training computes the same function by sparse products, several times faster.
    """

    def __init__(self, in_channels: int, out_channels: int, **settings: Any) -> None:
        super().__init__()
        self.out_channels, self.settings = out_channels, BaselineSettings(**settings)
        widths = (in_channels, *self.settings.hidden, out_channels)
        self.convs = nn.ModuleList(GCNConv(before, after) for before, after in pairwise(widths))

    def reset_parameters(self) -> None:
        for conv in self.convs:
            conv.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = nn.functional.normalize(x.to_dense().float())
        for depth, conv in enumerate(self.convs):
            x = conv(x.relu() if depth else x, edge_index, edge_weight)
        return x

    def _encode(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> EncodedGraph:
        rows, columns, values = nonzero_entries(x)
        lengths = values.new_zeros(len(x)).index_add_(0, rows, values.square()).sqrt()
        features = SparseMatrix(Pattern.from_sorted(rows, columns, *x.shape), values / lengths[rows])
        adjacency = normalised_adjacency(edge_index, edge_weight, len(x))
        return EncodedGraph(features, torch.arange(len(x), device=x.device), (adjacency,) * len(self.convs))

    def _logits(self, graph: EncodedGraph, dropout: torch.Generator | None = None) -> Tensor:
        def dropped(values: Tensor, share: float) -> Tensor:
            if dropout is None or not share:
                return values
            return values * ((torch.rand(values.shape, generator=dropout, device=values.device) >= share) / (1 - share))

        x: Any = graph.rates.with_values(dropped(graph.rates.values, self.settings.input_dropout))
        for depth, (conv, adjacency) in enumerate(zip(self.convs, graph.adjacencies, strict=True)):
            inputs = dropped(x.relu(), self.settings.hidden_dropout) if depth else x
            x = adjacency @ (inputs @ conv.lin.weight.t()) + conv.bias
        return x
