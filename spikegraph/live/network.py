"""The whole integer network on a changing graph. Nodes are known by their rows, and every change has been checked."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikegraph.live.edges import Edges
from spikegraph.live.layer import Changes, LiveLayer, Work
from spikegraph.live.norms import BACKBONES, Norm
from spikegraph.live.readout import LiveReadout
from spikegraph.live.records import NO_ROWS, union
from spikegraph_hardware.encoder import TOP_GRADE
from spikegraph_hardware.readouts import NodeReadout
from spikegraph_hardware.static import StaticProgram


@dataclass(frozen=True)
class Ripple:
    """How far one update spread, as rows of nodes."""

    start: NDArray  # with new features, or new edges into them
    rewired: NDArray  # the second kind
    reached: list[NDArray]  # for each layer, where an input current was corrected
    changed: list[NDArray]  # and where that changed a spike count
    logits: NDArray


class LiveNetwork:
    """It starts with no nodes. Edit the graph, then `propagate`."""

    def __init__(self, program: StaticProgram, readout: NodeReadout) -> None:
        program = program.with_fine_grades()  # a feature that was binary may not stay so
        self.encoder, self.edges, self.work = program.encoder, Edges(), Work()
        backbone, steps = BACKBONES[program.layers[0].backbone], self.encoder.steps
        binary = [1 if self.encoder.drawn else round(TOP_GRADE / self.encoder.grade)]
        binary += [int(layer.neurons.top_count == 1) for layer in program.layers]
        self.layers = [
            LiveLayer(layer, steps, size, self.edges, self.work)
            for layer, size in zip(program.layers, binary, strict=False)
        ]
        self.readout = LiveReadout(readout, program.hops, backbone, self.edges, self.work.synaptic)
        self._parts: list[LiveLayer | LiveReadout] = [*self.layers, self.readout]
        self._norm, self._rewired = Norm(backbone.layers), [NO_ROWS]

    def make_room(self, nodes: int, new_edges: int) -> None:
        self.edges.make_room(nodes, new_edges)
        self._norm.make_room(nodes)
        for part in self._parts:
            part.make_room(nodes)

    def remove(self, edges: NDArray, nodes: NDArray) -> NDArray:
        """The nodes' edges go with them. Returns the ends of all that went."""
        edges = union(edges, self.edges.into(nodes), self.edges.out_of(nodes))
        self._rewired.append(np.setdiff1d(self.edges.links.target[edges], nodes))
        for layer in self.layers:
            layer.retract(edges)
        self.edges.remove(edges)
        for part in self._parts if len(nodes) else ():
            part.forget(nodes)
        return self.edges.ends(edges)

    def add_edges(self, ends: NDArray, weights: NDArray) -> None:
        """Each pair once. A weight adds to what is there. NaN stands for none: 1 if the edge is new, and else 0."""
        sources, targets = ends
        found = self.edges.find(sources, targets)
        new, heavier = found == 0, (found != 0) & (weights > 0)
        self.edges.links.weight[found[heavier]] += weights[heavier]
        self.edges.add(sources[new], targets[new], np.where(np.isnan(weights), 1, weights)[new])
        self._rewired.append(targets[new | heavier])

    def propagate(self, new: NDArray, inputs: Iterable[Changes]) -> Ripple:
        """`new` are the nodes that were added, and `inputs` the changes of the input spikes."""
        rewired, self._rewired = union(new, *self._rewired), [NO_ROWS]
        renormalised = union(rewired, self.edges.with_receivers(self._norm.update(self.edges, rewired)))
        start = union(rewired, _handed(inputs, self.layers[0]))
        reached, changed = [], []
        for layer, above in zip(self.layers, self._parts[1:], strict=True):
            reached.append(layer.rewire(renormalised, self._norm.factors))
            changed.append(_handed(layer.settle(reached[-1]), above))
        return Ripple(start, rewired, reached, changed, self.readout.finish(new, rewired))

    def overflows(self) -> list[str]:
        """Each layer's registers that a value has not fitted, at any time."""
        return [
            f"layer {depth}'s {register.bits}-bit {register.name} register"
            for depth, layer in enumerate(self.layers, start=1)
            for register, value in layer.largest.items()
            if value >= 2 ** (register.bits - register.signed)
        ]


def _handed(changes: Iterable[Changes], receiver: LiveLayer | LiveReadout) -> NDArray:
    handed = [NO_ROWS]
    for nodes, amounts in changes:
        if len(nodes):
            receiver.receive(nodes, amounts)
            handed.append(nodes)
    return np.concatenate(handed)
