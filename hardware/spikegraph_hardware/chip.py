"""How much of a Loihi 2 a circuit needs. The chip's figures are published ones, and the result is a lower bound."""

import math
from collections import Counter
from dataclasses import dataclass

from spikegraph_hardware.circuit import Circuit

CORES_A_CHIP = 128
NEURONS_A_CORE = 8192
SYNAPSES_A_CORE = 192 * 1024  # its whole memory, at one byte a weight


@dataclass(frozen=True)
class Fit:
    neurons: int
    synapses: int
    fan_in: int
    cores: int
    chips: int

    def checks(self) -> dict[str, bool]:
        return {rule.__name__: rule(self) for rule in (fan_in_fits_a_core, cores_fit_a_chip)}


def fan_in_fits_a_core(fit: Fit) -> bool:
    """A neuron's synapses are stored in its own core."""
    return fit.fan_in <= SYNAPSES_A_CORE


def cores_fit_a_chip(fit: Fit) -> bool:
    return fit.cores <= CORES_A_CHIP


def fit_of(circuit: Circuit) -> Fit:
    """Sources are the host's, and take no core. A core holds neurons of one population."""
    synapses: Counter[str] = Counter()
    fan_in: Counter[str] = Counter()
    for projection in circuit.projections:
        for target in projection.targets:
            synapses[target.rstrip("*")] += projection.synapses.count
            fan_in[target.rstrip("*")] += projection.synapses.fan_in
    sizes = {name: each.size for name, each in circuit.populations.items() if each.kind != "source"}
    cores = sum(math.ceil(max(size / NEURONS_A_CORE, synapses[name] / SYNAPSES_A_CORE)) for name, size in sizes.items())
    return Fit(sum(sizes.values()), synapses.total(), max(fan_in.values()), cores, math.ceil(cores / CORES_A_CHIP))
