"""Each backbone's normalisation as factors of single nodes, which a change alters only at its own ends.

An edge's strength is `receiver[target] * weight * sender[source]`, and `own` is what a node hears of itself.
`spikegraph_hardware.aggregations` has the same for a whole graph.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegraph.live.edges import Edges
from spikegraph.live.records import all_with_rows


class Factors(NamedTuple):
    """A row for each node."""

    receiver: NDArray
    sender: NDArray
    own: NDArray


Rule = Callable[[NDArray, NDArray], tuple]  # from `Edges.weights_in` to the factors


def _power(sums: NDArray, power: float) -> NDArray:
    return np.where(sums > 0, sums, np.inf) ** power


def _symmetric(others: NDArray, loops: NDArray) -> tuple:
    own = np.where(np.isnan(loops), 1.0, loops)
    scaling = _power(others + own, -0.5)
    return scaling, scaling, scaling * own * scaling


def _mean(others: NDArray, loops: NDArray) -> tuple:
    return _power(others + np.nan_to_num(loops), -1.0), 1.0, 1.0


def _halfway_to_mean(others: NDArray, loops: NDArray) -> tuple:
    scaling = _mean(others, loops)[0]
    return scaling / 2, 1.0, np.where(scaling > 0, 0.5, 1.0)


def _plain(others: NDArray, loops: NDArray) -> tuple:
    return 1.0, 1.0, 1.0


def _mean_with_own(others: NDArray, loops: NDArray) -> tuple:
    scaling = 1 / (others + np.nan_to_num(loops) + 1)
    return scaling, 1.0, scaling


class Backbone(NamedTuple):
    layers: Rule
    hops: Rule
    loops_are_edges: bool  # else `own` stands in for a self-loop


BACKBONES = {
    "gcn": Backbone(_symmetric, _symmetric, loops_are_edges=False),
    "sage": Backbone(_mean, _halfway_to_mean, loops_are_edges=True),
    "sum": Backbone(_plain, _mean_with_own, loops_are_edges=True),
    "gat": Backbone(_plain, lambda others, loops: _mean_with_own(others, 0 * loops), loops_are_edges=False),
}


class Norm:
    def __init__(self, rule: Rule) -> None:
        self._rule, self.factors = rule, Factors(*np.zeros((3, 0)))

    def make_room(self, nodes: int) -> None:
        self.factors = all_with_rows(self.factors, nodes)

    def update(self, edges: Edges, nodes: NDArray) -> NDArray:
        """After the edges into these nodes changed. Returns those of them whose outgoing strengths changed too."""
        before = self.factors.sender[nodes]
        for factor, values in zip(self.factors, self._rule(*edges.weights_in(nodes)), strict=True):
            factor[nodes] = values
        return nodes[self.factors.sender[nodes] != before]
