"""The `tensor` engine: all steps of a chunk in one pass over the edges, then a table lookup. Any device."""

from torch import Tensor

from spikegraph.engines.base import BoundLayer, Engine
from spikegraph.neurons.grid import grid_index, look_up


class TensorEngine(Engine):
    def respond(self, layer: BoundLayer, messages: Tensor) -> Tensor:
        return look_up(layer.table, grid_index(layer.currents(messages))).transpose(0, 1)
