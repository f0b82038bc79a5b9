"""Calibrated probabilities, worked out again only as far as the calibrator looks."""

import numpy as np
from numpy.typing import NDArray

from spikegraph.live.edges import Edges
from spikegraph.live.records import NO_ROWS, union, with_rows
from spikegraph_hardware.calibration.fitted import Fitted
from spikegraph_hardware.calibration.readout import Readout

_ROUNDING = 1e-9  # the order of a sum can move a probability, by less than this


class LiveProbabilities:
    def __init__(self, calibrator: Fitted, classes: int, edges: Edges) -> None:
        """The calibrator is one that `Fitted.localised` gave."""
        self.calibrator, self._edges, self.values = calibrator, edges, np.zeros((0, classes))
        self._places = NO_ROWS  # of the nodes, within the part that is being calibrated

    def make_room(self, nodes: int) -> None:
        self.values, self._places = with_rows(self.values, nodes), with_rows(self._places, nodes)

    def forget(self, nodes: NDArray) -> None:
        self.values[nodes] = 0

    def update(self, logits: NDArray, changed: NDArray, rewired: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """`changed` have new logits, and `rewired` new edges into them.

        Returns the nodes looked at, those whose probabilities moved, and the class that each of these had, or -1.
        """
        edges, reach, nodes = self._edges, self.calibrator.reach, changed
        for _ in range(reach):
            nodes = union(edges.with_receivers(nodes), rewired)
        if not len(nodes):
            return nodes, nodes, nodes
        part, ends = nodes, np.zeros((2, 0), np.int64)
        if reach:
            for _ in range(reach - 1):
                part = edges.with_senders(part)
            ends = edges.ends(edges.into(part))
            part = union(part, ends[0])
        self._places[part] = np.arange(len(part))
        readout = Readout.of(logits.take(part, axis=0), self._places[ends])
        values, before = self.calibrator.probabilities(readout, self._places[nodes]), self.values[nodes]
        moved = np.abs(values - before).max(1) > _ROUNDING
        self.values[nodes[moved]] = values[moved]
        return nodes, nodes[moved], np.where(before.any(1), before.argmax(1), -1)[moved]
