"""Count what hardware would do to classify every node once.

The counts come from the integer network, so its spikes are Lava's. As in NeuroBench, an operation is effective
when a non-zero input meets a non-zero weight; it is an add where that input's channel is binary, and otherwise a
multiply-add. No table is assumed: both populations are updated at every iteration.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware import reference
from spikegraph_hardware.blueprint import Readout
from spikegraph_hardware.bundle import Bundle
from spikegraph_hardware.network import Layer, Network, Neurons


@dataclass
class Operations:
    adds: int = 0
    multiply_adds: int = 0
    active_updates: int = 0  # neuron updates that end in a spike
    inactive_updates: int = 0
    wide_multiply_adds: int = 0  # those of the multiply-adds that have a factor of more than eight bits

    def add_synaptic(self, by_channel: NDArray, binary: NDArray | bool) -> None:
        adds = int((by_channel * binary).sum())
        self.adds += adds
        self.multiply_adds += int(by_channel.sum()) - adds

    def add_wide(self, multiply_adds: int) -> None:
        self.multiply_adds += multiply_adds
        self.wide_multiply_adds += multiply_adds

    def add_updates(self, updates: int, spikes: int) -> None:
        self.active_updates += spikes
        self.inactive_updates += updates - spikes


@dataclass(frozen=True)
class Firing:
    """One population's spikes at each step, and how many it could have fired in one."""

    spikes: list[int]
    chances: int

    @property
    def rho(self) -> float:
        return sum(self.spikes) / (self.chances * len(self.spikes))


@dataclass(frozen=True)
class Events:
    stages: dict[str, Operations]
    inputs: Firing
    layers: list[dict[str, Firing]]  # "emitted", "prediction" and "error"


def binary_columns(columns: NDArray, values: NDArray, width: int) -> NDArray:
    """Which columns' entries all have one value. It folds into the weights, which leaves nothing to multiply."""
    some_value = np.zeros(width, values.dtype)
    some_value[columns] = values
    return np.bincount(columns[values != some_value[columns]], minlength=width) == 0


def add_populations(
    operations: Operations, neurons: Neurons, pairs: int, driven: int, prediction_spikes: int, error_spikes: int
) -> None:
    """So many pairs of neurons run from rest, of which `driven` have a drive that is not zero."""
    # The drive reaches the prediction neuron at every iteration, and the error neuron at all but the first.
    operations.adds += driven * (2 * neurons.iterations - 1)
    # A spike crosses to the other population. To be counted, a prediction spike takes one more add.
    operations.adds += error_spikes + prediction_spikes * (1 + (neurons.emit == "count"))
    operations.add_updates(2 * pairs * neurons.iterations, prediction_spikes + error_spikes)


class _LayerCounter:
    def __init__(self, layer: Layer, binary: NDArray | bool) -> None:
        self.layer, self.binary = layer, binary
        self.weights_from = np.count_nonzero(layer.weight, axis=1)
        self.edges_from = np.bincount(layer.adjacency.indices, minlength=layer.adjacency.shape[1])
        self.stages = {name: Operations() for name in ("transform", "aggregate", "populations")}
        self.neurons = layer.shape[0] * layer.shape[1]
        self.updates = self.neurons * layer.neurons.iterations
        self.firing = {"emitted": Firing([], self.neurons)} | {
            name: Firing([], self.updates) for name in ("prediction", "error")
        }

    def add(self, spikes_by_channel: NDArray, step: reference.LayerStep) -> None:
        transform, aggregate, populations = self.stages.values()
        spikes = step.spikes
        transform.add_synaptic(spikes_by_channel * self.weights_from, self.binary)
        aggregate.add_wide(int(step.messages_sent.sum(1) @ self.edges_from) + self.neurons)  # and each gain and bias
        counts = self.neurons, step.neurons_driven, spikes.prediction_spikes, spikes.error_spikes
        add_populations(populations, self.layer.neurons, *counts)
        fired = int(np.count_nonzero(spikes.levels)), spikes.prediction_spikes, spikes.error_spikes
        for firing, count in zip(self.firing.values(), fired, strict=True):
            firing.spikes.append(count)


def count_events(network: Network, head: Readout | None, drawn: bool) -> Events:
    """`drawn` says whether the input spikes are random draws, each of which costs an update."""
    channels, sent = network.inputs.channels, np.unpackbits(np.bitwise_or.reduce(network.inputs.fired)).nonzero()
    binary: list[NDArray | bool] = [binary_columns(channels.indices[sent], channels.data[sent], channels.shape[1])]
    binary += [layer.neurons.top_level == 1 for layer in network.layers]
    counters = [_LayerCounter(*pair) for pair in zip(network.layers, binary, strict=False)]
    encoder, inputs = Operations(multiply_adds=channels.nnz), Firing([], channels.shape[0] * channels.shape[1])
    ever_fired = np.zeros(network.layers[-1].shape, bool)
    for step, layers in enumerate(reference.trace(network)):
        by_channel = np.bincount(channels.indices[network.inputs.levels(step) != 0], minlength=channels.shape[1])
        inputs.spikes.append(int(by_channel.sum()))
        if drawn:
            encoder.add_updates(channels.nnz, inputs.spikes[-1])
        for counter, values in zip(counters, layers, strict=True):
            counter.add(by_channel, values)
            by_channel = np.count_nonzero(values.spikes.levels, axis=0)
        ever_fired |= layers[-1].spikes.levels > 0
    readout = Operations(adds=sum(counters[-1].firing["emitted"].spikes))
    if head is not None:
        readout.add_wide(int(ever_fired.sum(0) @ np.count_nonzero(head.weight, axis=1)))
        readout.add_wide(sum(hop.nnz for hop in head.hops) * len(head.bias))
    stages = {f"layer {at} {name}": each for at, one in enumerate(counters, 1) for name, each in one.stages.items()}
    return Events({"encoder": encoder, **stages, "readout": readout}, inputs, [each.firing for each in counters])


def bundle_events(bundle: Bundle, part: Network | None = None) -> Events:
    """Of the bundle's network, or of a part of it, which leaves out the hops. A user's own head is not counted."""
    recording = bundle.require_recording()
    network = part or recording.network
    head = recording.readout if network is recording.network else replace(recording.readout, hops=())
    drawn = bundle.blueprint is None or bundle.blueprint.encoder.drawn
    return count_events(network, head if bundle.calibrator else None, drawn)
