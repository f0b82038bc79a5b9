"""The integer reference simulator: the spikes that Lava must reproduce.

Products are taken in doubles, which hold these whole numbers exactly and alone have fast routines.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from spikegraph_hardware import lif
from spikegraph_hardware.network import Layer, Network, Neurons, Spikes

DRIVE_LIMIT = 2**15  # a LIF's input register; `rules.py` refuses a network that passes it
_BLOCK = 2**11  # nodes worked on together, so that only a layer's messages take memory

Ranges = dict[str, tuple[int, int]]  # the least and the greatest of each value


@dataclass(frozen=True)
class LayerStep:
    """What one layer did in one step."""

    spikes: Spikes
    ranges: Ranges  # of "sum" (before either shift), "message", "total", "product" and "drive"
    messages_sent: NDArray  # [columns of the adjacency, group]: which were not zero
    neurons_driven: int  # those whose drive was not zero


@cache
def outcomes(neurons: Neurons) -> lif.Outcome:
    """At every drive that the register holds, from the least."""
    return lif.settle(np.arange(-DRIVE_LIMIT, DRIVE_LIMIT), neurons)


def products(inputs: csr_matrix | NDArray, weight: NDArray) -> NDArray:
    result, doubles = np.empty((inputs.shape[0], weight.shape[1])), weight.astype(np.float64)
    for start in range(0, len(result), _BLOCK):
        result[start : start + _BLOCK] = inputs[start : start + _BLOCK].astype(np.float64) @ doubles
    return result


def widen(ranges: Ranges, name: str, least: float, greatest: float) -> None:
    before = ranges.get(name, (0, 0))
    ranges[name] = min(before[0], int(least)), max(before[1], int(greatest))


def messages_of(layer: Layer, inputs: csr_matrix | NDArray, ranges: Ranges | None = None) -> NDArray:
    """[sources * source_groups, group]"""
    messages = products(inputs, layer.weight).reshape(-1, layer.group)
    if ranges is not None:
        least, greatest = int(messages.min()), int(messages.max())
        widen(ranges, "sum", 2 * least, 2 * greatest)  # the stock circuit doubles these weights
        widen(ranges, "message", least >> layer.message_shift, greatest >> layer.message_shift)
    return np.floor(np.ldexp(messages, -layer.message_shift, out=messages), out=messages)


def _sums(layer: Layer, messages: NDArray, rows: slice) -> NDArray:
    return (layer.adjacency[rows].astype(np.float64) @ messages).astype(np.int64)


def _step(layer: Layer, inputs: csr_matrix | NDArray) -> LayerStep:
    ranges: Ranges = {}
    messages = messages_of(layer, inputs, ranges)
    level_of, predictions_of, errors_of = outcomes(layer.neurons)
    levels, drives_seen = np.empty(layer.shape, np.uint8), np.zeros(2 * DRIVE_LIMIT, np.int64)
    for start in range(0, len(levels), _BLOCK):
        rows = slice(start * layer.target_groups, (start + _BLOCK) * layer.target_groups)
        sums = _sums(layer, messages, rows)
        drive, ends = layer.drive(sums >> layer.sum_shift, rows), np.stack([sums.min(1), sums.max(1)])
        totals = ends >> layer.sum_shift
        for name, values in (
            ("sum", ends),
            ("total", totals),
            ("product", totals * layer.gain[rows]),
            ("drive", drive),
        ):
            widen(ranges, name, values.min(), values.max())
        index = drive.clip(-DRIVE_LIMIT, DRIVE_LIMIT - 1) + DRIVE_LIMIT
        levels[start : start + _BLOCK] = level_of[index]
        drives_seen += np.bincount(index.ravel(), minlength=len(drives_seen))
    spikes = Spikes(levels, int(drives_seen @ predictions_of), int(drives_seen @ errors_of))
    return LayerStep(spikes, ranges, messages != 0, neurons_driven=levels.size - int(drives_seen[DRIVE_LIMIT]))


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


def spike_trains(network: Network, node: int) -> list[NDArray]:
    """For each layer, one node's spikes as [steps, iterations, 2, width]: error, then prediction."""
    part, kept = network.around([node])
    trains: list[list[NDArray]] = [[] for _ in part.layers]
    for step, spikes in enumerate(simulate(part)):
        below = [part.inputs.at(step), *(each.levels for each in spikes)]
        for layer, nodes, inputs, train in zip(part.layers, kept[1:], below, trains, strict=False):
            first = np.flatnonzero(nodes == node)[0] * layer.target_groups
            rows = slice(first, first + layer.target_groups)
            drive = layer.drive(_sums(layer, messages_of(layer, inputs), rows) >> layer.sum_shift, rows)
            train.append(np.array(list(lif.iterations(drive[0], layer.neurons))))
    return [np.stack(train) for train in trains]
