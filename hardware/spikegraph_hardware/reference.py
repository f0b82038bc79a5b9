"""The integer reference simulator: the spikes that Lava must reproduce."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from spikegraph_hardware import lif
from spikegraph_hardware.network import Layer, Network, Neurons, Spikes

_DRIVE_LIMIT = 2**15  # a LIF's input register; `rules.py` refuses a network that passes it


@dataclass(frozen=True)
class LayerStep:
    """Every value that one layer computes in one step, each [nodes, width]."""

    message: NDArray
    total: NDArray
    drive: NDArray
    spikes: Spikes


@cache
def _outcomes(neurons: Neurons) -> lif.Outcome:
    return lif.settle(np.arange(-_DRIVE_LIMIT, _DRIVE_LIMIT), neurons)


def _step(layer: Layer, inputs: csr_matrix | NDArray) -> LayerStep:
    # Doubles hold these whole numbers exactly, and only they have a fast matrix product.
    message = (inputs.astype(np.float64) @ layer.weight.astype(np.float64)).astype(np.int64)
    total = (layer.adjacency @ message) >> layer.sum_shift
    drive = ((total * layer.gain[:, None]) >> layer.gain_shift) + layer.bias
    index = np.clip(drive, -_DRIVE_LIMIT, _DRIVE_LIMIT - 1) + _DRIVE_LIMIT
    levels, predictions, errors = (table[index] for table in _outcomes(layer.neurons))
    return LayerStep(message, total, drive, Spikes(levels, int(predictions.sum()), int(errors.sum())))


def trace(network: Network) -> Iterator[list[LayerStep]]:
    """For each step, each layer's values."""
    for step in range(network.inputs.steps):
        layers: list[LayerStep] = []
        for layer in network.layers:
            layers.append(_step(layer, layers[-1].spikes.levels if layers else network.inputs.at(step)))
        yield layers


def simulate(network: Network) -> Iterator[list[Spikes]]:
    """For each step, each layer's spikes."""
    return ([layer.spikes for layer in layers] for layers in trace(network))


def output_counts(network: Network) -> NDArray:
    """The last layer's levels summed over the steps, [nodes, width]."""
    counts = np.zeros(network.layers[-1].shape, np.int64)
    for layers in simulate(network):
        counts += layers[-1].levels
    return counts
