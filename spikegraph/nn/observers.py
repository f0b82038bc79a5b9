"""What a pass tells its observers of each layer, and two observers."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class LayerReport(NamedTuple):
    """One layer over some steps, as [steps, nodes, width]. All is zero once a node's recording has ended.

    A static layer tells of one step, which holds its mean rates. Its `error` is also the mean over the width.
    """

    depth: int
    current: Tensor  # the input current
    error: Tensor
    prediction: Tensor
    steps: Tensor | int  # [nodes, 1]: how many of them belong to each node's recording


Observer = Callable[[LayerReport], None]


class ErrorMeter:
    """Adds up the predictive-coding errors, and keeps no step. Both results are [nodes, layers]."""

    def __init__(self) -> None:
        self._sums: dict[int, Any] = defaultdict(lambda: (0, 0, 0))

    def __call__(self, layer: LayerReport) -> None:
        added = (layer.current - layer.prediction).sum(0), layer.error.sum(0).float().mean(1, keepdim=True), layer.steps
        self._sums[layer.depth] = [total + part for total, part in zip(self._sums[layer.depth], added, strict=True)]

    @property
    def mismatch(self) -> Tensor:
        """(P - Z)² of the time averages, averaged over the neurons."""
        return torch.stack([(gap / steps).square().mean(1) for gap, _, steps in self._sums.values()], dim=1)

    @property
    def error_rate(self) -> Tensor:
        """The fraction of the error population's updates that end in a spike."""
        return torch.cat([spikes / steps for _, spikes, steps in self._sums.values()], dim=1)


class StepLog:
    """Keeps every step."""

    def __init__(self) -> None:
        self._layers: dict[int, list[LayerReport]] = defaultdict(list)

    def __call__(self, layer: LayerReport) -> None:
        self._layers[layer.depth].append(layer)

    def whole(self, field: str) -> list[Tensor]:
        """For each layer, that field of its reports over all steps."""
        return [torch.cat([getattr(each, field) for each in parts]) for parts in self._layers.values()]
