"""The `snntorch` engine: the populations stepped one iteration at a time. The reference."""

import torch
from torch import Tensor

from spikegraph.engines.base import Engine, Layer
from spikegraph.neurons.dynamics import grid_drive, grid_index
from spikegraph.neurons.populations import Populations


class LoopEngine(Engine):
    def look_up(self, populations: Populations, drive: Tensor) -> Tensor:
        return populations(grid_drive(grid_index(drive))).to(torch.uint8)

    def respond(self, layer: Layer, messages: Tensor) -> Tensor:
        drives = (layer.drives(step)[:, 0] for step in messages.split(1, dim=1))
        return torch.stack([layer.settle(grid_drive(grid_index(drive))).to(torch.uint8) for drive in drives])
