"""The bundle: an integer network with its input spikes, and what the host needs to read its output."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from spikegraph_hardware.errors import BundleError
from spikegraph_hardware.network import Network


@dataclass(frozen=True)
class Readout:
    """The linear classifier, which runs on the host: (counts @ weight + bias) * scale, then each hop."""

    weight: NDArray  # [width, classes]
    bias: NDArray  # [classes]
    scale: float
    hops: tuple[csr_matrix, ...] = ()  # [nodes, nodes]: each mixes a node's logits with its neighbours'

    def logits(self, counts: NDArray) -> NDArray:
        """With hops, `counts` needs a row for every node of the graph."""
        logits = (counts.astype(np.int64) @ self.weight + self.bias) * self.scale
        for hop in self.hops:
            if len(logits) != hop.shape[1]:
                raise BundleError(
                    f"This readout hears from neighbours, so it needs the counts of all {hop.shape[1]} nodes."
                )
            logits = hop @ logits
        return logits

    def reads(self, nodes: NDArray) -> NDArray:
        """The nodes whose counts the logits of these depend on."""
        for hop in reversed(self.hops):
            nodes = np.unique(hop[nodes].indices)
        return nodes


@dataclass(frozen=True)
class Loss:
    """What rounding to eight bits cost one layer."""

    weights: int
    weights_clipped: int
    weights_zeroed: int
    edges: int
    edges_zeroed: int


@dataclass(frozen=True)
class Bundle:
    network: Network
    readout: Readout
    losses: tuple[Loss, ...]
    node_ids: list[str]
    class_names: list[str]
    labels: NDArray  # [nodes]; -1 where unknown
    test_nodes: NDArray
    float_classes: NDArray  # [nodes]: what the float model predicted
    edge_index: NDArray  # [2, edges], for the calibrator
    calibrator: dict[str, Any]  # JSON that only spikegraph interprets

    def positions(self, node_ids: Sequence[str | int]) -> NDArray:
        """The rows of these nodes, each once, in the order given."""
        if isinstance(node_ids, str) or len(node_ids) == 0:
            raise BundleError("nodes must be a list of at least one node id.")
        rows = {node_id: row for row, node_id in enumerate(self.node_ids)}
        wanted = dict.fromkeys(str(node_id) for node_id in node_ids)
        for node_id in wanted:
            if node_id not in rows:
                raise BundleError(f"There is no node {node_id!r}. The first ids are {self.node_ids[:3]}.")
        return np.array([rows[node_id] for node_id in wanted], np.int64)
