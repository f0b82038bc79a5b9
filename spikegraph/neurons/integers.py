"""A pair of populations in the chip's fixed-point registers."""

from spikegraph.neurons.pair import Neuron, Pair
from spikegraph_hardware import lif
from spikegraph_hardware.network import UNIT, Neurons


def _registers(neuron: Neuron) -> tuple[int, int]:
    kept_each_tick = neuron.beta ** (1 / lif.TICKS_PER_ITERATION)
    return round(lif.DECAY_UNIT * (1 - kept_each_tick)), round(UNIT * neuron.threshold)


def to_integers(pair: Pair) -> Neurons:
    return Neurons(
        pair.iterations, pair.emit, *_registers(pair.prediction), round(UNIT * pair.gamma), *_registers(pair.error)
    )
