"""Counter-based random draws: a spike depends on (seed, node, feature, step) and on nothing else.

Every engine, device, chunk and subgraph therefore sees the same spikes. Saved runs depend on these
constants. The multipliers are below 2**31, so that signed 64-bit products cannot overflow.
"""

from collections.abc import Iterable
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

MASK = 2**32 - 1
FIRST_MULTIPLIER = 0x21F0AAAD
SECOND_MULTIPLIER = 0x735A2D97
STRIDE = 0x61C88647  # 2**32 times (2 - golden ratio): consecutive counters land far apart
RATE_BITS = 24  # a float32 rate has no more

Words = Any  # a whole number, or an array or a torch tensor of int64


def id_numbers(ids: Iterable[str | int]) -> NDArray:
    """A whole number stands for itself, also as text, and any other name for its CRC."""
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
        return ids.astype(np.int64)
    names = map(str, ids)
    numbers = (
        int(name) if name.isdecimal() and len(name) < 10 else crc32(name.encode(errors="replace")) for name in names
    )
    return np.fromiter(numbers, np.int64)


def mix(words: Words) -> Words:
    """A bijection on 32-bit words in which each input bit reaches every output bit."""
    words = words & MASK
    words = ((words ^ (words >> 16)) * FIRST_MULTIPLIER) & MASK
    words = ((words ^ (words >> 15)) * SECOND_MULTIPLIER) & MASK
    return words ^ (words >> 15)


def derive_seed(seed: int, counter: int) -> int:
    return mix(mix(mix(seed) ^ (seed >> 32)) + counter * STRIDE)


def node_keys(seed: int, nodes: Words) -> Words:
    return mix(nodes * STRIDE + derive_seed(seed, 0))


def entry_keys(keys_of_nodes: Words, features: Words) -> Words:
    return mix(features * STRIDE + keys_of_nodes)


def fires(keys: Words, rates: Any, step: Words, stratified: bool = False) -> Any:
    """Bernoulli(rates) at one step, or at a column of steps.

    Left unmixed, an entry's draws are a golden-ratio sequence from a random start. Each is still uniform, but
    together they cover [0, 1) evenly, so the count over T steps is within a spike or two of rate * T.
    """
    counters = keys + step * STRIDE
    uniform = (counters & MASK if stratified else mix(counters)) >> (32 - RATE_BITS)
    return uniform + 1 <= rates * 2**RATE_BITS
