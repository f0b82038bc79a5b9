"""The `snntorch` engine: the populations stepped one iteration at a time. The reference."""

import torch
from torch import Tensor

from spikegraph.engines.base import Engine, InputSpikes, Layer, grid_drive, grid_index


class LoopEngine(Engine):
    def run(self, layer: Layer, inputs: InputSpikes | Tensor) -> Tensor:
        levels = []
        for step in range(len(inputs.fired if isinstance(inputs, InputSpikes) else inputs)):
            spikes = inputs.at(step) if isinstance(inputs, InputSpikes) else inputs[step].float()
            drive = (layer.adjacency @ (spikes @ layer.weight)) * layer.scale + layer.bias
            levels.append(layer.settle(grid_drive(grid_index(drive))).to(torch.uint8))
        return torch.stack(levels)
