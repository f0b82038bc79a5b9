"""A placed circuit in SANA-FE's model of Loihi 1, for a second opinion on energy.

SANA-FE's spikes carry no value, so it cannot compute our messages and currents. It is given the circuit's neurons,
synapses and cores with every weight at 0, and a bias makes each neuron fire when it does in the circuit.
"""

import io
import math
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegraph.support.errors import InputError
from spikegraph_hardware import lif
from spikegraph_hardware.chip import Chip
from spikegraph_hardware.circuit import Circuit, layer_name
from spikegraph_hardware.placement import Placement

LOIHI_1 = Chip(128, 1024, 128 * 1024)


def ticks(circuit: Circuit) -> Iterator[dict[str, NDArray]]:
    """What each population sends at each tick, by the rules of Lava's Processes."""
    sources = {name: circuit.source_data(name) for name, each in circuit.populations.items() if each.kind == "source"}
    matrices = [each.synapses.matrix().astype(np.int64) for each in circuit.projections]
    sent = {name: np.zeros(each.size, np.int64) for name, each in circuit.populations.items()}
    voltages = dict(sent)
    for tick in range(1, circuit.ticks + 1):
        heard: dict[str, Any] = {}
        for projection, matrix in zip(circuit.projections, matrices, strict=True):
            summed = matrix @ sent[projection.source] << max(projection.exponent, 0) >> max(-projection.exponent, 0)
            heard |= {target: heard.get(target, 0) + summed for target in projection.targets}
        sent = {name: data[:, tick - 1] for name, data in sources.items()}
        for name, population in circuit.populations.items():
            given = population.parameters
            if population.kind == "lif":
                before = voltages[name] * (tick % given["reset_interval"] != given["reset_offset"])
                voltage = np.sign(before) * (abs(before) * (lif.DECAY_UNIT - given["dv"]) // lif.DECAY_UNIT)
                voltage += heard[name] << lif.VOLTAGE_SHIFT
                sent[name] = (voltage > given["vth"] << lif.VOLTAGE_SHIFT).astype(np.int64)
                voltages[name] = voltage * (1 - sent[name])
            elif population.kind != "source":
                sent[name] = heard[name] * heard.get(f"{name}*", 1) >> given.get("exp", 0)
        yield sent


def _network(sanafe: Any, placement: Placement, cores: list[Any]) -> Any:
    """The host's input and the clocks are input neurons, which cost nothing themselves, on the cores left over."""
    circuit, network = placement.circuit, sanafe.Network()
    groups, inputs = {}, 0
    for name, population in circuit.populations.items():
        attributes = {} if population.kind == "source" else {"threshold": 0.5, "reset": 0.0, "reset_mode": "hard"}
        groups[name] = network.create_neuron_group(name, population.size, attributes, "loihi_sparse_synapse")
        if population.kind == "source":
            for neuron, fires in zip(groups[name], circuit.source_data(name) != 0, strict=True):
                core, unit = divmod(inputs, LOIHI_1.neurons_a_core)
                neuron.set_attributes(f"loihi_inputs[{unit}]", model_attributes={"spikes": fires.tolist()})
                neuron.map_to_core(cores[placement.cores + core])
                inputs += 1
    for depth in range(len(circuit.network.layers)):
        for name, population in circuit.populations.items():
            if name.startswith(prefix := layer_name(depth, "")) and population.kind != "source":
                for neuron, core in zip(
                    groups[name], placement.cores_of(depth, name.removeprefix(prefix)), strict=True
                ):
                    neuron.map_to_core(cores[core])
    for projection in circuit.projections:
        targets, sources = projection.synapses.matrix().nonzero()
        pairs = list(zip(sources.tolist(), targets.tolist(), strict=True))
        for target in projection.targets if pairs else ():
            groups[projection.source].connect_neurons_sparse(
                groups[target.rstrip("*")], {"weight": [0.0] * len(pairs)}, pairs
            )
    return network


def replay(placement: Placement) -> dict[str, Any]:
    try:
        import sanafe
    except ImportError:
        raise InputError("This table needs SANA-FE: pip install sanafe.") from None
    circuit, architecture = placement.circuit, sanafe.load_loihi()
    inputs = sum(each.size for each in circuit.populations.values() if each.kind == "source")
    if (cores := placement.cores + math.ceil(inputs / LOIHI_1.neurons_a_core)) > LOIHI_1.cores:
        raise InputError(f"SANA-FE's Loihi has {LOIHI_1.cores} cores, and this circuit needs {cores}.")
    chip = sanafe.SpikingChip(architecture)
    chip.load(_network(sanafe, placement, architecture.cores()))
    mapped, results = chip.mapped_neuron_groups, []
    firing = {name: np.zeros(each.size, bool) for name, each in circuit.populations.items() if each.kind != "source"}
    for sent in ticks(circuit):
        for name, before in firing.items():
            firing[name] = now = sent[name] != 0
            for neuron in np.flatnonzero(now != before):
                mapped[name][neuron].set_attributes(model_attributes={"bias": float(now[neuron])})
        with redirect_stdout(io.StringIO()):  # its progress
            results.append(chip.sim(1))
    energy = {part: sum(each["energy"][part] for each in results) for part in ("total", "synapse", "soma", "network")}
    return {f"{part}_joules": joules for part, joules in energy.items()} | {
        "latency_seconds": sum(each["sim_time"] for each in results),
        "spikes": sum(each["neurons_fired"] for each in results),
        "synaptic_operations": sum(each["spikes"] for each in results),
    }
