"""One layer, driven by events: the work of the `graph` target's layer Process."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from spikegraph_hardware import lif
from spikegraph_hardware.network import StaticLayer, group_rows

_BLOCK = 2**14  # neurons stepped together, so that their voltages stay in cache


class EventLayer:
    """Only nodes that spiked send messages, and only neurons that could reach threshold are stepped."""

    def __init__(self, layer: StaticLayer) -> None:
        self.layer = layer
        self.weight = layer.weight.astype(np.int64)
        self.edges_by_source = layer.adjacency.astype(np.int64).tocsc()
        self.silent = lif.silent_currents(layer.neurons)

    def _may_fire(self, current: NDArray) -> NDArray:
        return (current < self.silent[0]) | (current > self.silent[1])

    def step(self, addresses: NDArray, counts: NDArray) -> tuple[NDArray, lif.Outcome]:
        """From input events to the flat positions of the neurons that were stepped, and their outcome."""
        layer = self.layer
        nodes, width = layer.shape
        sources, channels = np.divmod(addresses, len(self.weight))
        senders, rows = np.unique(sources, return_inverse=True)
        messages = csr_matrix((counts, (rows, channels)), (len(senders), len(self.weight))) @ self.weight
        messages >>= layer.message_shift
        edges = self.edges_by_source[:, group_rows(senders, layer.source_groups)].tocsr()
        reached = np.diff(edges.indptr).reshape(nodes, -1).any(1)
        # A bias that can fire a neuron by itself wakes every node, with or without a message.
        awake = np.flatnonzero(reached | self._may_fire(layer.bias).any())
        awake_rows = group_rows(awake, layer.target_groups)
        current = layer.current((edges[awake_rows] @ messages.reshape(-1, layer.group)) >> layer.sum_shift, awake_rows)
        row, neuron = np.nonzero(self._may_fire(current))
        blocks = np.array_split(current[row, neuron], len(row) // _BLOCK + 1)
        outcomes = [lif.settle(block, layer.neurons) for block in blocks]
        return awake[row] * width + neuron, lif.Outcome(*(np.concatenate(part) for part in zip(*outcomes, strict=True)))
