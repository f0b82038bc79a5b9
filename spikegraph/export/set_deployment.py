"""Run whole graphs or recordings in Lava, and check their spikes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from numpy.typing import NDArray

from spikegraph import metrics, terminal
from spikegraph.export.outcome import Deployment
from spikegraph.export.sets import ExportedSet
from spikegraph_hardware import rules
from spikegraph_hardware.binning import Timing
from spikegraph_hardware.blueprint import Blueprint
from spikegraph_hardware.carried.circuit import CarriedCircuit
from spikegraph_hardware.carried.network import CarriedBlueprint, trace
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.graph import Graph
from spikegraph_hardware.lava import limits, recording
from spikegraph_hardware.lava.comparison import Comparison
from spikegraph_hardware.lava.environment import lava_python
from spikegraph_hardware.lava.supervisor import started_lava
from spikegraph_hardware.sets import in_batches, node_lengths, side_by_side

_NODES_AT_ONCE = 2**16


@dataclass
class _Runner:
    """Each method yields the last layer's spikes in each window, [windows, nodes, width], for the next graphs."""

    python: Path
    timeout: float | None
    update: Callable[[float], None]
    comparison: Comparison
    version: str = ""

    def static(self, blueprint: Blueprint, graphs: Sequence[Graph], target: str) -> Iterator[NDArray]:
        """Side by side in one circuit, or in as few as Lava can hold."""
        network = blueprint.wire(side_by_side(graphs)).network
        if target == "stock" and len(graphs) > 1 and limits.excess(Circuit(network)):
            for half in (graphs[: len(graphs) // 2], graphs[len(graphs) // 2 :]):
                yield from self.static(blueprint, half, target)
            return
        if target == "stock":
            limits.require_simulable(Circuit(network), "A graph", "Use --target graph, or train the tiny preset.")
        rules.check(network)
        with started_lava(network, target, self.python) as lava:
            counts = self.comparison.add(network, lava.run(network.inputs, self.timeout, self.update))
        self.version = lava.version
        yield counts[None] / network.top_count

    def carried(
        self, blueprint: CarriedBlueprint, timing: Timing, inputs: Sequence[Sequence[Graph]]
    ) -> Iterator[NDArray]:
        """The inputs follow each other through one running circuit. Each is some recordings side by side."""
        played = [side_by_side(each) for each in inputs]
        circuit = CarriedCircuit(network := blueprint.wire(played[0], max(each.x.shape[1] for each in played)))
        limits.require_simulable(circuit, "The network", "Train narrower layers, as the tiny preset has.")
        with started_lava(network, "carried", self.python) as lava:
            folder = lava.feed(tuple(each.x for each in played), self.timeout, self.update)
            shapes = enumerate((network.nodes, len(layer.bias)) for layer in network.layers)
            layers = [
                recording.read_periods(recording.layer_file(folder, depth), len(played), shape)
                for depth, shape in shapes
            ]
            for members, whole, *seen in zip(inputs, played, *layers, strict=True):
                padded = np.pad(whole.x, ((0, 0), (0, circuit.steps - whole.x.shape[1]), (0, 0)))
                self.comparison.add_carried(seen, trace(network, padded))
                lengths = node_lengths(members)
                fired = seen[-1][:, 1] & (np.arange(circuit.period)[:, None, None] < lengths[:, None])
                counts = np.zeros((timing.windows, *fired.shape[1:]))
                for window, steps in timing.spans(0, len(fired)):
                    counts[window] = fired[steps].sum(0)
                yield counts
        self.version = lava.version


def _counts(exported: ExportedSet, runner: _Runner, target: str) -> Iterator[NDArray]:
    blueprint, graphs, timing = exported.bundle.blueprint, exported.prepared, exported.bundle.readout.layout.timing
    if isinstance(blueprint, Blueprint):
        for batch in in_batches(graphs, _NODES_AT_ONCE):
            yield from runner.static(blueprint, graphs[batch], target)
    elif exported.graphs.share_a_graph:
        yield from runner.carried(blueprint, timing, [[each] for each in graphs])
    else:
        for batch in in_batches(graphs, _NODES_AT_ONCE // sum(len(layer.bias) for layer in blueprint.layers)):
            yield from runner.carried(blueprint, timing, [graphs[batch]])


def deploy_set(exported: ExportedSet, target: str, timeout: float | None, progress: bool) -> Deployment:
    """A carried network has one form, on Lava's own Processes, whatever the target."""
    bundle, graphs, prepared = exported.bundle, exported.graphs, exported.prepared
    carried, python, started = (
        isinstance(bundle.blueprint, CarriedBlueprint),
        lava_python(terminal.notice),
        perf_counter(),
    )
    with terminal.progress("Running in Lava", progress) as update:
        runner = _Runner(python, timeout, update, Comparison(len(bundle.blueprint.layers)))
        counts = np.concatenate(list(_counts(exported, runner, target)), axis=1)
    seconds, logits = perf_counter() - started, np.stack(bundle.logits_of(prepared, counts))
    probabilities = torch.from_numpy(exported.probabilities(logits))
    classes, in_float = probabilities.argmax(1).numpy(), exported.float_classes
    own = np.split(counts.sum(0), np.cumsum([each.nodes for each in prepared])[:-1])
    rates = [each.mean(0) / (graph.x.shape[1] if carried else 1) for each, graph in zip(own, prepared, strict=True)]
    labelled = graphs.labels >= 0
    return Deployment(
        target="stock" if carried else target,
        lava_version=runner.version,
        seconds=seconds,
        on_host=["binning and scaling" if carried else "encoder", "readout"],
        spikes_compared=runner.comparison.compared,
        spikes_mismatched=runner.comparison.mismatched,
        layers=[vars(layer) for layer in runner.comparison.layers],
        nodes=counts.shape[1],
        graphs=len(graphs),
        chip=exported.chip_fit(),
        quantisation=exported.quantisation(),
        notices=exported.simulated[1],
        rates=torch.from_numpy(np.stack(rates)).float(),
        output=None,
        same_class_as_float=None if in_float is None else int((classes == in_float).sum()),
        changed_by_calibrator=int((classes != logits[:, -1].argmax(1)).sum()),
        accuracy_float=exported.accuracy(in_float),
        accuracy_lava=exported.accuracy(classes),
        calibrator=bundle.calibrator["method"],
        calibrated=metrics.summary(probabilities[labelled], graphs.labels[labelled]) if labelled.any() else None,
        probabilities=probabilities,
        _remarks=graphs.remarks(),
        _names=(graphs.ids, bundle.class_names),
    )
