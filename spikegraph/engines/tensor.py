"""The `tensor` engine: all steps of a chunk in one pass over the edges, then a table lookup. Any device."""

from torch import Tensor

from spikegraph.engines.base import Engine, Layer, grid_index


class TensorEngine(Engine):
    def respond(self, layer: Layer, messages: Tensor) -> Tensor:
        summed = (layer.paths @ messages.flatten(1)).view(-1, layer.target_groups, *messages.shape[1:])
        index = grid_index(summed.mul_(layer.scale).add_(layer.bias.view(-1, 1, layer.group)))
        return layer.table.index_select(0, index.flatten()).view_as(index).permute(2, 0, 1, 3).flatten(2)
