"""Count what hardware would do to classify every node once.

The counts come from the integer network, so its spikes are Lava's. As in NeuroBench, an operation is effective
when a non-zero input meets a non-zero weight; it is an add where a layer's input is binary, and otherwise a
multiply-add. No table is assumed: both populations are updated at every iteration.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware import reference
from spikegraph_hardware.network import Layer, Network


@dataclass
class Operations:
    adds: int = 0
    multiply_adds: int = 0
    active_updates: int = 0  # neuron updates that end in a spike
    inactive_updates: int = 0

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


class _LayerCounter:
    def __init__(self, layer: Layer, graded_input: bool) -> None:
        self.layer, self.graded_input = layer, graded_input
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
        spikes, synaptic = step.spikes, int(spikes_by_channel @ self.weights_from)
        transform.multiply_adds += synaptic if self.graded_input else 0
        transform.adds += 0 if self.graded_input else synaptic
        aggregate.multiply_adds += int(step.messages_sent @ self.edges_from) + self.neurons  # and each gain and bias
        # The drive reaches the prediction neuron at every iteration, and the error neuron at all but the first.
        populations.adds += step.neurons_driven * (2 * self.layer.neurons.iterations - 1)
        # A spike crosses to the other population. To be counted, a prediction spike takes one more add.
        populations.adds += spikes.error_spikes + spikes.prediction_spikes * (1 + (self.layer.neurons.emit == "count"))
        populations.add_updates(2 * self.updates, spikes.prediction_spikes + spikes.error_spikes)
        fired = int(np.count_nonzero(spikes.levels)), spikes.prediction_spikes, spikes.error_spikes
        for firing, count in zip(self.firing.values(), fired, strict=True):
            firing.spikes.append(count)


def count_events(network: Network, readout_weight: NDArray) -> Events:
    channels = network.inputs.channels
    graded = [False, *(layer.neurons.top_level > 1 for layer in network.layers)]
    counters = [_LayerCounter(*pair) for pair in zip(network.layers, graded, strict=False)]
    encoder, inputs = Operations(multiply_adds=channels.nnz), Firing([], channels.shape[0] * channels.shape[1])
    ever_fired = np.zeros(network.layers[-1].shape, bool)
    for step, layers in enumerate(reference.trace(network)):
        by_channel = np.bincount(channels.indices[network.inputs.bits(step).view(bool)], minlength=channels.shape[1])
        inputs.spikes.append(int(by_channel.sum()))
        encoder.add_updates(channels.nnz, inputs.spikes[-1])
        for counter, values in zip(counters, layers, strict=True):
            counter.add(by_channel, values)
            by_channel = np.count_nonzero(values.spikes.levels, axis=0)
        ever_fired |= layers[-1].spikes.levels > 0
    readout = Operations(
        adds=sum(counters[-1].firing["emitted"].spikes),
        multiply_adds=int(ever_fired.sum(0) @ np.count_nonzero(readout_weight, axis=1)),
    )
    stages = {f"layer {at} {name}": each for at, one in enumerate(counters, 1) for name, each in one.stages.items()}
    return Events({"encoder": encoder, **stages, "readout": readout}, inputs, [each.firing for each in counters])


def gcn_operations(nodes: int, edges: int, inputs: int, classes: int, hidden: int = 64) -> Operations:
    """A two-layer GCN. `edges` includes a loop for each node, and `inputs` is the feature values that it reads."""
    return Operations(multiply_adds=(inputs + edges) * hidden + (nodes * hidden + edges) * classes)
