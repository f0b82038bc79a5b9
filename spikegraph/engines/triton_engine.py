"""The `triton` engine: the random draws, and the aggregation with its lookup, each as one GPU kernel.

With TRITON_INTERPRET=1 the same kernels run, slowly, on the CPU.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from spikegraph.engines.base import BoundLayer, Engine
from spikegraph.neurons.grid import GRID, ZERO_INDEX
from spikegraph_hardware import hashing

_ENTRIES_A_PROGRAM = 1024
_COLUMNS_A_PROGRAM = 512
_FIRST, _SECOND = tl.constexpr(hashing.FIRST_MULTIPLIER), tl.constexpr(hashing.SECOND_MULTIPLIER)
_STRIDE, _MASK = tl.constexpr(hashing.STRIDE), tl.constexpr(hashing.MASK)
_GRID, _ZERO_INDEX = tl.constexpr(GRID), tl.constexpr(ZERO_INDEX)
_RATE_STEPS, _DROPPED_BITS = tl.constexpr(2**hashing.RATE_BITS), tl.constexpr(32 - hashing.RATE_BITS)
# A fused multiply-add rounds once where the CPU rounds twice, which would move an input current across a threshold.
OPTIONS = {"enable_fp_fusion": False}

# Triton reads a kernel's annotations as its own types, so the kernels carry none of Python's.


@triton.jit
def _draw(keys, rates, fired, entries, first_step, stratified: tl.constexpr, block: tl.constexpr):  # type: ignore[no-untyped-def]
    entry = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    step, inside = tl.program_id(1).to(tl.int64), entry < entries
    word = (tl.load(keys + entry, inside, 0) + (first_step + step) * _STRIDE) & _MASK
    if not stratified:
        word = ((word ^ (word >> 16)) * _FIRST) & _MASK
        word = ((word ^ (word >> 15)) * _SECOND) & _MASK
        word = word ^ (word >> 15)
    limit = (tl.load(rates + entry, inside, 0.0) * _RATE_STEPS).to(tl.int64)
    tl.store(fired + step * entries + entry, ((word >> _DROPPED_BITS) < limit).to(tl.uint8), inside)


@triton.jit
def _aggregate_and_look_up(  # type: ignore[no-untyped-def]
    offsets, sources, strengths, messages, bias, table, counts, scale, rows, steps, group, groups, block: tl.constexpr
):
    """One row of the paths, for a block of its (step, neuron) columns. The input current never leaves the registers."""
    row = tl.program_id(0).to(tl.int64)
    column = tl.program_id(1).to(tl.int64) * block + tl.arange(0, block)
    inside = column < steps * group
    total = tl.zeros([block], tl.float32)
    edge, stop = tl.load(offsets + row), tl.load(offsets + row + 1)
    while edge < stop:
        total += tl.load(strengths + edge) * tl.load(
            messages + tl.load(sources + edge) * steps * group + column, inside, 0.0
        )
        edge += 1
    step, neuron = column // group, column % group
    current = (total * scale + tl.load(bias + (row % groups) * group + neuron, inside, 0.0)) * _GRID
    current = tl.minimum(tl.maximum(current, -_ZERO_INDEX), _ZERO_INDEX - 1)
    below = tl.floor(current)
    index = below.to(tl.int32)
    index += ((current - below > 0.5) | ((current - below == 0.5) & ((index & 1) == 1))).to(tl.int32)  # half to even
    tl.store(counts + (step * rows + row) * group + neuron, tl.load(table + index + _ZERO_INDEX, inside, 0), inside)


class TritonEngine(Engine):
    def draw(self, keys: Tensor, rates: Tensor | float, steps: range, stratified: bool = False) -> Tensor:
        if not isinstance(rates, Tensor) or not len(keys):
            return super().draw(keys, rates, steps, stratified)
        fired = torch.empty(len(steps), len(keys), dtype=torch.uint8, device=keys.device)
        programs = triton.cdiv(len(keys), _ENTRIES_A_PROGRAM), len(steps)
        with torch.cuda.device_of(keys):
            _draw[programs](keys, rates.contiguous(), fired, len(keys), steps.start, stratified, _ENTRIES_A_PROGRAM)
        return fired

    def respond(self, layer: BoundLayer, messages: Tensor) -> Tensor:
        pattern, steps = layer.paths.pattern, messages.shape[1]
        counts = torch.empty(steps, *layer.shape, dtype=torch.uint8, device=messages.device)
        tensors = pattern.offsets, pattern.columns, layer.paths.values, messages, layer.bias, layer.table
        sizes = pattern.height, steps, layer.group, layer.target_groups
        block = min(_COLUMNS_A_PROGRAM, triton.next_power_of_2(steps * layer.group))
        launch = _aggregate_and_look_up[pattern.height, triton.cdiv(steps * layer.group, block)]
        with torch.cuda.device_of(messages):
            launch(*(each.detach().contiguous() for each in tensors), counts, layer.scale, *sizes, block, **OPTIONS)
        return counts
