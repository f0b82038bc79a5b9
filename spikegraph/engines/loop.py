"""The `snntorch` engine: the populations stepped one iteration at a time. The reference."""

import torch
from torch import Tensor

from spikegraph.engines.base import Engine, Layer, grid_drive, grid_index


class LoopEngine(Engine):
    def respond(self, layer: Layer, messages: Tensor) -> Tensor:
        levels = []
        for step in range(messages.shape[1]):
            drive = (layer.paths @ messages[:, step]).view(layer.shape) * layer.scale + layer.bias
            levels.append(layer.settle(grid_drive(grid_index(drive))).to(torch.uint8))
        return torch.stack(levels)
