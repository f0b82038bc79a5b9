"""The `stock` target: run a circuit of Lava's own Processes, and record every tick of every layer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.proc.io.extractor import Extractor
from lava.proc.io.injector import Injector
from numpy.typing import NDArray

from spikegraph_hardware import storage
from spikegraph_hardware.circuit import Circuit, layer_name
from spikegraph_hardware.lava import recording
from spikegraph_hardware.lava.limits import CHANNEL_MESSAGES, PROBED
from spikegraph_hardware.lava.runtime import running
from spikegraph_hardware.lava.stock import StockNetwork
from spikegraph_hardware.network import Inputs, Network


class _LayerProbe:
    """Every spike counts towards some step, so that one at a wrong tick shows as a mismatch."""

    def __init__(self, stock: StockNetwork, circuit: Circuit, depth: int) -> None:
        self.first_tick, self.period = circuit.origins[depth] + 4, circuit.period
        self.extractors = []
        for name in PROBED:
            port = stock.populations[layer_name(depth, name)].s_out
            self.extractors.append(Extractor(shape=port.shape, buffer_size=CHANNEL_MESSAGES))
            port.connect(self.extractors[-1].in_port)
        steps = circuit.network.inputs.steps
        self.levels, self.counts = np.zeros((steps, *port.shape), np.int64), np.zeros((steps, 2), np.int64)

    def read(self, tick: int) -> None:
        step = min(max((tick - self.first_tick) // self.period, 0), len(self.levels) - 1)
        output, *populations = (extractor.receive().astype(np.int64) for extractor in self.extractors)
        self.levels[step] += output
        self.counts[step] += [spikes.sum() for spikes in populations]

    def save(self, path: Path) -> None:
        """And start afresh."""
        for levels, counts in zip(self.levels, self.counts, strict=True):
            recording.append(path, np.flatnonzero(levels), levels[levels != 0], *counts)
        self.levels[:], self.counts[:] = 0, 0


def _by_tick(circuit: Circuit, inputs: Inputs) -> Iterator[NDArray]:
    """What the wired channels send. They include every one of `inputs` that fires."""
    channels = np.searchsorted(circuit.inputs.addresses(), inputs.addresses())
    for tick in range(circuit.cycle):
        sent, (step, phase) = np.zeros(circuit.populations["input"].size), divmod(tick, circuit.period)
        if phase == 0 and step < inputs.steps:
            levels = inputs.levels(step)
            sent[channels[levels != 0]] = levels[levels != 0]
        yield sent


@contextmanager
def started(network: Network, folder: Path) -> Iterator[Callable[[], None]]:
    circuit = Circuit(network)
    feed = Injector(shape=(circuit.populations["input"].size,), buffer_size=CHANNEL_MESSAGES)
    stock = StockNetwork(circuit, feed)
    probes = [_LayerProbe(stock, circuit, depth) for depth in range(len(network.layers))]

    def run_input() -> None:
        feed.run(RunSteps(circuit.cycle, blocking=False))
        for tick, sent in enumerate(_by_tick(circuit, storage.read(folder / recording.INPUT_FILE)), start=1):
            feed.send(sent)
            for probe in probes:
                probe.read(tick)
            recording.report_progress(tick / circuit.cycle)
        feed.wait()
        for depth, probe in enumerate(probes):
            probe.save(recording.layer_file(folder, depth))

    with running(feed):
        yield run_input
