"""What an engine is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from spikegraph.engines import hashing
from spikegraph.engines.sparse import Pattern, SparseMatrix

GRID = 256  # drives are rounded to multiples of 1 / GRID
DRIVE_LIMIT = 8  # and clipped to [-DRIVE_LIMIT, DRIVE_LIMIT)
ZERO_INDEX = GRID * DRIVE_LIMIT
TABLE_SIZE = 2 * ZERO_INDEX


def grid_index(drive: Tensor) -> Tensor:
    return (drive * GRID).round_().clamp_(-ZERO_INDEX, ZERO_INDEX - 1).int().add_(ZERO_INDEX)


def grid_drive(index: Tensor) -> Tensor:
    return (index - ZERO_INDEX) / GRID


@dataclass(frozen=True)
class InputSpikes:
    """The encoder's spikes over some steps. Only features with a rate above zero have an entry."""

    pattern: Pattern
    fired: Tensor  # [steps, entries], uint8

    def at(self, step: int) -> SparseMatrix:
        return SparseMatrix(self.pattern, self.fired[step].float())


@dataclass(frozen=True)
class Layer:
    """One layer as an engine sees it. Its drive is `scale * (adjacency @ input @ weight) + bias`.

    A layer emits levels: 0 or 1, or a spike count. `scale` turns the input's levels into rates after
    the sums, which keeps those sums exact on dyadic numbers in any order.
    """

    adjacency: SparseMatrix
    weight: Tensor
    bias: Tensor
    scale: float
    settle: Callable[[Tensor], Tensor]  # steps the populations: drives to levels
    table: Tensor  # `settle` at every grid value, uint8


class Engine(ABC):
    """A way to evaluate layers. The methods here are the plain torch forms, good on any device."""

    def keys(self, pattern: Pattern, nodes: Tensor, seed: int) -> Tensor:
        """One hash key for each input entry. `nodes` gives each row's number in the whole graph."""
        return hashing.entry_keys(hashing.node_keys(seed, nodes)[pattern.rows()], pattern.columns)

    def draw(self, keys: Tensor, rates: Tensor, steps: range) -> Tensor:
        """Input spikes, [steps, entries]."""
        counters = torch.arange(steps.start, steps.stop, device=keys.device)
        return hashing.fires(keys, rates, counters[:, None]).to(torch.uint8)

    def add_steps(self, total: Tensor, levels: Tensor) -> None:
        """Add the sum of `levels` over their steps to `total`."""
        total += levels.sum(0, dtype=total.dtype)

    @abstractmethod
    def run(self, layer: Layer, inputs: InputSpikes | Tensor) -> Tensor:
        """Levels [steps, targets, width] as uint8, from input spikes or [steps, sources, channels] values."""
