"""The readout of a whole graph or recording."""

import torch
from torch import Tensor, nn

from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.windows import mixing
from spikegraph.support.memory import require_room
from spikegraph_hardware.binning import Layout

_FEATURE_NORM = 10.0  # of a recording's scaled features, all windows together
_BYTES_A_WEIGHT = 32  # itself, its update, Adam's moments, the average, the best, and its mixed form
_MOST_SHARING = 3.0
_LEAST_SPREAD = 0.1  # of the typical feature's, so that one which hardly varies at the start is not blown up


class GraphHead(nn.Module):
    """A linear classifier on each window's spike rates. The logits at a time are the sum over the windows so far.

    It reads each node's rates where all share one graph, and otherwise their sum and their mean over the nodes.
    """

    centre: Tensor
    scale: Tensor
    mixing: Tensor

    def __init__(self, width: int, classes: int, layout: Layout) -> None:
        super().__init__()
        self.layout, windows, features = layout, layout.timing.windows, (layout.nodes or 2) * width
        size = _BYTES_A_WEIGHT * windows * layout.nodes * width * classes
        require_room(size, f"A readout of each of {layout.nodes:,} nodes", "Use `readout='pooled'`.")
        self.weight, self.bias = (
            nn.Parameter(torch.zeros(windows, features, classes)),
            nn.Parameter(torch.zeros(classes)),
        )
        self.register_buffer("centre", torch.zeros(windows, features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("mixing", torch.eye(windows))

    def pooled(self, counts: Tensor, graphs: EncodedGraph) -> Tensor:
        """[windows, nodes, width], or without time [nodes, width], to [graphs, windows, features]."""
        counts = counts.view(-1, *counts.shape[-2:])
        if self.layout.nodes:
            return counts.view(len(counts), len(graphs.sizes), -1).transpose(0, 1)
        # PyG's `global_add_pool` gives the same, but with its gradient takes three to seven times as long.
        sums = counts.new_zeros(len(counts), len(graphs.sizes), counts.shape[2]).index_add(1, graphs.members(), counts)
        return torch.cat([sums / self.layout.typical_nodes, sums / graphs.sizes[:, None]], dim=2).transpose(0, 1)

    def _centred(self, pooled: Tensor, steps: Tensor) -> Tensor:
        """A window that a recording only began counts for as much of it as there was."""
        return (pooled - self.centre * steps[..., None]) / steps.clamp_min(self.layout.timing.window)[..., None]

    def folded(self) -> Tensor:
        """The weights of the centred rates, [windows, features, classes]."""
        weight = (self.mixing @ self.weight.flatten(1)).view(len(self.mixing), self.layout.nodes or 1, -1)
        if self.layout.nodes:  # what the nodes' weights have in common is cheaper, as a touch may land anywhere
            weight = weight + min(_MOST_SHARING, self.layout.nodes**0.5 / 2) * weight.mean(1, keepdim=True)
        return weight.view_as(self.weight) * self.scale[:, None]

    def forward(self, counts: Tensor, graphs: EncodedGraph, gain: Tensor | None = None) -> Tensor:
        """[graphs, windows, classes]. `gain` is dropout's, on the features."""
        features = self._centred(self.pooled(counts, graphs), graphs.steps)
        evidence = (features if gain is None else features * gain).transpose(0, 1) @ self.folded()
        return evidence.cumsum(0).transpose(0, 1) + self.bias

    @torch.no_grad()
    def start(self, pooled: Tensor, steps: Tensor, labels: Tensor, each_feature: bool) -> None:
        """Fit the scales to some training rows, for `each_feature` or for all together, and clear the weights."""
        self.centre.copy_(pooled.sum(0) / steps.sum(0).clamp_min(1)[:, None])
        features = self._centred(pooled, steps)
        variance = features.square().mean(0).sum(0)
        variance = variance + _LEAST_SPREAD**2 * variance.mean() if each_feature else variance.sum() / _FEATURE_NORM**2
        self.scale.copy_(variance.where(variance > 0, 1.0).rsqrt())
        self.mixing.copy_(mixing(features.cpu(), labels.cpu()))
        self.weight.zero_()
        self.bias.zero_()
