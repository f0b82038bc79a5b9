"""The `fused` engine: event-driven compiled kernels on the CPU, a tile of 64 neurons at a time.

Where the graph is small, a job is one tile at one step, and its messages stay in cache between the transform
and the aggregation. Where it is large, a job is a range of nodes. No two jobs write to the same place.
"""

import threading
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from spikegraph.engines import hashing, kernels
from spikegraph.engines.base import GRID, Engine, Inputs, Layer, SparseSpikes
from spikegraph.engines.matrices import Full, Pattern
from spikegraph.engines.simd import LANES
from spikegraph.engines.threads import share, spans

SMALL_GRAPH_MESSAGES = 2**16  # 16 MB a tile
_NODES_A_JOB = 2**12
_ENTRIES_A_JOB = 2**19
_scratch = threading.local()


def _array(tensor: Tensor) -> NDArray:
    return tensor.detach().contiguous().numpy()


def _tiles(matrix: Tensor, group: int) -> NDArray:
    """[rows, groups * group] as [tiles, groups, rows, 64], each group padded with zeros."""
    padded = pad(matrix.unflatten(1, (-1, group)), (0, -group % LANES))
    return _array(padded.unflatten(2, (-1, LANES)).permute(2, 1, 0, 3))


def _scratch_messages(size: int) -> NDArray:
    """This thread's buffer. Fresh memory costs a page fault every 16 nodes, as much as the arithmetic."""
    if len(getattr(_scratch, "messages", ())) < size:
        # torch aligns its memory to cache lines, which NumPy does not.
        _scratch.messages = torch.empty(size, dtype=torch.float32, device="cpu").numpy()
    return _scratch.messages


class _Transform:
    def __init__(self, layer: Layer, inputs: Inputs) -> None:
        self.weight = _tiles(layer.weight, layer.group)
        self.tiles, self.groups = self.weight.shape[:2]
        if isinstance(inputs, SparseSpikes):
            self.entries: tuple[NDArray, ...] = _array(inputs.pattern.offsets), _array(inputs.pattern.columns)
            self.values, self.nodes = _array(inputs.fired), inputs.pattern.height
        else:
            self.entries, self.values, self.nodes = (), _array(inputs), inputs.shape[1]

    def __call__(self, step: int, tile: int, start: int, stop: int, messages: NDArray, stride: int) -> None:
        values, node_stride = self.values[step], self.groups * stride
        for group, weight in enumerate(self.weight[tile]):
            target = messages[start * node_stride + group * stride :]
            if self.entries:
                offsets, columns = self.entries
                kernels.transform_input(offsets[start : stop + 1], columns, values, weight, target, node_stride)
            elif values.dtype == np.uint8:
                kernels.transform_levels(values[start:stop].ravel(), weight, target, node_stride)
            else:
                rows = np.lib.stride_tricks.as_strided(target, (stop - start, LANES), (4 * node_stride, 4))
                rows[:] = values[start:stop] @ weight


class _Response:
    def __init__(self, layer: Layer, steps: int) -> None:
        pattern = layer.paths.pattern
        self.offsets, self.edges = _array(pattern.offsets), (_array(pattern.columns), _array(layer.paths.values))
        self.bias, self.table = _tiles(layer.bias[None] * GRID, layer.group), _array(layer.table)
        self.scale, self.groups = float(np.float32(layer.scale)) * GRID, layer.target_groups
        self.levels = torch.empty(steps, *layer.shape, dtype=torch.uint8)
        self.rows = self.levels.view(steps, -1, layer.group).numpy()

    def __call__(self, step: int, tile: int, start: int, stop: int, messages: NDArray, stride: int) -> None:
        start, stop = start * self.groups, stop * self.groups
        graph = self.offsets[start : stop + 1], *self.edges
        neurons = self.scale, self.bias[tile], self.table, tile * LANES
        kernels.aggregate_and_look_up(*graph, messages, stride, *neurons, self.rows[step, start:stop])


def _by_ranges(stage: _Transform | _Response, nodes: int, messages: Tensor) -> None:
    """Run a stage over messages laid out as [rows, steps, padded group]."""
    _, steps, padded = messages.shape
    flat = messages.view(-1).numpy()

    def work(step: int, span: tuple[int, int], tile: int) -> None:
        stage(step, tile, *span, flat[step * padded + tile * LANES :], steps * padded)

    share(work, product(range(steps), spans(nodes, _NODES_A_JOB), range(padded // LANES)))


class FusedEngine(Engine):
    def keys(self, pattern: Pattern | Full, nodes: Tensor, seed: int) -> Tensor:
        node_keys = _array(hashing.node_keys(seed, nodes))
        keys = torch.empty(
            len(pattern.columns) if isinstance(pattern, Pattern) else len(nodes) * pattern.width, dtype=torch.uint32
        )
        flat = keys.numpy()

        def work(start: int, stop: int) -> None:
            if isinstance(pattern, Pattern):
                offsets = _array(pattern.offsets)[start : stop + 1]
                kernels.entry_keys(offsets, _array(pattern.columns), node_keys[start:stop], flat)
            else:
                kernels.cell_keys(node_keys[start:stop], flat.reshape(len(nodes), -1)[start:stop])

        share(work, spans(len(nodes), _NODES_A_JOB))
        return keys

    def draw(self, keys: Tensor, rates: Tensor | float, steps: range, stratified: bool = False) -> Tensor:
        fired = torch.empty(len(steps), len(keys), dtype=torch.uint8)
        key_array, fired_array = _array(keys), fired.numpy()
        chances = _array(rates) if isinstance(rates, Tensor) else rates

        def work(start: int, stop: int) -> None:
            for step, row in zip(steps, fired_array, strict=True):
                if isinstance(chances, np.ndarray):
                    kernels.draw(key_array[start:stop], chances[start:stop], step, stratified, row[start:stop])
                else:
                    kernels.draw_at_one_rate(key_array[start:stop], chances, step, stratified, row[start:stop])

        share(work, spans(len(keys), _ENTRIES_A_JOB // 4))
        return fired

    def add_steps(self, total: Tensor, levels: Tensor) -> None:
        arrays = total.view(-1).numpy(), _array(levels.flatten(1))
        share(kernels.add_steps, ((*arrays, *span) for span in spans(total.numel(), _ENTRIES_A_JOB // 4)))

    def transform(self, layer: Layer, inputs: Inputs) -> Tensor:
        stage = _Transform(layer, inputs)
        messages = torch.empty(stage.nodes * stage.groups, len(inputs), stage.tiles * LANES, dtype=torch.float32)
        _by_ranges(stage, stage.nodes, messages)
        return messages

    def respond(self, layer: Layer, messages: Tensor) -> Tensor:
        stage = _Response(layer, messages.shape[1])
        _by_ranges(stage, layer.shape[0], messages)
        return stage.levels

    def run(self, layer: Layer, inputs: Inputs) -> Tensor:
        if layer.paths.pattern.width > SMALL_GRAPH_MESSAGES:
            return super().run(layer, inputs)
        transform, respond = _Transform(layer, inputs), _Response(layer, len(inputs))

        def work(tile: int, step: int) -> None:
            messages = _scratch_messages(layer.paths.pattern.width * LANES)
            transform(step, tile, 0, transform.nodes, messages, LANES)
            respond(step, tile, 0, layer.shape[0], messages, LANES)

        share(work, product(range(transform.tiles), range(len(inputs))))
        return respond.levels
