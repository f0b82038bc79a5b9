"""The bundle: an integer network, what the host needs to read its output, and perhaps a graph with its input."""

import json
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegraph_hardware import rules
from spikegraph_hardware.blueprint import Blueprint, Wiring
from spikegraph_hardware.calibration.fitted import calibrated
from spikegraph_hardware.columns import model_features
from spikegraph_hardware.errors import BundleError, RegisterWarning
from spikegraph_hardware.graph import Graph


@dataclass(frozen=True)
class Recording(Wiring):
    """The network wired for one graph, and what is known of that graph."""

    node_ids: list[str]
    draw_ids: NDArray  # [nodes]: what keys their draws
    edge_index: NDArray  # [2, edges], for the calibrator
    labels: NDArray  # [nodes]; -1 where unknown
    test_nodes: NDArray
    # Where the float model was at hand:
    float_classes: NDArray | None = None  # [nodes], after calibration
    spikes_differing: list[float] | None = None  # for each layer, the fraction of its outputs
    # In a file, for a graph that will change:
    x: Any = None  # an array or a CSR matrix
    edge_weight: NDArray | None = None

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


class Classification(NamedTuple):
    """A row for each node."""

    classes: NDArray  # the most probable, as positions in the bundle's `class_names`
    probabilities: NDArray
    logits: NDArray


@dataclass(frozen=True)
class Bundle:
    """What `read_bundle` returns.

    Attributes:
        class_names: Empty for a user's own layers, whose head is not in the bundle.
        feature_names: What each column of `x` must hold. Empty in format 1.
    """

    class_names: list[str]
    feature_names: list[str]
    calibrator: dict[str, Any] | None  # as `Fitted` reads it
    schema: str | None  # JSON of how the user's files were read
    held_out: list[float]  # the probabilities of held-out nodes' labels, for prediction sets
    blueprint: Blueprint | None  # format 1 has none
    recording: Recording | None
    held_out_labels: list[int] | None = None

    def __getattr__(self, name: str) -> Any:
        """The recording's parts, such as `network` and `node_ids`, are the bundle's own too."""
        if name not in (*Recording.__dataclass_fields__, "positions"):
            raise AttributeError(f"A bundle has no {name!r}.")
        return getattr(self.require_recording(), name)

    def require_recording(self) -> Recording:
        if self.recording is None:
            raise BundleError("This bundle was exported without a graph. Give it one.")
        return self.recording

    def require_blueprint(self) -> Blueprint:
        if self.blueprint is None:
            raise BundleError("A bundle of format 1 has no encoder, so it takes no new input. Export its run again.")
        return self.blueprint

    def require_calibrator(self) -> dict[str, Any]:
        if self.calibrator is None:
            raise BundleError("This bundle holds a user's own layers and no classifier. It gives their `rates` alone.")
        return self.calibrator

    def probabilities(self, counts: NDArray) -> NDArray:
        """The calibrated ones of the bundle's own graph, from its last layer's spike counts."""
        recording = self.require_recording()
        return calibrated(self.require_calibrator(), recording.readout.logits(counts), recording.edge_index)

    def features(self, x: Any) -> Any:
        """What the network takes for an `x` such as `classify` is given."""
        return model_features(x, self.feature_names, json.loads(self.schema)["columns"] if self.schema else [])

    def _run(self, x: Any, *arrays: Any) -> tuple[Graph, Wiring, NDArray]:
        blueprint = self.require_blueprint()
        graph = Graph.checked(blueprint.features, self.features(x), *arrays)
        if self.schema and json.loads(self.schema).get("both_ways"):
            graph = graph.both_ways()
        wiring = blueprint.wire(graph)
        activity = rules.check(wiring.network)
        for overflow in activity.overflows():
            warnings.warn(overflow, RegisterWarning, stacklevel=3)
        return graph, wiring, activity.counts

    def rates(
        self,
        x: Any,
        edge_index: ArrayLike,
        edge_weight: ArrayLike | None = None,
        node_ids: Sequence[str | int] | None = None,
    ) -> NDArray:
        """The last layer's spike rates, [nodes, width], from the integer reference. Arguments as for `classify`."""
        _, wiring, counts = self._run(x, edge_index, edge_weight, node_ids)
        return counts / wiring.network.top_count

    def classify(
        self,
        x: Any,
        edge_index: ArrayLike,
        edge_weight: ArrayLike | None = None,
        node_ids: Sequence[str | int] | None = None,
    ) -> Classification:
        """Classify a new graph with the integer reference, and calibrate as `sg.predict` does.

        Args:
            x: [nodes, features] in the order of `feature_names`. An array or a SciPy sparse matrix has the numbers as
                the training file wrote them, with NaN for a gap. A torch tensor is the `data.x` of a loaded graph.
            edge_index: [2, edges] of rows. Messages go from the first to the second, so list an edge both ways.
            edge_weight: [edges], not negative.
            node_ids: They key random input spikes, if the encoder draws any. Left out, the rows do.
        """
        calibrator = self.require_calibrator()
        graph, wiring, counts = self._run(x, edge_index, edge_weight, node_ids)
        logits = wiring.readout.logits(counts)
        probabilities = calibrated(calibrator, logits, graph.edge_index)
        return Classification(probabilities.argmax(1), probabilities, logits)
