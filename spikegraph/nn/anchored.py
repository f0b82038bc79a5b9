"""G-ΔUQ (Trivedi et al. 2024) with node-feature anchoring: a plain backbone on [x - c, c] for random anchors c."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from spikegraph.data.records import Graph
from spikegraph.engines.matrices import Matrix, column_moments
from spikegraph.nn.baselines import Baseline
from spikegraph.nn.graph import EncodedGraph

_DRAWS = 5  # anchors that a prediction averages over
_POOL = 256  # the nodes of one pass pick among so many anchors, which keeps sparse features sparse


@dataclass(frozen=True)
class _AnchoredFeatures:
    """[x - c, c], as far as a product with weights needs it."""

    features: Matrix
    anchors: Tensor
    picks: Tensor

    def __matmul__(self, weight: Tensor) -> Tensor:
        of_difference, of_anchor = weight.chunk(2)
        return self.features @ of_difference + (self.anchors @ (of_anchor - of_difference)).index_select(0, self.picks)


class AnchoredBaseline(Baseline):
    _INPUTS_A_FEATURE = 2
    mean: Tensor
    spread: Tensor

    def __init__(self, in_channels: int, out_channels: int, **settings: Any) -> None:
        super().__init__(in_channels, out_channels, **settings)
        self.register_buffer("mean", torch.zeros(in_channels))
        self.register_buffer("spread", torch.ones(in_channels))

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        return self.logits(Graph.checked(x, edge_index, edge_weight, self.in_channels), 0)

    def fit_inputs(self, training_rows: Matrix) -> None:
        mean, mean_square = column_moments(training_rows)
        self.mean.copy_(mean)
        self.spread.copy_((mean_square - mean.square()).clamp_min(0).sqrt())

    def _anchor(self, features: Matrix, generator: torch.Generator) -> _AnchoredFeatures:
        device = self.mean.device
        anchors = self.mean + self.spread * torch.randn(_POOL, len(self.mean), generator=generator, device=device)
        picks = torch.randint(_POOL, (features.pattern.height,), generator=generator, device=device)
        return _AnchoredFeatures(features, anchors, picks)

    def propagate(self, graph: EncodedGraph, dropout: torch.Generator | None = None) -> Tensor:
        """One anchor in training. Otherwise the mean over several, softened by how much they disagree."""
        anchor = partial(self._anchor, generator=dropout or torch.Generator(self.mean.device).manual_seed(0))
        if dropout is not None:
            return self._layers(graph, dropout, anchor)
        draws = torch.stack([self._layers(graph, None, anchor) for _ in range(_DRAWS)])
        return draws.mean(0) / (1 + draws.sigmoid().std(0).mean(1, keepdim=True).exp())
