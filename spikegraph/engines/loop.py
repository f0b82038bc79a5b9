"""The `snntorch` engine: the populations stepped one iteration at a time. The reference."""

import torch
from torch import Tensor

from spikegraph.engines.base import Engine, Layer
from spikegraph.neurons.dynamics import grid_drive, grid_index


class LoopEngine(Engine):
    def respond(self, layer: Layer, messages: Tensor) -> Tensor:
        drives = (layer.drives(step)[:, 0] for step in messages.split(1, dim=1))
        return torch.stack([layer.settle(grid_drive(grid_index(drive))).to(torch.uint8) for drive in drives])
