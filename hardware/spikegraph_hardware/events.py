"""Count what hardware would do to classify every row once.

The counts come from the integer network, so its spikes are Lava's. As in NeuroBench, an operation is effective
when a non-zero input meets a non-zero weight; it is an add where that input's channel is binary, and otherwise a
multiply-add. No table is assumed: both populations are updated at every iteration.
"""

from collections.abc import Callable, Sequence
from dataclasses import astuple, dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware import reference
from spikegraph_hardware.network import Neurons, StaticLayer, StaticNetwork

# A readout's multiply-adds, [graphs, windows], from a wired graph and its last layer's counts.
Products = Callable[[Any, NDArray], NDArray]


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

    @classmethod
    def together(cls, parts: Sequence["Firing"]) -> "Firing":
        by_step = zip_longest(*(each.spikes for each in parts), fillvalue=0)
        return cls([sum(step) for step in by_step], sum(each.chances for each in parts))


@dataclass(frozen=True)
class Events:
    stages: dict[str, Operations]
    inputs: Firing
    layers: list[dict[str, Firing]]  # "emitted", "prediction" and "error"
    by_window: NDArray | None = None  # [kinds of operation, recordings, windows]: from the start to each window's end

    @classmethod
    def together(cls, parts: Sequence["Events"]) -> "Events":
        """Of batches that ran one after another."""
        first, timed = parts[0], [part.by_window for part in parts if part.by_window is not None]
        stages = {
            name: Operations(*np.sum([astuple(part.stages[name]) for part in parts], 0).tolist())
            for name in first.stages
        }
        layers = [
            {name: Firing.together([part.layers[depth][name] for part in parts]) for name in layer}
            for depth, layer in enumerate(first.layers)
        ]
        inputs = Firing.together([part.inputs for part in parts])
        return cls(stages, inputs, layers, np.concatenate(timed, axis=1) if timed else None)


def binary_columns(columns: NDArray, values: NDArray, width: int) -> NDArray:
    """Which columns' entries all have one value. It folds into the weights, which leaves nothing to multiply."""
    some_value = np.zeros(width, values.dtype)
    some_value[columns] = values
    return np.bincount(columns[values != some_value[columns]], minlength=width) == 0


def add_populations(
    operations: Operations, neurons: Neurons, cells: int, driven: int, prediction_spikes: int, error_spikes: int
) -> None:
    """So many cells of two neurons run from rest, of which `driven` have an input current that is not zero."""
    # The input current reaches the prediction neuron at every iteration, and the error neuron at all but the first.
    operations.adds += driven * (2 * neurons.iterations - 1)
    # A spike crosses to the other population. To be counted, a prediction spike takes one more add.
    operations.adds += error_spikes + prediction_spikes * (1 + (neurons.emit == "count"))
    operations.add_updates(2 * cells * neurons.iterations, prediction_spikes + error_spikes)


class _LayerCounter:
    def __init__(self, layer: StaticLayer, binary: NDArray | bool) -> None:
        self.layer, self.binary = layer, binary
        self.weights_from = np.count_nonzero(layer.weight, axis=1)
        self.edges_from = np.bincount(layer.adjacency.indices, minlength=layer.adjacency.shape[1])
        self.stages = {name: Operations() for name in ("transform", "aggregate", "populations")}
        self.neurons = layer.shape[0] * layer.shape[1]
        self.updates = self.neurons * layer.neurons.iterations
        self.firing = {"emitted": Firing([], self.neurons)} | {
            name: Firing([], self.updates) for name in ("prediction", "error")
        }

    def add(self, spikes_by_channel: NDArray, step: reference.StaticRecord) -> None:
        transform, aggregate, populations = self.stages.values()
        spikes = step.spikes
        transform.add_synaptic(spikes_by_channel * self.weights_from, self.binary)
        aggregate.add_wide(int(step.sent["message"].sum(1) @ self.edges_from) + self.neurons)  # and each gain and bias
        counts = self.neurons, step.neurons_driven, spikes.prediction_spikes, spikes.error_spikes
        add_populations(populations, self.layer.neurons, *counts)
        fired = int(np.count_nonzero(spikes.counts)), spikes.prediction_spikes, spikes.error_spikes
        for firing, count in zip(self.firing.values(), fired, strict=True):
            firing.spikes.append(count)


def count_events(network: StaticNetwork, drawn: bool, products: Callable[[NDArray], NDArray] | None) -> Events:
    """Of a static network. Input spikes that are `drawn` cost an update each. With no `products`, the head is free."""
    channels, sent = network.inputs.channels, np.unpackbits(np.bitwise_or.reduce(network.inputs.fired)).nonzero()
    binary: list[NDArray | bool] = [binary_columns(channels.indices[sent], channels.data[sent], channels.shape[1])]
    binary += [layer.neurons.top_count == 1 for layer in network.layers]
    counters = [_LayerCounter(*pair) for pair in zip(network.layers, binary, strict=False)]
    encoder, inputs = Operations(multiply_adds=channels.nnz), Firing([], channels.shape[0] * channels.shape[1])
    ever_fired = np.zeros(network.layers[-1].shape, bool)
    for step, layers in enumerate(reference.trace(network)):
        by_channel = np.bincount(channels.indices[network.inputs.sent(step) != 0], minlength=channels.shape[1])
        inputs.spikes.append(int(by_channel.sum()))
        if drawn:
            encoder.add_updates(channels.nnz, inputs.spikes[-1])
        for counter, values in zip(counters, layers, strict=True):
            counter.add(by_channel, values)
            by_channel = np.count_nonzero(values.spikes.counts, axis=0)
        ever_fired |= layers[-1].spikes.counts > 0
    readout = Operations(adds=sum(counters[-1].firing["emitted"].spikes))
    if products is not None:
        readout.add_wide(int(products(ever_fired[None]).sum()))
    stages = {f"layer {at} {name}": each for at, one in enumerate(counters, 1) for name, each in one.stages.items()}
    return Events({"encoder": encoder, **stages, "readout": readout}, inputs, [each.firing for each in counters])
