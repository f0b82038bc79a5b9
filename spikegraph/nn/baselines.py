"""The plain networks that SIGHT is measured against."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.nn import GATConv, GCNConv, SAGEConv

from spikegraph.engines.matrices import DenseMatrix, Matrix, Pattern, SparseMatrix
from spikegraph.nn.backbones import attention_scores, build_adjacency, gather, paths_of
from spikegraph.nn.encoder import Encoder, mostly_present, nonzero_entries
from spikegraph.nn.graph import EncodedGraph

_NORMS = {"unit-length": 2, "unit-sum": 1}


@dataclass(frozen=True)
class BaselineSettings:
    """The defaults were tuned on the same graphs and nodes as SIGHT's presets.

    `features` is "unit-length" or "unit-sum" for each row, "scaled" for the encoder's scaling, or "raw".
    """

    backbone: str = "gcn"
    hidden: tuple[int, ...] = (64,)
    heads: int = 8
    features: str = "unit-length"
    range_sd: float = 0.0
    input_dropout: float = 0.5
    hidden_dropout: float = 0.5
    label_smoothing: float = 0.0
    learning_rate: float = 0.01
    weight_decay: float = 0.002
    epochs: int = 300
    patience: int = 60


def _conv(settings: BaselineSettings, before: int, after: int, last: bool) -> Any:
    if settings.backbone == "gat":
        return GATConv(before, after) if last else GATConv(before, after // settings.heads, settings.heads)
    return SAGEConv(before, after) if settings.backbone == "sage" else GCNConv(before, after)


class Baseline(nn.Module):
    """A stack of PyG's GCNConv, GATConv or SAGEConv layers.

    `forward` calls those layers. Training computes the same function by sparse products, several times faster.
    """

    _INPUTS_A_FEATURE = 1

    def __init__(self, in_channels: int, out_channels: int, **settings: Any) -> None:
        super().__init__()
        self.out_channels, self.settings = out_channels, BaselineSettings(**settings)
        self.encoder = Encoder(in_channels, peak_rate=1.0, range_sd=self.settings.range_sd)
        widths = list(pairwise((in_channels * self._INPUTS_A_FEATURE, *self.settings.hidden, out_channels)))
        self.convs: Any = nn.ModuleList(
            _conv(self.settings, *pair, last=depth == len(widths)) for depth, pair in enumerate(widths, start=1)
        )

    def reset_parameters(self) -> None:
        for conv in self.convs:
            conv.reset_parameters()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = self._scaled(x.to_dense().float())
        edges = (edge_index, edge_weight) if self.settings.backbone == "gcn" else (edge_index,)
        for depth, conv in enumerate(self.convs):
            x = conv(self._activation(x) if depth else x, *edges)
        return x

    def _fit_inputs(self, training_rows: Matrix) -> None:
        """For a subclass that learns something of the training nodes' features."""

    def _activation(self, x: Tensor) -> Tensor:
        return nn.functional.elu(x) if self.settings.backbone == "gat" else x.relu()

    def _scaled(self, x: Tensor) -> Tensor:
        if self.settings.features == "scaled":
            return self.encoder.rates(x, slice(None))
        return x if self.settings.features == "raw" else nn.functional.normalize(x, _NORMS[self.settings.features])

    def _features(self, x: Tensor) -> Matrix:
        if self.settings.features == "scaled":
            return self.encoder(x)
        if mostly_present(x):
            return DenseMatrix.of(self._scaled(x.float()))
        rows, columns, values = nonzero_entries(x)
        if power := _NORMS.get(self.settings.features):
            values = values / (values.new_zeros(len(x)).index_add_(0, rows, values.abs() ** power) ** (1 / power))[rows]
        return SparseMatrix(Pattern.from_sorted(rows, columns, *x.shape), values)

    def _encode(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> EncodedGraph:
        backbone = self.settings.backbone
        adjacency = build_adjacency(backbone, edge_index, edge_weight if backbone == "gcn" else None, len(x))
        return EncodedGraph(self._features(x), torch.arange(len(x), device=x.device), (adjacency,) * len(self.convs))

    def _logits(self, graph: EncodedGraph, dropout: torch.Generator | None = None) -> Tensor:
        return self._pass(graph, dropout)

    def _pass(
        self, graph: EncodedGraph, dropout: torch.Generator | None, prepare: Callable[[Matrix], Any] = lambda x: x
    ) -> Tensor:
        def dropped(values: Tensor, share: float) -> Tensor:
            if dropout is None or not share:
                return values
            return values * torch.rand(values.shape, generator=dropout, device=values.device).ge_(share).div_(1 - share)

        x = prepare(graph.rates.with_values(dropped(graph.rates.values, self.settings.input_dropout)))
        for depth, (conv, adjacency) in enumerate(zip(self.convs, graph.adjacencies, strict=True)):
            inputs = dropped(self._activation(x), self.settings.hidden_dropout) if depth else x
            x = self._convolve(conv, inputs, adjacency)
        return x

    def _convolve(self, conv: Any, inputs: Matrix | Tensor, adjacency: SparseMatrix) -> Tensor:
        backbone = self.settings.backbone
        weight = torch.cat([conv.lin_l.weight, conv.lin_r.weight]) if backbone == "sage" else conv.lin.weight
        bias = conv.lin_l.bias if backbone == "sage" else conv.bias
        messages = inputs @ weight.t()
        scores = attention_scores(messages, torch.cat([conv.att_src, conv.att_dst])) if backbone == "gat" else None
        return gather(paths_of(backbone, adjacency, scores), messages, len(bias)) + bias
