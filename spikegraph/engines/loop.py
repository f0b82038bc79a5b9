"""The `snntorch` engine: the populations stepped one iteration at a time. The reference."""

import torch
from torch import Tensor

from spikegraph.engines.base import Engine, Layer
from spikegraph.neurons.cell import Cell
from spikegraph.neurons.grid import grid_current, grid_index


class LoopEngine(Engine):
    def look_up(self, cell: Cell, drive: Tensor) -> Tensor:
        return cell(grid_current(grid_index(drive))).to(torch.uint8)

    def respond(self, layer: Layer, messages: Tensor) -> Tensor:
        drives = (layer.drives(step)[:, 0] for step in messages.split(1, dim=1))
        return torch.stack([layer.settle(grid_current(grid_index(drive))).to(torch.uint8) for drive in drives])
