"""The plain networks that SIGHT is measured against."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from spikegraph.data.records import Graph
from spikegraph.engines.matrices import DenseMatrix, Matrix, Pattern, SparseMatrix
from spikegraph.nn.encoder import mostly_present, nonzero_entries
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.model import Model
from spikegraph.settings import from_preset

_NORMS = {"unit-length": 2, "unit-sum": 1}
# On the same graphs and nodes as SIGHT's presets. It gives all that a plain network reads.
_TUNED = {"backbone": "gcn", "readout_hops": 0, "batch_size": 0, "neighbours": 10, "class_weights": "none"}
_TUNED |= {"hidden": (64,), "heads": 8, "peak_rate": 1.0, "range_sd": 0.0, "learning_rate": 0.01}
_TUNED |= {"input_dropout": 0.5, "hidden_dropout": 0.5, "weight_decay": 0.002, "decay_falloff": 1.0}
_TUNED |= {"label_smoothing": 0.0, "epochs": 300, "patience": 60, "least_progress": 0.0}
_TUNED_LINEAR: dict[str, Any] = {"readout_hops": 1, "learning_rate": 0.1, "weight_decay": 0.0002}


class Baseline(Model):
    """A stack of PyG's layers. `forward` calls those; `propagate` is the same by sparse products, and faster.

    `features` is "unit-length" or "unit-sum" for each row, "scaled" for the encoder's scaling, or "raw".
    """

    _INPUTS_A_FEATURE = 1

    def __init__(self, in_channels: int, out_channels: int, features: str = "unit-length", **settings: Any) -> None:
        super().__init__(in_channels, out_channels, from_preset("default", **_TUNED | settings))
        layers, self.scaling, self.readout = self.settings.layers, features, nn.Identity()
        *hidden, last = pairwise((in_channels * self._INPUTS_A_FEATURE, *self._hidden_widths(), out_channels))
        self.convs: Any = nn.ModuleList(self.aggregation.plain_layer(*widths, layers.heads) for widths in hidden)
        self.convs.append(self.aggregation.plain_layer(*last, 1))

    def _hidden_widths(self) -> tuple[int, ...]:
        return self.settings.layers.hidden

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        x = self._scaled(x.to_dense().float())
        edges = (edge_index, edge_weight) if self.aggregation.plain_reads_weights else (edge_index,)
        for depth, conv in enumerate(self.convs):
            x = conv(self.aggregation.plain_activation(x) if depth else x, *edges)
        return x

    def fit_encoder(self, x: Tensor) -> None:
        if self.scaling == "scaled":
            self.encoder.fit(x)

    def fit_inputs(self, training_rows: Matrix) -> None:
        """For a subclass that learns something of the training nodes' features."""

    def _scaled(self, x: Tensor) -> Tensor:
        if self.scaling == "scaled":
            return self.encoder.rates(x)
        return x if self.scaling == "raw" else nn.functional.normalize(x, _NORMS[self.scaling])

    def features(self, x: Tensor) -> Matrix:
        if self.scaling == "scaled":
            return self.encoder(x)
        if mostly_present(x):
            return DenseMatrix.of(self._scaled(x.float()))
        rows, columns, values = nonzero_entries(x)
        if power := _NORMS.get(self.scaling):
            values = values / (values.new_zeros(len(x)).index_add_(0, rows, values.abs() ** power) ** (1 / power))[rows]
        return SparseMatrix(Pattern.from_sorted(rows, columns, *x.shape), values)

    def adjacency(self, graph: Graph) -> SparseMatrix:
        weights = graph.edge_weight if self.aggregation.plain_reads_weights else None
        return self.aggregation.adjacency(graph.edge_index, weights, graph.nodes)

    def _through_layers(self, batch: EncodedGraph, *_: Any, **__: Any) -> tuple[Tensor, None]:
        return self.propagate(batch), None

    def propagate(self, graph: EncodedGraph, dropout: torch.Generator | None = None) -> Tensor:
        return self._layers(graph, dropout, lambda features: features)

    def _layers(self, graph: EncodedGraph, dropout: torch.Generator | None, prepare: Callable[[Matrix], Any]) -> Tensor:
        def dropped(values: Tensor, rate: float) -> Tensor:
            if dropout is None or not rate:
                return values
            return values * torch.rand(values.shape, generator=dropout, device=values.device).ge_(rate).div_(1 - rate)

        learning, aggregation = self.settings.learning, self.aggregation
        x = prepare(graph.rates.with_values(dropped(graph.rates.values, learning.input_dropout)))
        for depth, (conv, adjacency) in enumerate(zip(self.convs, graph.adjacencies, strict=False)):
            weight, bias, attention = aggregation.plain_parameters(conv)
            inputs = dropped(aggregation.plain_activation(x), learning.hidden_dropout) if depth else x
            x = aggregation(adjacency, attention, inputs @ weight) + bias
        return x


class LinearBaseline(Baseline):
    """SGC (Wu et al. 2019): one linear layer, whose logits take a further hop."""

    def __init__(self, in_channels: int, out_channels: int, **settings: Any) -> None:
        super().__init__(in_channels, out_channels, **_TUNED_LINEAR | settings)

    def _hidden_widths(self) -> tuple[int, ...]:
        return ()

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return self.run_on(self.encode(Graph.checked(x, edge_index, edge_weight, self.in_channels)), 0)
