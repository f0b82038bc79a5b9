"""The `fused` engine: event-driven compiled kernels on the CPU.

One job is one step of one tile of 64 output neurons. Its messages, 256 bytes a node, stay in cache
between the transform and the aggregation, and no two jobs write to the same place.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from spikegraph.engines import hashing, kernels
from spikegraph.engines.base import GRID, Engine, InputSpikes, Layer
from spikegraph.engines.simd import LANES
from spikegraph.engines.sparse import Pattern
from spikegraph.engines.threads import share


def _array(tensor: Tensor) -> NDArray:
    return tensor.detach().contiguous().numpy()


def _tiles(matrix: Tensor) -> NDArray:
    """[rows, width] as [tiles, rows, 64], padded with zeros."""
    padded = pad(matrix, (0, -matrix.shape[1] % LANES))
    return _array(padded.unflatten(1, (-1, LANES)).transpose(0, 1))


class FusedEngine(Engine):
    def keys(self, pattern: Pattern, nodes: Tensor, seed: int) -> Tensor:
        keys = torch.empty(len(pattern.columns), dtype=torch.uint32)
        node_keys = _array(hashing.node_keys(seed, nodes))
        kernels.entry_keys(_array(pattern.offsets), _array(pattern.columns), node_keys, keys.numpy())
        return keys

    def draw(self, keys: Tensor, rates: Tensor, steps: range) -> Tensor:
        fired = torch.empty(len(steps), len(keys), dtype=torch.uint8)
        key_array, rate_array, fired_array = _array(keys), _array(rates), fired.numpy()

        def work(jobs: Iterator[tuple[int, int]]) -> None:
            for position, step in jobs:
                kernels.draw(key_array, rate_array, step, fired_array[position])

        share(work, enumerate(steps))
        return fired

    def add_steps(self, total: Tensor, levels: Tensor) -> None:
        kernels.add_steps(total.view(-1).numpy(), _array(levels.flatten(1)))

    def run(self, layer: Layer, inputs: InputSpikes | Tensor) -> Tensor:
        graph = layer.adjacency.pattern
        edges = _array(graph.offsets), _array(graph.columns), _array(layer.adjacency.values)
        weight, bias, table = _tiles(layer.weight), _tiles(layer.bias[None] * GRID), _array(layer.table)
        scale = float(np.float32(layer.scale)) * GRID
        values = _array(inputs.fired if isinstance(inputs, InputSpikes) else inputs)
        levels = np.zeros((len(values), graph.height, len(layer.bias)), np.uint8)

        def work(jobs: Iterator[tuple[int, int]]) -> None:
            # torch aligns its memory to cache lines, which NumPy does not.
            messages = torch.empty(graph.width, LANES, dtype=torch.float32).numpy()
            for tile, step in jobs:
                if isinstance(inputs, InputSpikes):
                    entries = _array(inputs.pattern.offsets), _array(inputs.pattern.columns)
                    kernels.transform_input(*entries, values[step], weight[tile], messages)
                elif values.dtype == np.uint8:
                    kernels.transform_levels(values[step].ravel(), weight[tile], messages)
                else:
                    np.matmul(values[step], weight[tile], out=messages)
                kernels.aggregate_and_look_up(*edges, messages, scale, bias[tile], table, tile * LANES, levels[step])

        share(work, product(range(len(weight)), range(len(values))))
        return torch.from_numpy(levels)
