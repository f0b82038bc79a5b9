"""A graph's edges as linked lists, so that one is added or removed without moving the rest. Edge 0 stands for none."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegraph.engines.kernels import kernel
from spikegraph.live.records import Slots, all_with_rows, union

_REMOVED = -1.0  # as a weight


class Links(NamedTuple):
    """A row for each edge."""

    source: NDArray
    target: NDArray
    next_in: NDArray  # of those with its target
    next_out: NDArray  # of those with its source
    weight: NDArray


class Lists(NamedTuple):
    """A row for each node."""

    first_in: NDArray
    first_out: NDArray


@kernel
def _find(lists: Lists, links: Links, sources: NDArray, targets: NDArray) -> NDArray:
    found = np.zeros(len(sources), np.int64)
    for place in range(len(sources)):
        # An edge is in both lists, so walking them together costs the smaller degree.
        arriving, leaving = lists.first_in[targets[place]], lists.first_out[sources[place]]
        while arriving and leaving and not found[place]:
            if links.source[arriving] == sources[place]:
                found[place] = arriving
            elif links.target[leaving] == targets[place]:
                found[place] = leaving
            arriving, leaving = links.next_in[arriving], links.next_out[leaving]
    return found


@kernel
def _link(first: NDArray, following: NDArray, ends: NDArray, edges: NDArray) -> None:
    for edge in edges[::-1]:
        following[edge], first[ends[edge]] = first[ends[edge]], edge


@kernel
def _drop_removed(first: NDArray, following: NDArray, weight: NDArray, nodes: NDArray) -> None:
    for node in nodes:
        before, edge = 0, first[node]
        while edge:
            if weight[edge] != _REMOVED:
                before = edge
            elif before:
                following[before] = following[edge]
            else:
                first[node] = following[edge]
            edge = following[edge]


@kernel
def _listed(first: NDArray, following: NDArray, nodes: NDArray) -> NDArray:
    found, count = np.empty(64, np.int64), 0
    for node in nodes:
        edge = first[node]
        while edge:
            if count == len(found):
                found = np.concatenate((found, found))
            found[count], count, edge = edge, count + 1, following[edge]
    return found[:count]


@kernel
def _weights_in(lists: Lists, links: Links, nodes: NDArray) -> tuple[NDArray, NDArray]:
    others, loops = np.zeros(len(nodes)), np.full(len(nodes), np.nan)
    for place, node in enumerate(nodes):
        edge = lists.first_in[node]
        while edge:
            if links.source[edge] == node:
                loops[place] = links.weight[edge]
            else:
                others[place] += links.weight[edge]
            edge = links.next_in[edge]
    return others, loops


class Edges:
    """Directed, and at most one from a node to another. Nodes and edges are known by their rows."""

    def __init__(self) -> None:
        self.lists = Lists(*np.zeros((2, 0), np.int32))
        self.links = Links(*np.zeros((4, 0), np.int32), weight=np.zeros(0, np.float32))  # type: ignore[misc]
        self._slots = Slots(first=1)
        self.make_room(0, 0)

    @property
    def rows(self) -> int:
        return self._slots.end

    @property
    def count(self) -> int:
        return self._slots.taken - 1

    def make_room(self, nodes: int, new_edges: int) -> None:
        self.lists, self.links = all_with_rows(self.lists, nodes), all_with_rows(self.links, self.rows + new_edges)

    def find(self, sources: NDArray, targets: NDArray) -> NDArray:
        return _find(self.lists, self.links, sources, targets)

    def add(self, sources: NDArray, targets: NDArray, weights: NDArray) -> None:
        """None of them may be there already."""
        edges, (lists, links) = self._slots.take(len(sources)), (self.lists, self.links)
        links.source[edges], links.target[edges], links.weight[edges] = sources, targets, weights
        _link(lists.first_in, links.next_in, links.target, edges)
        _link(lists.first_out, links.next_out, links.source, edges)

    def remove(self, edges: NDArray) -> None:
        lists, links = self.lists, self.links
        links.weight[edges] = _REMOVED
        _drop_removed(lists.first_in, links.next_in, links.weight, union(links.target[edges]))
        _drop_removed(lists.first_out, links.next_out, links.weight, union(links.source[edges]))
        self._slots.give_back(edges)

    def into(self, nodes: NDArray) -> NDArray:
        return _listed(self.lists.first_in, self.links.next_in, nodes)

    def out_of(self, nodes: NDArray) -> NDArray:
        return _listed(self.lists.first_out, self.links.next_out, nodes)

    def ends(self, edges: NDArray) -> NDArray:
        """As an `edge_index`."""
        return np.stack([self.links.source[edges], self.links.target[edges]]).astype(np.int64)

    def with_receivers(self, nodes: NDArray) -> NDArray:
        return union(nodes, self.links.target[self.out_of(nodes)])

    def with_senders(self, nodes: NDArray) -> NDArray:
        return union(nodes, self.links.source[self.into(nodes)])

    def weights_in(self, nodes: NDArray) -> tuple[NDArray, NDArray]:
        """For each node, the summed weight of its edges from others, and that of its self-loop, or NaN."""
        return _weights_in(self.lists, self.links, nodes)
