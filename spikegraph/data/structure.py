"""Features for a graph that has none: each node's role, and its place as nearness to some landmark nodes."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix, diags

_MOST_LANDMARKS, _MOST_CELLS = 1024, 2**24
_FEWEST_LANDMARKS = 32
_NEAREST = 24  # a node's place is told by so many landmarks
_RESTART, _WALK_STEPS = 0.1, 16
_LEVELS = np.arange(0, 21) / 2  # of log2: each role is spread over these, so that a linear layer can pick out a range
_ROLES = ("degree", "neighbours' degree", "PageRank")


class Structure:
    """Of the graph with its directions and weights left aside."""

    def __init__(self, edges: NDArray, nodes: int) -> None:
        edges = edges[:, edges[0] != edges[1]]
        linked = csr_matrix((np.ones(edges.shape[1]), tuple(edges)), (nodes, nodes))
        self.links = ((linked + linked.T) > 0).astype(np.float64)
        self.degree = np.diff(self.links.indptr).astype(np.float64)
        self.mean_of_neighbours = (diags(1 / self.degree.clip(1)) @ self.links).tocsr()
        self.pagerank = np.ones(nodes)
        for _ in range(2 * _WALK_STEPS):
            self.pagerank = 0.15 + 0.85 * (self.mean_of_neighbours.T @ self.pagerank)

    def landmarks(self) -> NDArray:
        """The most central nodes, and first those that are the centre of their own neighbourhood."""
        rank = self.pagerank.round(9)
        peak = rank >= self.links.multiply(rank).tocsr().max(axis=1).toarray().ravel()
        count = max(_FEWEST_LANDMARKS, min(_MOST_LANDMARKS, _MOST_CELLS // len(rank)))
        return np.lexsort((-rank, ~(peak & (self.degree > 0))))[:count]

    def _degrees(self) -> NDArray:
        return np.stack([self.degree, self.mean_of_neighbours @ self.degree], axis=1)

    def typical_degrees(self) -> list[float]:
        """Of the nodes that have edges, the mean degree and the mean of their neighbours' degree."""
        return self._degrees()[self.degree > 0].mean(0).tolist() if self.degree.any() else [1.0, 1.0]

    def roles(self, typical_degrees: list[float] | None = None) -> NDArray:
        """Degrees are scaled to be as typical as those given. Else a graph that grows denser shifts every role."""
        scaling = np.divide(typical_degrees, self.typical_degrees()) if typical_degrees else 1.0
        roles = np.log2(np.column_stack([self._degrees() * scaling, self.pagerank / 0.15]).clip(1))
        return (1 - np.abs(roles.clip(max=_LEVELS[-1])[:, :, None] - _LEVELS)).clip(0).reshape(len(roles), -1)

    def features(self, landmarks: NDArray, typical_degrees: list[float] | None = None) -> NDArray:
        """`landmarks` holds rows, and -1 for one that this graph lacks."""
        return np.concatenate([self.roles(typical_degrees), self._nearness(landmarks)], axis=1, dtype=np.float32)

    def _nearness(self, landmarks: NDArray) -> NDArray:
        """Personalised PageRank from each node to its nearest landmarks, as a fraction of the greatest."""
        step = (self.mean_of_neighbours * (1 - _RESTART)).astype(np.float32)
        present = np.flatnonzero(landmarks >= 0)
        visits = np.zeros((step.shape[0], len(landmarks)), np.float32)
        for _ in range(_WALK_STEPS):
            visits = step @ visits
            visits[landmarks[present], present] += 1 / self.degree[landmarks[present]].clip(1)
        visits /= visits.max(1, keepdims=True).clip(1e-30)
        # What falls with the weakest landmark kept goes to zero, so that a tie there changes nothing.
        floor = np.partition(visits, -_NEAREST - 1)[:, [-_NEAREST - 1]] if len(landmarks) > _NEAREST else 0
        return np.sqrt((visits - floor).clip(0))


def structural_names(landmarks: list[str]) -> list[str]:
    return [
        *(f"{role} near {2**level:.3g}" for role in _ROLES for level in _LEVELS),
        *(f"close to {node}" for node in landmarks),
    ]
