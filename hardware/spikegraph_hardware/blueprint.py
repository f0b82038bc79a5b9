"""The integer network apart from any graph, and how it is wired for one. Its scales were fixed at export."""

from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from spikegraph_hardware import reference
from spikegraph_hardware.aggregations import BACKBONES
from spikegraph_hardware.encoder import Encoder
from spikegraph_hardware.errors import BundleError
from spikegraph_hardware.graph import Graph
from spikegraph_hardware.network import Inputs, Layer, LayerParameters, Network

TOP_EDGE = 255  # eight bits without a sign
LARGEST_MESSAGE_SHIFT = 7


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
    edges: int = 0
    edges_zeroed: int = 0


@dataclass(frozen=True)
class LayerBlueprint(LayerParameters):
    backbone: str
    weighted: bool  # whether it reads edge weights
    attention: NDArray | None  # GAT's, [2, heads, group], for integer messages
    edge_scale: float  # an integer edge times its row's gain stands for the real edge times this
    least_gain: int  # a smaller gain would need a total that its register cannot hold
    loss: Loss

    def adjacency(self, graph: Graph) -> csr_matrix:
        weights = graph.edge_weight if self.weighted else np.ones_like(graph.edge_weight)
        return BACKBONES[self.backbone].adjacency(graph.edge_index, weights, graph.nodes)

    def _scores(self, below: Network) -> NDArray | None:
        if self.attention is None:
            return None
        summed = reference.output_counts(below) if below.layers else below.inputs.summed()
        messages = reference.products(summed, self.weight) / (below.inputs.steps << self.message_shift)
        return np.einsum("nhc,rhc->nrh", messages.reshape(len(messages), -1, self.group), self.attention)

    def wire(self, graph: Graph, below: Network) -> tuple[Layer, Loss]:
        edges = BACKBONES[self.backbone].paths(self.adjacency(graph), self._scores(below)) * self.edge_scale
        edges.sum_duplicates()
        edges.eliminate_zeros()
        gain, count = np.ceil((edges.max(axis=1).toarray().ravel() / TOP_EDGE).round(6)), edges.nnz
        if gain.max() > TOP_EDGE:
            raise BundleError(
                f"Layer {len(below.layers) + 1}: an edge of strength {edges.max() / self.edge_scale:.3g} does not fit "
                f"the chip's 8-bit gain, which holds {TOP_EDGE**2 / self.edge_scale:.3g} at this bundle's scale. "
                "Lower the largest edge weights, or export with such a graph."
            )
        gain = gain.clip(self.least_gain)
        edges.data = (edges.data / gain.repeat(np.diff(edges.indptr))).round()
        edges.eliminate_zeros()
        parameters = {each.name: getattr(self, each.name) for each in fields(LayerParameters)}
        layer = Layer(**parameters, adjacency=edges.astype(np.uint8), gain=gain.astype(np.uint8))
        return layer, replace(self.loss, edges=count, edges_zeroed=count - edges.nnz)


@dataclass(frozen=True)
class Wiring:
    """A blueprint on one graph, with that graph's input spikes."""

    network: Network
    readout: Readout
    losses: tuple[Loss, ...]


@dataclass(frozen=True)
class Blueprint:
    encoder: Encoder
    layers: tuple[LayerBlueprint, ...]
    readout: Readout  # with no hops yet
    hops: int

    @property
    def features(self) -> int:
        return len(self.encoder.low)

    def with_fine_grades(self) -> "Blueprint":
        """One exported on binary features takes binary spikes. This one takes values in between too.

        The added bits are shifted out of the messages, so a binary input gives the same spikes as before.
        """
        first = self.layers[0]
        bits = min(LARGEST_MESSAGE_SHIFT - first.message_shift, int(self.encoder.grade).bit_length() - 1)
        layers = replace(first, message_shift=first.message_shift + bits), *self.layers[1:]
        return replace(self, encoder=replace(self.encoder, grade=self.encoder.grade / 2**bits), layers=layers)

    def wire(self, graph: Graph) -> Wiring:
        fine = self.with_fine_grades()
        inputs, added = fine.encoder(graph.x, graph.ids), fine.layers[0].message_shift - self.layers[0].message_shift
        if (inputs.channels.data % 2**added).any():
            return fine._wire(graph, inputs)
        inputs.channels.data >>= added
        return self._wire(graph, inputs)

    def _wire(self, graph: Graph, inputs: Inputs) -> Wiring:
        network, losses = Network(inputs, ()), []
        for blueprint in self.layers:
            layer, loss = blueprint.wire(graph, network)
            network = Network(inputs, (*network.layers, layer))
            losses.append(loss)
        last = self.layers[-1]
        hops = (BACKBONES[last.backbone].smoothing(last.adjacency(graph)),) * self.hops if self.hops else ()
        return Wiring(network, replace(self.readout, hops=hops), tuple(losses))
