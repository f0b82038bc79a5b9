"""Records of arrays with a row for each node or edge, which grow with the graph."""

from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Record = TypeVar("Record", bound=tuple)
NO_ROWS = np.zeros(0, np.int64)


def union(*rows: NDArray) -> NDArray:
    """Sorted. NumPy's own hashes, which on a few thousand rows is several times slower."""
    ordered = np.sort(np.concatenate(rows, dtype=np.int64))
    first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=first[1:])
    return ordered[first]


def with_rows(array: NDArray, rows: int) -> NDArray:
    """Rows are added as zeros, which take no memory until they are written."""
    if len(array) >= rows:
        return array
    longer = np.zeros((rows + rows // 4, *array.shape[1:]), array.dtype)
    longer[: len(array)] = array
    return longer


def all_with_rows(record: Record, rows: int) -> Record:
    return record if len(record[0]) >= rows else type(record)(*(with_rows(each, rows) for each in record))


class Slots:
    """Hands out rows, and first those that were given back, so that a graph of one size keeps one size in memory."""

    def __init__(self, first: int = 0) -> None:
        self.end, self._free = first, list[int]()

    def take(self, count: int) -> NDArray:
        reused = [self._free.pop() for _ in range(min(count, len(self._free)))]
        start, self.end = self.end, self.end + count - len(reused)
        return np.concatenate([np.array(reused, np.int64), np.arange(start, self.end)])

    @property
    def taken(self) -> int:
        return self.end - len(self._free)

    def give_back(self, rows: NDArray) -> None:
        self._free += rows.tolist()
