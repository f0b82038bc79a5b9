"""The bundle of a model that classifies whole graphs or recordings."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegraph_hardware import rules
from spikegraph_hardware.binning import Layout
from spikegraph_hardware.blueprint import Blueprint
from spikegraph_hardware.bundle import Classification
from spikegraph_hardware.calibration.fitted import calibrated
from spikegraph_hardware.carried.activity import CarriedActivity
from spikegraph_hardware.carried.network import CarriedBlueprint, trace
from spikegraph_hardware.columns import model_features
from spikegraph_hardware.errors import BundleError, RegisterWarning
from spikegraph_hardware.graph import Graph

_BATCH_NODES = 2**11


@dataclass(frozen=True)
class Packed:
    """Many graphs in a few arrays."""

    x: NDArray  # flat
    shapes: NDArray  # [graphs, 2 or 3]
    edge_index: NDArray
    edges: NDArray  # [graphs]: how many each has
    edge_weight: NDArray  # empty where all are 1

    @classmethod
    def of(cls, graphs: Sequence[Graph]) -> "Packed":
        weights = np.concatenate([each.edge_weight for each in graphs]).astype(np.float32)
        return cls(
            np.concatenate([each.x.ravel() for each in graphs]),
            np.array([each.x.shape for each in graphs]),
            np.concatenate([each.edge_index for each in graphs], axis=1).astype(np.int32),
            np.array([each.edge_index.shape[1] for each in graphs]),
            weights if (weights != 1).any() else weights[:0],
        )

    def graphs(self) -> list[Graph]:
        weights = self.edge_weight if len(self.edge_weight) else np.ones(self.edge_index.shape[1])
        cells, edges = self.shapes.prod(1).cumsum()[:-1], self.edges.cumsum()[:-1]
        parts = np.split(self.x, cells), np.split(self.edge_index.astype(np.int64), edges, 1), np.split(weights, edges)
        return [
            Graph(x.reshape(shape), ends, strengths.astype(np.float64), np.arange(shape[0]))
            for x, ends, strengths, shape in zip(*parts, self.shapes, strict=True)
        ]


def side_by_side(graphs: Sequence[Graph]) -> Graph:
    """As one graph. Where x has steps second, short recordings are padded with zeros."""
    longest, starts = max(each.x.shape[1] for each in graphs), [0, *accumulate(each.nodes for each in graphs)]
    x = np.zeros((starts[-1], longest, *graphs[0].x.shape[2:]), graphs[0].x.dtype)
    for start, each in zip(starts, graphs, strict=False):
        x[start : start + each.nodes, : each.x.shape[1]] = each.x
    edges = np.concatenate([each.edge_index + start for start, each in zip(starts, graphs, strict=False)], axis=1)
    return Graph(
        x, edges, *(np.concatenate([getattr(each, name) for each in graphs]) for name in ("edge_weight", "ids"))
    )


def node_lengths(recordings: Sequence[Graph]) -> NDArray:
    """For each node of prepared recordings side by side, the steps of its own recording."""
    return np.repeat([each.x.shape[1] for each in recordings], [each.nodes for each in recordings])


def in_batches(graphs: Sequence[Any], nodes: int = _BATCH_NODES) -> Iterator[slice]:
    """Runs of graphs with about so many nodes."""
    start, held = 0, 0
    for stop, graph in enumerate(graphs, start=1):
        held += graph.nodes
        if held >= nodes or stop == len(graphs):
            yield slice(start, stop)
            start, held = stop, 0


@dataclass(frozen=True)
class GraphReadout:
    """The classifier, which runs on the host in floats. It is `spikegraph.nn.heads.GraphHead`, folded."""

    layout: Layout
    weight: NDArray  # [windows, features, classes]
    centre: NDArray  # [windows, features]
    bias: NDArray

    def logits(self, counts: NDArray, steps: int) -> NDArray:
        """[windows, classes], from one graph's spikes in each window, [windows, nodes, width]."""
        layout, sums = self.layout, counts.sum(1)
        pooled = np.concatenate([sums / layout.typical_nodes, sums / counts.shape[1]], axis=1)
        pooled, spans = (
            counts.reshape(len(counts), -1) if layout.nodes else pooled,
            layout.timing.steps_in_windows(np.array([steps])).T,
        )
        features = (pooled - self.centre * spans) / spans.clip(layout.timing.window)
        return (features[:, None] @ self.weight)[:, 0].cumsum(0) + self.bias


