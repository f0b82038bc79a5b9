"""A changing graph at one moment."""

from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import issparse
from torch_geometric.data import Data

from spikegraph.data.edges import merged
from spikegraph.data.records import Graph, Names
from spikegraph.data.schema import Schema
from spikegraph.data.timeline import Timeline
from spikegraph.export.arrays import as_arrays
from spikegraph.live.layer import CELLS_A_BLOCK
from spikegraph.live.pace import Pace
from spikegraph.support.errors import InputError
from spikegraph.tasks.nodes import stand_in
from spikegraph_hardware.bundle import Bundle


@dataclass(frozen=True)
class Snapshot:
    ids: list[str]
    draw_ids: NDArray
    x: Any  # an array, a CSR matrix or `PackedRows`
    edge_index: NDArray  # each edge once, and an undirected one both ways
    edge_weight: NDArray
    directed: bool
    timed_edges: NDArray = field(default_factory=lambda: np.zeros((2, 0), np.int64))  # in the order of their times
    edge_times: NDArray = field(default_factory=lambda: np.zeros(0))
    pace: Pace = field(default_factory=Pace)

    @classmethod
    def of(cls, data: Data, features: int, directed: bool | None) -> "Snapshot":
        arrays, timeline = as_arrays(Graph.of(data, features)), Timeline.of(data)
        timed: Any = ()
        if timeline is not None:
            pace = Pace.of(timeline.times, Schema.of(data).time_format)
            timed = timeline.edges[:, timeline.standing], timeline.times[timeline.standing], pace
        edges = arrays.edge_index, arrays.edge_weight
        return cls(Names.of(data).nodes, arrays.ids, arrays.x, *_edges(*edges, arrays.nodes, directed), *timed)

    @classmethod
    def recorded(cls, bundle: Bundle, directed: bool | None) -> "Snapshot":
        graph = (examples := bundle.require_examples()).graphs[0]
        if not graph.x.shape[1]:
            raise InputError("This bundle holds its graph's spikes, but not its features. Give it the graph.")
        edges = _edges(graph.edge_index, graph.edge_weight, graph.nodes, directed)
        return cls(examples.ids, graph.ids, graph.x, *edges)

    def digest(self) -> str:
        """Of the nodes, their features and the edges. It is the same for sparse and dense features."""
        digest, size = sha256(repr((self.ids, self.directed)).encode()), max(1, CELLS_A_BLOCK // self.x.shape[1])
        for start in range(0, len(self.ids), size):
            rows = self.x[start : start + size]
            digest.update(np.asarray(rows.toarray() if issparse(rows) else rows, np.float32).tobytes())
        digest.update(self.edge_index.tobytes() + self.edge_weight.tobytes())
        return digest.hexdigest()

    def as_data(self, bundle: Bundle) -> Data:
        weights = {"edge_weight": torch.from_numpy(self.edge_weight)} if (self.edge_weight != 1).any() else {}
        names = {"node_ids": self.ids, "class_names": bundle.class_names, "feature_names": bundle.feature_names}
        data = Data(torch.from_numpy(self.x[:]), torch.from_numpy(self.edge_index), **weights, **names)
        data.schema, data.n_id = stand_in(bundle).get("schema"), torch.from_numpy(self.draw_ids)
        return data


def _edges(edge_index: NDArray, weights: NDArray, nodes: int, directed: bool | None) -> tuple[NDArray, NDArray, bool]:
    """Sorted by target. Unless it is said to be directed, a graph that has every edge both ways is undirected."""
    forth, back = (merged(ends, weights, nodes, directed=True)[0] for ends in (edge_index, edge_index[::-1]))
    symmetric = all(forth[name].equal(back[name]) for name in forth)
    return back["edge_index"].numpy()[::-1], back["edge_weight"].numpy(), bool(directed) or not symmetric
