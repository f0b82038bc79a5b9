"""The grid that a static layer's input currents are rounded to, so that a table can stand in for its cell."""

import torch
from torch import Tensor

GRID = 256  # input currents are rounded to multiples of 1 / GRID
ZERO_INDEX = GRID * 8  # and clipped to [-8, 8)


def grid_index(current: Tensor) -> Tensor:
    return (current * GRID).round_().clamp_(-ZERO_INDEX, ZERO_INDEX - 1).int().add_(ZERO_INDEX)


def grid_current(index: Tensor) -> Tensor:
    return (index - ZERO_INDEX).float() / GRID


def every_current(device: torch.device) -> Tensor:
    return grid_current(torch.arange(2 * ZERO_INDEX, device=device))


def look_up(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, several times faster."""
    return table.index_select(0, index.flatten()).view_as(index)