@dataclass(frozen=True)
class Examples:
    """Some graphs with their ids, and their labels as positions in `class_names`, or -1."""

    packed: Packed
    ids: list[str]
    labels: NDArray


@dataclass(frozen=True)
class SetBundle:
    """What `read_bundle` returns for a model of whole graphs or recordings."""

    class_names: list[str]
    feature_names: list[str]
    calibrator: dict[str, Any]  # as `Fitted` reads it
    schema: dict[str, Any]  # how the user's files were read
    held_out: list[float]  # the probabilities of held-out graphs' labels, for prediction sets
    temperatures: list[float]  # of the logits at the end of each window
    blueprint: Blueprint | CarriedBlueprint
    readout: GraphReadout
    examples: Examples | None
    held_out_labels: list[int] | None = None

    def prepared(self, graph: Graph) -> Graph:
        """For a recording, x becomes the input spikes, [nodes, the network's steps, features]."""
        timed = isinstance(self.blueprint, CarriedBlueprint)
        if wanted := self.readout.layout.misfit(graph.x.shape, len(self.feature_names), timed):
            raise BundleError(f"x has shape {list(graph.x.shape)}, and the model was trained on {wanted}.")
        return (
            replace(graph, x=self.blueprint.binning(graph.x)) if isinstance(self.blueprint, CarriedBlueprint) else graph
        )

    def _counts(self, graphs: Sequence[Graph]) -> tuple[NDArray, list[str]]:
        whole, timing = side_by_side(graphs), self.readout.layout.timing
        if isinstance(self.blueprint, Blueprint):
            activity = rules.check(self.blueprint.wire(whole).network)
            return activity.layers[-1].rates()[None], activity.overflows()
        network = self.blueprint.wire(whole, whole.x.shape[1])
        lengths = node_lengths(graphs)[:, None]
        carried, counts = (
            CarriedActivity(network),
            np.zeros((timing.windows, whole.nodes, len(network.layers[-1].bias))),
        )
        for step, layers in enumerate(trace(network, whole.x)):
            carried.add(layers)
            counts[timing.window_of(step)] += layers[-1].prediction & (step < lengths)
        return counts, carried.overflows()

    def logits_of(self, prepared: Sequence[Graph], counts: NDArray) -> list[NDArray]:
        """Each one's [windows, classes], from the counts of all their nodes."""
        own = np.split(counts, np.cumsum([each.nodes for each in prepared])[:-1], axis=1)
        steps = [each.x.shape[1] if each.x.ndim == 3 else 1 for each in prepared]
        return list(map(self.readout.logits, own, steps))

    def simulate(self, prepared: Sequence[Graph]) -> tuple[NDArray, list[str]]:
        """The integer reference's logits, [graphs, windows, classes], and any overflows."""
        logits, overflows = [], list[str]()
        for batch in in_batches(prepared):
            counts, too_wide = self._counts(prepared[batch])
            logits += self.logits_of(prepared[batch], counts)
            overflows = overflows or too_wide
        return np.stack(logits), overflows

    def classify(self, x: ArrayLike, edge_index: ArrayLike, edge_weight: ArrayLike | None = None) -> Classification:
        """Classify one graph with the integer reference, and calibrate as `sg.predict` does.

        Args:
            x: [nodes, features] as for `Bundle.classify`, or for a recording [nodes, features, steps].
            edge_index, edge_weight: As for `Bundle.classify`.
        """
        x = np.asarray(model_features(x, self.feature_names, self.schema.get("columns", [])))
        if x.ndim not in (2, 3) or 0 in x.shape:
            raise BundleError(f"x must be [nodes, features] or [nodes, features, steps], not {list(x.shape)}.")
        graph = Graph.checked(x[0].size, x.reshape(len(x), -1), edge_index, edge_weight)
        logits, overflows = self.simulate([self.prepared(replace(graph, x=x))])
        for overflow in overflows:
            warnings.warn(overflow, RegisterWarning, stacklevel=2)
        probabilities = calibrated(self.calibrator, logits[:, -1])
        return Classification(probabilities.argmax(1), probabilities, logits[:, -1])
