"""Put a model of whole graphs or recordings into a bundle, and see what that needs of a chip and lost to rounding."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegraph.calibration.base import Calibrator, to_json
from spikegraph.data.sets.graphs import Graphs, as_arrays
from spikegraph.export.assessment import placed, total_loss
from spikegraph.export.carried import quantise_carried
from spikegraph.export.chains import SightChain, array
from spikegraph.export.quantise import quantise
from spikegraph.nn.sight import Sight
from spikegraph.profiling.costs import COST_MODELS, HEADLINE
from spikegraph.profiling.set_events import set_events
from spikegraph_hardware import reference, rules
from spikegraph_hardware.blueprint import Blueprint
from spikegraph_hardware.calibration.fitted import calibrated
from spikegraph_hardware.carried.activity import CarriedActivity
from spikegraph_hardware.carried.circuit import CarriedCircuit
from spikegraph_hardware.carried.network import trace
from spikegraph_hardware.carried.placement import CarriedPlacement
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.graph import Graph
from spikegraph_hardware.placement import Cores, Placement
from spikegraph_hardware.sets import GraphReadout, SetBundle, side_by_side

_SCALING_NODES = 2**15  # of the graphs that set an export's scales
_COMPARED_GRAPHS = 16  # whose float spikes are held against the integer ones


@torch.no_grad()
def bundle_of(model: Sight, graphs: Graphs, calibrator: Calibrator, temperatures: Tensor, seed: int) -> SetBundle:
    """At scales that suit `graphs`, the run's own. It holds no examples yet."""
    chain, head = SightChain(model, seed), model.readout
    sample = [
        as_arrays(each) for each in graphs.members[:: 1 + sum(each.nodes for each in graphs.members) // _SCALING_NODES]
    ]
    blueprint: Any
    if model.stateful:
        shapes = sample[:1] if graphs.share_a_graph else sample
        blueprint = quantise_carried(model, side_by_side([replace(each, x=each.x[:, :, 0]) for each in shapes]))
    else:
        chain.classifier = None
        blueprint = quantise(chain, side_by_side(sample))
    readout = GraphReadout(head.layout, *(array(each).copy() for each in (head.folded(), head.centre, head.bias)))
    names = graphs.class_names, graphs.feature_names
    return SetBundle(*names, to_json(calibrator), graphs.schema, [], temperatures.tolist(), blueprint, readout, None)


@dataclass(frozen=True)
class ExportedSet:
    """A bundle and some graphs to run it on, with the float model where that is at hand."""

    bundle: SetBundle
    graphs: Graphs
    model: Sight | None = None
    seed: int = 0

    @cached_property
    def prepared(self) -> list[Graph]:
        return [self.bundle.prepared(as_arrays(each)) for each in self.graphs.members]

    @cached_property
    def simulated(self) -> tuple[NDArray, list[str]]:
        """The integer reference's logits, [graphs, windows, classes], and any overflows."""
        return self.bundle.simulate(self.prepared)

    @cached_property
    def float_classes(self) -> NDArray | None:
        if self.model is None:
            return None
        return self.probabilities(array(self.model.outputs(self.graphs.members, self.seed))).argmax(1)

    def probabilities(self, logits: NDArray) -> NDArray:
        """At each graph's end, from logits [graphs, windows, classes]."""
        return calibrated(self.bundle.calibrator, logits[:, -1])

    def accuracy(self, classes: NDArray | None) -> float | None:
        labels = self.graphs.labels.numpy()
        return None if classes is None or (labels < 0).all() else float((classes == labels)[labels >= 0].mean())

    def placement(self) -> tuple[Cores, Any]:
        """Of the largest graph, and what the network did on it."""
        largest, blueprint = max(self.prepared, key=lambda graph: graph.x.size), self.bundle.blueprint
        if isinstance(blueprint, Blueprint):
            network = blueprint.wire(largest).network
            return Placement(Circuit(network)), rules.check(network)
        activity = CarriedActivity(carried := blueprint.wire(largest, largest.x.shape[1]))
        for steps in trace(carried, largest.x):
            activity.add(steps)
        return CarriedPlacement(CarriedCircuit(carried)), activity

    def chip_fit(self) -> dict[str, Any]:
        """The energy is the mean over the graphs."""
        stages = set_events(self.bundle, self.prepared).events.stages.values()
        return placed(*self.placement(), sum(map(COST_MODELS[HEADLINE].joules, stages)) / len(self.prepared))

    @torch.no_grad()
    def _spikes_differing(self, model: Sight, whole: Graph) -> list[float]:
        batch = model.batch([model.prepared(each) for each in self.graphs.members[:_COMPARED_GRAPHS]])
        if isinstance(self.bundle.blueprint, Blueprint):
            simulated = model.simulate(batch, self.seed)
            floats = (
                step for chunk in simulated.engine.chunks(simulated.stack) for step in zip(*chunk.levels, strict=True)
            )
            integers = (
                [each.levels for each in step] for step in reference.simulate(self.bundle.blueprint.wire(whole).network)
            )
        else:
            assert model.stateful
            chunks = list(model.carry(batch).chunks())
            running = np.concatenate([array(chunk.running) for chunk in chunks])
            floats = (
                step for chunk in chunks for step in zip(*(each.prediction for each in chunk.trains), strict=True)
            )
            steps_run = zip(trace(self.bundle.blueprint.wire(whole, len(running)), whole.x), running, strict=True)
            integers = ([each.prediction & on for each in step] for step, on in steps_run)
        differing = [
            [(array(one) != other).mean() for one, other in zip(*pair, strict=True)]
            for pair in zip(floats, integers, strict=True)
        ]
        return np.mean(differing, 0).tolist()

    def quantisation(self) -> dict[str, Any]:
        whole, blueprint = side_by_side(self.prepared[:_COMPARED_GRAPHS]), self.bundle.blueprint
        losses = (
            blueprint.wire(whole).losses
            if isinstance(blueprint, Blueprint)
            else [each.loss for each in blueprint.layers]
        )
        return total_loss(losses) | {
            "spikes_differing": self.model and self._spikes_differing(self.model, whole),
            "accuracy_before": self.accuracy(self.float_classes),
            "accuracy_after": self.accuracy(self.probabilities(self.simulated[0]).argmax(1)),
        }
