"""Each node's features, and what a change of them does to its input spikes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from spikegraph.live.layer import CELLS_A_BLOCK, Changes
from spikegraph.live.records import with_rows
from spikegraph_hardware.encoder import InputEncoder
from spikegraph_hardware.events import Operations

_ONES = np.array([byte.bit_count() for byte in range(256)], np.uint8)


@dataclass(frozen=True)
class PackedRows:
    """Features as a bit for each, and the values that are not zero. That is small whether they are sparse or dense."""

    bits: NDArray  # [nodes, features / 8]
    values: NDArray
    width: int

    @cached_property
    def _offsets(self) -> NDArray:
        return np.concatenate([[0], _ONES[self.bits].sum(1, dtype=np.int64).cumsum()])

    def __getitem__(self, rows: slice) -> NDArray:
        start, stop, _ = rows.indices(len(self.bits))
        x = np.zeros((stop - start, self.width), np.float32)
        present = np.unpackbits(self.bits[rows], axis=1, count=self.width).view(bool)
        x[present] = self.values[self._offsets[start] : self._offsets[stop]]
        return x


class LiveInputs:
    def __init__(self, encoder: InputEncoder, operations: Operations) -> None:
        self._encoder, self._operations, self._width = encoder, operations, len(encoder.low)
        self._packed: list[bytes] = []  # each one's bits and values; empty for a node that sends nothing yet
        self.draw_ids = np.zeros(0, np.int64)

    def make_room(self, nodes: int) -> None:
        self._packed += [b""] * (nodes - len(self._packed))
        self.draw_ids = with_rows(self.draw_ids, nodes)

    def forget(self, nodes: NDArray) -> None:
        for node in nodes.tolist():
            self._packed[node] = b""

    def packed(self, nodes: NDArray) -> PackedRows:
        size, rows = -(-self._width // 8), [self._packed[node] for node in nodes.tolist()]
        bits = np.frombuffer(b"".join(row[:size] for row in rows), np.uint8).reshape(len(rows), size)
        return PackedRows(bits, np.frombuffer(b"".join(row[size:] for row in rows), np.float32), self._width)

    def _spikes(self, nodes: NDArray, x: NDArray) -> NDArray:
        return self._encoder.dense_spikes(x, self.draw_ids[nodes])

    def replace(self, nodes: NDArray, x: Any) -> Iterator[Changes]:
        """Give these nodes the rows of `x`, an array, a CSR matrix or `PackedRows`, a block at a time."""
        for start in range(0, len(nodes), size := max(1, CELLS_A_BLOCK // (self._width * self._encoder.steps))):
            block, rows = nodes[start : start + size], x[start : start + size]
            rows = np.asarray(rows.toarray() if issparse(rows) else rows, np.float32)
            changes, present = self._spikes(block, rows), rows != 0
            known = np.array([bool(self._packed[node]) for node in block.tolist()])
            differing = present.copy()
            if known.any():
                before = self.packed(block[known])[:]
                changes[known] -= self._spikes(block[known], before)
                differing[known] = before != rows[known]
            self._operations.multiply_adds += (scaled := int(differing.sum()))
            self._operations.add_updates(scaled * self._encoder.steps * self._encoder.drawn, 0)
            for node, bits, row, mask in zip(block.tolist(), np.packbits(present, axis=1), rows, present, strict=True):
                self._packed[node] = bits.tobytes() + row[mask].tobytes()
            moved = changes.any(axis=(1, 2))
            yield block[moved], changes[moved]
