"""The compiled loops of the `fused` engine. Each releases the GIL and is cached on disk.

Indices are unsigned where it matters: for a signed one Numba adds a test for negative values.
"""

import numpy as np
from numba import njit
from numpy import float32, uint32, uint64
from numpy.typing import NDArray

from spikegraph.engines import simd
from spikegraph.engines.base import ZERO_INDEX
from spikegraph.engines.hashing import FIRST_MULTIPLIER, RATE_BITS, SECOND_MULTIPLIER, STRIDE
from spikegraph.engines.simd import LANES

kernel = njit(nogil=True, cache=True)
inlined = njit(inline="always")


@inlined
def _mix(word: uint32) -> uint32:
    """`hashing.mix`. Numba widens to 64 bits at each operation; the casts keep the loop at 32."""
    word = uint32(uint32(word ^ (word >> uint32(16))) * uint32(FIRST_MULTIPLIER))
    word = uint32(uint32(word ^ (word >> uint32(15))) * uint32(SECOND_MULTIPLIER))
    return uint32(word ^ (word >> uint32(15)))


@kernel
def entry_keys(offsets: NDArray, columns: NDArray, node_keys: NDArray, keys: NDArray) -> None:
    for node in range(len(node_keys)):
        node_key = node_keys[node]
        for entry in range(uint64(offsets[node]), uint64(offsets[node + 1])):
            keys[entry] = _mix(uint32(columns[entry] * STRIDE + node_key))


@kernel
def draw(keys: NDArray, rates: NDArray, step: int, fired: NDArray) -> None:
    counter = uint32(step * STRIDE)
    for entry in range(len(keys)):
        uniform = np.int32(_mix(uint32(keys[entry] + counter)) >> uint32(32 - RATE_BITS))
        fired[entry] = uniform < np.int32(rates[entry] * float32(2**RATE_BITS))


@kernel
def add_steps(total: NDArray, levels: NDArray) -> None:
    block = 4096  # a block of the total stays in the first-level cache through all steps
    for start in range(0, len(total), block):
        part = total[start : start + block]
        for step in range(len(levels)):
            added = levels[step][start : start + block]
            for position in range(len(part)):
                part[position] += float32(added[position])


@inlined
def _first_bits(count: int) -> uint64:
    return ~uint64(0) >> uint64(LANES - min(count, LANES))


@inlined
def _spiking(levels: NDArray, start: int, stop: int) -> uint64:
    """One bit for each level above zero among the first 64 of levels[start:stop]."""
    if start + LANES <= len(levels):
        return simd.nonzero_bytes(levels, start) & _first_bits(stop - start)
    bits = uint64(0)
    for lane in range(stop - start):  # a vector load would pass the end of the array
        bits |= uint64(levels[start + lane] != 0) << uint64(lane)
    return bits


@kernel
def transform_input(offsets: NDArray, columns: NDArray, fired: NDArray, weight: NDArray, messages: NDArray) -> None:
    """messages[node] = the sum of weight[feature] over the node's features that fired."""
    for node in range(len(offsets) - 1):
        total = simd.zeros()
        stop = offsets[node + 1]
        for start in range(offsets[node], stop, LANES):
            bits = _spiking(fired, start, stop)
            while bits:
                feature = columns[uint64(start) + simd.lowest_bit(bits)]
                total = simd.add_scaled(total, simd.load(weight, feature * LANES), float32(1))
                bits &= bits - uint64(1)
        simd.store(messages, node * LANES, total)


@kernel
def transform_levels(levels: NDArray, weight: NDArray, messages: NDArray) -> None:
    """messages = levels @ weight, visiting only neurons that spiked. `levels` is [nodes, channels], flat."""
    channels = len(weight)
    for node in range(len(levels) // channels):
        total = simd.zeros()
        row = node * channels
        for first in range(0, channels, LANES):
            bits = _spiking(levels, row + first, row + channels)
            while bits:
                channel = uint64(first) + simd.lowest_bit(bits)
                level = float32(levels[uint64(row) + channel])
                total = simd.add_scaled(total, simd.load(weight, channel * uint64(LANES)), level)
                bits &= bits - uint64(1)
        simd.store(messages, node * LANES, total)


@kernel
def aggregate_and_look_up(
    offsets: NDArray,
    sources: NDArray,
    strengths: NDArray,
    messages: NDArray,
    scale: float,
    bias: NDArray,
    table: NDArray,
    first_column: int,
    levels: NDArray,
) -> None:
    """Fill 64 columns of `levels`, which arrive zeroed. `scale` and `bias` are in grid units."""
    # Most drives are too weak to fire, so only those from the table's first spike upwards are looked up.
    first_spike = np.argmax(table > 0)
    weakest = float32(first_spike - ZERO_INDEX - 0.5) if first_spike > 0 else float32(-np.inf)
    in_use = _first_bits(levels.shape[1] - first_column)
    rounded = np.empty(LANES, np.int32)
    for node in range(len(levels)):
        total = simd.zeros()
        for edge in range(uint64(offsets[node]), uint64(offsets[node + 1])):
            total = simd.add_scaled(total, simd.load(messages, sources[edge] * LANES), strengths[edge])
        drive = simd.scale_then_add(total, float32(scale), simd.load(bias, 0))
        simd.store_rounded(rounded, drive, float32(-ZERO_INDEX), float32(ZERO_INDEX - 1))
        bits = simd.lanes_at_least(drive, weakest) & in_use
        while bits:
            lane = simd.lowest_bit(bits)
            levels[uint64(node), uint64(first_column) + lane] = table[uint64(rounded[lane] + ZERO_INDEX)]
            bits &= bits - uint64(1)
