"""The `stock` target: run a circuit of Lava's own Processes, and record every tick of every layer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from lava.magma.core.run_conditions import RunSteps
from numpy.typing import NDArray

from spikegraph_hardware import storage
from spikegraph_hardware.circuit import Circuit, layer_name
from spikegraph_hardware.lava import exchange
from spikegraph_hardware.lava.limits import PROBED
from spikegraph_hardware.lava.runtime import running
from spikegraph_hardware.lava.stock import StockNetwork, feed_for
from spikegraph_hardware.network import Inputs, StaticNetwork

NETWORK = StaticNetwork


class _LayerProbe:
    """Every spike counts towards some step, so that one at a wrong tick shows as a mismatch."""

    def __init__(self, stock: StockNetwork, circuit: Circuit, depth: int) -> None:
        self.first_tick, self.period = circuit.origins[depth] + 4, circuit.period
        self.extractors = [stock.probe(layer_name(depth, name)) for name in PROBED]
        steps, port = circuit.network.inputs.steps, self.extractors[0].in_port
        self.counts, self.totals = np.zeros((steps, *port.shape), np.int64), np.zeros((steps, 2), np.int64)

    def read(self, tick: int) -> None:
        step = min(max((tick - self.first_tick) // self.period, 0), len(self.counts) - 1)
        output, *populations = (extractor.receive().astype(np.int64) for extractor in self.extractors)
        self.counts[step] += output
        self.totals[step] += [spikes.sum() for spikes in populations]

    def save(self, path: Path) -> None:
        """And start afresh."""
        for counts, totals in zip(self.counts, self.totals, strict=True):
            exchange.append(path, np.flatnonzero(counts), counts[counts != 0], *totals)
        self.counts[:], self.totals[:] = 0, 0


def _by_tick(circuit: Circuit, inputs: Inputs) -> Iterator[NDArray]:
    """What the wired channels send. They include every one of `inputs` that fires."""
    channels = np.searchsorted(circuit.inputs.addresses(), inputs.addresses())
    for tick in range(circuit.cycle):
        sent, (step, phase) = np.zeros(circuit.populations["input"].size), divmod(tick, circuit.period)
        if phase == 0 and step < inputs.steps:
            counts = inputs.sent(step)
            sent[channels[counts != 0]] = counts[counts != 0]
        yield sent


@contextmanager
def started(network: StaticNetwork, folder: Path) -> Iterator[Callable[[], None]]:
    circuit = Circuit(network)
    feed = feed_for(circuit)
    stock = StockNetwork(circuit, feed)
    probes = [_LayerProbe(stock, circuit, depth) for depth in range(len(network.layers))]

    def run_input() -> None:
        feed.run(RunSteps(circuit.cycle, blocking=False))
        for tick, sent in enumerate(_by_tick(circuit, storage.read(folder / exchange.INPUT_FILE, Inputs)), start=1):
            feed.send(sent)
            for probe in probes:
                probe.read(tick)
            exchange.report_progress(tick / circuit.cycle)
        feed.wait()
        for depth, probe in enumerate(probes):
            probe.save(exchange.layer_file(folder, depth))

    with running(feed):
        yield run_input
