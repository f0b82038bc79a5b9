"""Run a bundle's examples in Lava, in as few circuits as it can hold, and compare the spikes with the reference."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware.batching import in_batches, share_edges
from spikegraph_hardware.bundle import Bundle
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.graph import ArrayGraph
from spikegraph_hardware.lava import exchange, limits
from spikegraph_hardware.lava.comparison import Comparison
from spikegraph_hardware.lava.supervisor import Lava, started_lava
from spikegraph_hardware.network import StaticNetwork
from spikegraph_hardware.program import WiredGraph
from spikegraph_hardware.stateful.network import StatefulNetwork
from spikegraph_hardware.stateful.program import StatefulProgram, WiredStateful
from spikegraph_hardware.static import WiredStatic

_NODES_AT_ONCE = 2**16

Counted = tuple[WiredGraph, NDArray]  # with its last layer's counts, [windows, nodes, width]


class Runner:
    """Attributes:
    target: What ran. A stateful network has one form, on Lava's own Processes, whatever was asked for.
    version: Lava's, once it has run.
    """

    def __init__(
        self, target: str, python: Path, timeout: float | None, on_progress: Callable[[float], None] = lambda done: None
    ) -> None:
        self.target, self.version, self.comparison = target, "", Comparison()
        self._python, self._timeout, self._on_progress = python, timeout, on_progress

    def run(self, bundle: Bundle, nodes: NDArray | None = None) -> Iterator[Counted]:
        """All its examples in their order, some at a time. `Bundle.simulated` checks their registers, not this.

        Given `nodes` of its one graph, Lava runs only their neighbourhoods. A calibrator or a head may read other
        nodes, so those get the reference's counts.
        """
        if nodes is not None:
            wired = bundle.wired_nodes()
            counts, parts = (
                wired.activity.counts,
                list(self._parts(wired.network, nodes, bundle.require_examples().ids)),
            )
            counts[0, nodes] = np.concatenate([self._static(part) for part in parts])
            yield wired, counts
        elif isinstance(bundle.program, StatefulProgram):
            self.target = "stock"
            for inputs in self._in_turn(bundle.program, bundle.prepared):
                yield from self._stateful(inputs)
        else:
            for batch in in_batches(bundle.require_examples().graphs, _NODES_AT_ONCE):
                yield from self._side_by_side(bundle, batch.start, batch.stop)

    def _too_large(self, network: StaticNetwork) -> bool:
        return self.target == "stock" and limits.excess(Circuit(network)) is not None

    def _parts(self, network: StaticNetwork, nodes: NDArray, ids: list[str]) -> Iterator[StaticNetwork]:
        """The neighbourhoods of these nodes, in order, halved until Lava can hold each part."""
        part, _ = network.around(nodes)
        if not self._too_large(part):
            yield part
            return
        if len(nodes) == 1:
            advice = "Use the graph target, or train narrower or fewer layers, as the lean preset has."
            limits.require_simulable(Circuit(part), f"The neighbourhood of node {ids[nodes[0]]!r}", advice)
        for half in np.split(nodes, [len(nodes) // 2]):
            yield from self._parts(network, half, ids)

    def _side_by_side(self, bundle: Bundle, start: int, stop: int) -> Iterator[Counted]:
        """These of its graphs, halved until Lava can hold each part."""
        wired = bundle.wired(slice(start, stop))
        assert isinstance(wired, WiredStatic)
        if not self._too_large(wired.network):
            yield wired, self._static(wired.network)[None]
            return
        if stop - start == 1:
            some = "name some nodes, " * (bundle.readout.row == "node")
            advice = f"Use the graph target, {some}or train the tiny preset."
            limits.require_simulable(wired.circuit(), "The whole graph", advice)
        yield from self._side_by_side(bundle, start, (start + stop) // 2)
        yield from self._side_by_side(bundle, (start + stop) // 2, stop)

    @contextmanager
    def _started(self, network: StaticNetwork | StatefulNetwork, target: str) -> Iterator[Lava]:
        with started_lava(network, target, self._python) as lava:
            yield lava
        self.version = lava.version

    def _static(self, network: StaticNetwork) -> NDArray:
        with self._started(network, self.target) as lava:
            return self.comparison.add(network, lava.run(network.inputs, self._timeout, self._on_progress))

    @staticmethod
    def _in_turn(program: StatefulProgram, graphs: Sequence[ArrayGraph]) -> Iterator[list[WiredStateful]]:
        """For each circuit, the inputs that follow each other through it. Other edges need another circuit."""
        if share_edges(graphs):
            first = program.wire(graphs[:1])
            yield [replace(first, spikes=each.x, lengths=np.array([each.x.shape[1]])) for each in graphs]
            return
        for batch in in_batches(graphs, _NODES_AT_ONCE // sum(len(layer.bias) for layer in program.layers)):
            yield [program.wire(graphs[batch])]

    def _stateful(self, inputs: Sequence[WiredStateful]) -> Iterator[Counted]:
        network = replace(inputs[0].network, steps=max(each.spikes.shape[1] for each in inputs))
        circuit = replace(inputs[0], network=network).circuit()
        limits.require_simulable(circuit, "The network", "Train narrower layers, as the tiny preset has.")
        with self._started(network, "stateful") as lava:
            folder = lava.feed(tuple(each.spikes for each in inputs), self._timeout, self._on_progress)
            layers = [
                exchange.read_periods(exchange.layer_file(folder, depth), len(inputs), (network.nodes, len(layer.bias)))
                for depth, layer in enumerate(network.layers)
            ]
            for wired, *seen in zip(inputs, *layers, strict=True):
                padded = np.pad(wired.spikes, ((0, 0), (0, circuit.steps - wired.spikes.shape[1]), (0, 0)))
                self.comparison.add_period(seen, replace(wired, spikes=padded).trace())
                running = np.arange(circuit.period)[:, None] < wired.lengths.repeat(wired.sizes)
                fired = seen[-1][:, 1] & running[..., None]
                counts = np.zeros((wired.timing.windows, *fired.shape[1:]), np.int64)
                for window, steps in wired.timing.spans(0, len(fired)):
                    counts[window] = fired[steps].sum(0)
                yield wired, counts
