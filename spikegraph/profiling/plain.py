"""The operations of plain networks on a graph, counted by the same rules as SIGHT's."""

import numpy as np

from spikegraph.data.records import Graph
from spikegraph.nn.encoder import nonzero_entries
from spikegraph.profiling.events import Operations, binary_columns

LINEAR_HOPS = 2
# As a person reads them. Each is a key of the profile, with "_joules" after it.
BASELINES = {
    "linear": "Linear, on propagated features",
    "narrow_gcn": "GCN, 16 wide",
    "sparse_gcn": "GCN, 64 wide",
    "dense_gcn": "GCN, 64 wide, dense",
}
HEADLESS_BASELINES = {key: name + ", no classifier" * (key != "linear") for key, name in BASELINES.items()}


class PlainCounter:
    """A feature that is zero costs nothing, and a binary one an add. A row's scaling folds into the edges."""

    def __init__(self, graph: Graph, classes: int) -> None:
        (self.nodes, self.features), self.classes = graph.x.shape, classes
        self.edges = int((graph.edge_index[0] != graph.edge_index[1]).sum()) + self.nodes
        _, columns, values = (each.cpu().numpy() for each in nonzero_entries(graph.x))
        self.by_feature = np.bincount(columns, minlength=self.features)
        self.binary = binary_columns(columns, values, self.features)

    def _first_layer(self, width: int, hops: int) -> Operations:
        operations = Operations(adds=self.nodes * width, multiply_adds=hops * self.edges * width)  # the adds are biases
        operations.add_synaptic(self.by_feature * width, self.binary)
        return operations

    def linear(self, hops: int = LINEAR_HOPS) -> Operations:
        """SGC (Wu et al. 2019), with the hops after the weights, at the classes' width."""
        return self._first_layer(self.classes, hops)

    def gcn(self, width: int, active: int | None = None) -> Operations:
        """Two layers. `active` is how many hidden units are not zero; left out, all."""
        operations = self._first_layer(width, 1)
        operations.multiply_adds += ((self.nodes * width if active is None else active) + self.edges) * self.classes
        return operations

    def dense_gcn(self, width: int) -> Operations:
        first = (self.nodes * self.features + self.edges) * width
        return Operations(multiply_adds=first + (self.nodes * width + self.edges) * self.classes)

    def baselines(self) -> dict[str, Operations]:
        return dict(zip(BASELINES, (self.linear(), self.gcn(16), self.gcn(64), self.dense_gcn(64)), strict=True))


def headless_baselines(graph: Graph, classes: int) -> dict[str, Operations]:
    """For layers whose head is not counted: each GCN's hidden layer alone, and the linear model, which has no other.

    With no classes, the linear model has one output.
    """
    return PlainCounter(graph, 0).baselines() | {"linear": PlainCounter(graph, max(classes, 1)).linear()}
