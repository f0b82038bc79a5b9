"""The `tensor` engine: all steps of a chunk in one pass over the edges, then a table lookup. Any device."""

from torch import Tensor

from spikegraph.engines.base import Engine, Layer
from spikegraph.neurons.dynamics import grid_index


class TensorEngine(Engine):
    def respond(self, layer: Layer, messages: Tensor) -> Tensor:
        index = grid_index(layer.drives(messages))
        return layer.table.index_select(0, index.flatten()).view_as(index).transpose(0, 1)
