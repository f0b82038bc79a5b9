"""A carried network on Lava's own Processes. Recordings follow each other through one running circuit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from lava.magma.core.run_conditions import RunSteps
from lava.proc.io.extractor import Extractor
from lava.proc.io.injector import Injector

from spikegraph_hardware import storage
from spikegraph_hardware.carried.circuit import LAYER_TICKS, CarriedCircuit
from spikegraph_hardware.carried.network import CarriedNetwork
from spikegraph_hardware.circuit import layer_name
from spikegraph_hardware.lava import recording
from spikegraph_hardware.lava.limits import CHANNEL_MESSAGES
from spikegraph_hardware.lava.runtime import running
from spikegraph_hardware.lava.stock import Processes


@contextmanager
def started(network: CarriedNetwork, folder: Path) -> Iterator[Callable[[], None]]:
    circuit = CarriedCircuit(network)
    feed = Injector(shape=(circuit.populations["input"].size,), buffer_size=CHANNEL_MESSAGES)
    populations, probes = Processes(circuit, feed).populations, []
    for depth in range(len(network.layers)):
        ports = [populations[layer_name(depth, name)].s_out for name in ("error", "prediction")]
        probes.append([Extractor(shape=port.shape, buffer_size=CHANNEL_MESSAGES) for port in ports])
        for port, probe in zip(ports, probes[-1], strict=True):
            port.connect(probe.in_port)

    def run_input() -> None:
        """The input is a tuple of recordings. A layer's file gets each one's period, [ticks, 2, neurons], as bits."""
        recordings, period = storage.read(folder / recording.INPUT_FILE), circuit.period
        ticks = len(recordings) * period + LAYER_TICKS * len(probes)
        ticks += -ticks % period  # so that the clocks are ready for the next input
        seen: list[list[np.ndarray]] = [[] for _ in probes]
        feed.run(RunSteps(ticks, blocking=False))
        for tick in range(ticks):
            number, step = divmod(tick, period)
            playing = number < len(recordings) and step < recordings[number].shape[1]
            feed.send(recordings[number][:, step].ravel().astype(float) if playing else np.zeros(feed.out_port.shape))
            for depth, (pair, spikes) in enumerate(zip(probes, seen, strict=True)):
                fired = np.packbits([probe.receive() != 0 for probe in pair], axis=1)
                if tick >= LAYER_TICKS * (depth + 1):
                    spikes.append(fired)
                if len(spikes) == period:
                    recording.append_period(recording.layer_file(folder, depth), np.stack(spikes))
                    spikes.clear()
            recording.report_progress((tick + 1) / ticks)
        feed.wait()

    with running(feed):
        yield run_input
