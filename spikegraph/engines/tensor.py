"""The `tensor` engine: all steps of a chunk in one pass over the edges, then a table lookup. Any device."""

import torch
from torch import Tensor

from spikegraph.engines.base import Engine, InputSpikes, Layer, grid_index


class TensorEngine(Engine):
    def run(self, layer: Layer, inputs: InputSpikes | Tensor) -> Tensor:
        if isinstance(inputs, InputSpikes):
            messages = torch.stack([inputs.at(step) @ layer.weight for step in range(len(inputs.fired))], dim=1)
        else:
            messages = inputs.transpose(0, 1).to(torch.float32, memory_format=torch.contiguous_format)
            messages = messages @ layer.weight
        summed = (layer.adjacency @ messages.flatten(1)).unflatten(1, messages.shape[1:])
        index = grid_index(summed.mul_(layer.scale).add_(layer.bias))
        return layer.table.index_select(0, index.flatten()).view_as(index).transpose(0, 1)
