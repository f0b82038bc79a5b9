"""The one graph that a sensor's recordings share."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.spatial import KDTree
from torch import Tensor
from torch_geometric.utils import to_undirected

from spikegraph.data.records import Graph
from spikegraph.settings import require_count
from spikegraph.support.errors import InputError

NEAREST = 4
_TIED = 1 + 1e-6


def nearest_neighbours(positions: NDArray, nearest: int | None) -> Tensor:
    """Edges both ways from each node to so many nearest. Ties are kept, so the nodes' order is immaterial."""
    nearest = min(require_count("nearest", NEAREST if nearest is None else nearest), len(positions) - 1)
    positions = np.asarray(positions, np.float64).reshape(len(positions), -1)
    if not np.isfinite(positions).all():
        raise InputError("A position is missing or not finite.")
    tree = KDTree(positions)
    near = tree.query_ball_point(positions, tree.query(positions, [nearest + 1])[0][:, 0] * _TIED)
    pairs = [(node, other) for node, others in enumerate(near) for other in others if other != node]
    return to_undirected(torch.tensor(pairs, dtype=torch.long).view(-1, 2).t(), num_nodes=len(positions))


@dataclass(frozen=True)
class Sensor:
    """As JSON holds it. A run keeps it in its schema, so that new recordings need not bring it."""

    nodes: list[str]
    edges: list[list[int]]
    weights: list[float] | None = None
    positions: list[list[float]] | None = None

    @classmethod
    def of(cls, nodes: list[str], edges: Tensor, weights: Tensor | None = None, positions: Any = None) -> "Sensor":
        places = None if positions is None else np.asarray(positions, float).reshape(len(nodes), -1).tolist()
        return cls(nodes, edges.tolist(), None if weights is None else weights.tolist(), places)

    @classmethod
    def saved(cls, schema: dict[str, Any]) -> "Sensor | None":
        return cls(**schema["sensor"]) if "sensor" in schema else None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def members(self, inputs: list[Tensor]) -> list[Graph]:
        edges = torch.tensor(self.edges, dtype=torch.long).view(2, -1)
        weights = None if self.weights is None else torch.tensor(self.weights)
        return [Graph(x, edges, weights) for x in inputs]
