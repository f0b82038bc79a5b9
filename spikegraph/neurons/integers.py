"""A cell in the chip's fixed-point registers."""

from spikegraph.neurons.spec import CellSpec, Integrator, Neuron
from spikegraph_hardware import lif
from spikegraph_hardware.network import UNIT, Neurons
from spikegraph_hardware.synapses import split_weight


def _registers(neuron: Neuron | Integrator) -> tuple[int, int]:
    if isinstance(neuron, Integrator):
        return lif.FORGETS, round(UNIT * neuron.threshold)
    kept_each_tick = neuron.beta ** (1 / lif.TICKS_PER_ITERATION)
    return round(lif.DECAY_UNIT * (1 - kept_each_tick)), round(UNIT * neuron.threshold)


def to_integers(spec: CellSpec) -> Neurons:
    weight, exponent = split_weight(round(UNIT * spec.gamma))
    alpha = round(UNIT * spec.error.alpha) if isinstance(spec.error, Integrator) else 0
    return Neurons(
        spec.iterations, spec.emit, *_registers(spec.prediction), weight << exponent, *_registers(spec.error), alpha
    )
