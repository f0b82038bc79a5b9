"""A static network as populations and synapses of the kinds that Lava ships. It describes; `lava/stock.py` builds.

Every synapse takes one tick. With a layer's input spikes at tick 0 of a step, and K iterations:

    message     1                 the input times the weights
    scaled      2                 the neighbours' messages summed, times the node's gain
    drive       3, 5 .. 2K+1      P, the input current: `scaled` plus the bias, then `echo` again and again
    echo        4, 6 .. 2K        P, for as long as a clock lets it through
    prediction  4, 6 .. 2K+2      from `drive` and `error`
    error       5, 7 .. 2K+1      from `echo` and `prediction`; the first iteration has none, as Z starts as P
    current     5, 7 .. 2K+1      for an integrating error neuron: the same input as `error`, passed on
    memory      6, 8 .. 2K        alpha times `current`, back to both
    counter                       for emit="count": adds up `prediction` until a clock clears it
    output      2K+3              the last spike, or the count: tick 0 of the next layer

A LIF's own current could integrate, but it would also fire on the idle ticks, and it leaks even at du=0.
Layers work as a pipeline, each on a different step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegraph_hardware import lif, synapses
from spikegraph_hardware.network import UNIT, StaticLayer, StaticNetwork
from spikegraph_hardware.synapses import Synapses

BIAS_RADIX = 64  # a 13-bit bias is two 8-bit synapses, from clock spikes of 1 and of this size

Channel = tuple[int, Sequence[int]]  # of a clock: the size of its spikes, and their ticks


@dataclass(frozen=True)
class Population:
    kind: str  # "source", "relay", "product" or "lif"
    size: int
    parameters: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Projection:
    source: str
    targets: tuple[str, ...]  # a product neuron multiplies its input "name" by its input "name*"
    synapses: Synapses
    exponent: int = 0


class Schematic:
    """Populations by name, and the projections between them."""

    ticks: int  # that one input takes
    cycle: int  # after which the clocks repeat

    def __init__(self, inputs: int) -> None:
        self.populations, self.projections = {"input": Population("source", inputs)}, list[Projection]()
        self._clocks: dict[str, NDArray] = {}

    def source_data(self, name: str) -> NDArray:
        """What a source sends, [channels, ticks], over and over."""
        return self._clocks[name]

    def _add_source(self, depth: int, name: str, starts: ArrayLike, *channels: Channel) -> None:
        """A clock that plays its channels from each of these ticks."""
        data = np.zeros((len(channels), self.cycle), np.int32)
        for row, (size, ticks) in zip(data, channels, strict=True):
            row[np.add.outer(starts, np.array(ticks, int)) % self.cycle] = size
        self._clocks[layer_name(depth, name)] = data
        self._add(depth, name, "source", len(channels))

    def _add(self, depth: int, name: str, kind: str, size: int, **parameters: int) -> None:
        self.populations[layer_name(depth, name)] = Population(kind, size, parameters)

    def _join(self, depth: int, source: str, targets: str, weights: Synapses, exponent: int = 0) -> None:
        names = tuple(layer_name(depth, target) for target in targets.split())
        self.projections.append(Projection(layer_name(depth, source), names, weights, exponent))

    def _join_loop(self, depth: int, size: int, gamma: int, errors: str = "error") -> None:
        """An error spike excites its prediction neuron, and a prediction spike inhibits these populations."""
        weight, exponent = synapses.split_weight(gamma)
        self._join(depth, "error", "prediction", synapses.one_to_one(size, weight), exponent)
        self._join(depth, "prediction", errors, synapses.one_to_one(size, -UNIT // 2), exponent=1)


class Circuit(Schematic):
    """Attributes:
    inputs: The network's, less the channels that never fire. Only these are wired.
    period: Ticks from one step to the next.
    origins: For each layer, and then for the output, the tick at which the first step's spikes are sent to it.
    ticks: How long a run takes. Lava's ticks start at 1.
    cycle: The same, padded to whole periods. The clocks repeat after it, for the next input.
    """

    def __init__(self, network: StaticNetwork) -> None:
        self.network, self.inputs = network, network.inputs.of_nodes(np.arange(network.layers[0].sources))
        super().__init__(max(1, self.inputs.channels.nnz))
        spans = [lif.TICKS_PER_ITERATION * layer.neurons.iterations for layer in network.layers]
        self.period = 1 << (max(spans) - 1).bit_length()  # the chip resets only at powers of two
        self.origins = np.cumsum([1, *(span + 3 for span in spans)]).tolist()
        self.ticks = self.origins[-1] + (network.inputs.steps - 1) * self.period
        self.cycle = self.ticks + -self.ticks % self.period
        for depth, layer in enumerate(network.layers):
            self._add_current(depth, layer)
            self._add_populations(depth, layer)
            self._add_output(depth, layer)

    def source_data(self, name: str) -> NDArray:
        if name != "input":
            return super().source_data(name)
        data = np.zeros((self.populations[name].size, self.cycle), np.int32)
        for step in range(self.inputs.steps):
            data[: self.inputs.channels.nnz, step * self.period] = self.inputs.sent(step)
        return data

    def _add_clock(self, depth: int, name: str, *channels: Channel) -> None:
        """It repeats at every step."""
        self._add_source(depth, name, self.origins[depth] - 1 + self.period * np.arange(self.inputs.steps), *channels)

    def _add_gate(self, depth: int, name: str, size: int, open_at: range) -> None:
        """Neurons that pass their input on at some ticks, and drop it at the others."""
        self._add(depth, name, "product", size, exp=0)
        self._add_clock(depth, f"{name}_clock", (1, [tick - 1 for tick in open_at]))
        self._join(depth, f"{name}_clock", f"{name}*", synapses.tiled(np.ones((1, 1)), size))

    def _add_current(self, depth: int, layer: StaticLayer) -> None:
        nodes, width = layer.shape
        # Lava drops the lowest bit of weights of mixed sign, so those are doubled and their sums halved.
        doubled = 2 * layer.weight.astype(np.int32)
        self._add(depth, "message", "relay", layer.sources * layer.weight.shape[1])
        if depth:
            source, weights = layer_name(depth - 1, "output"), synapses.at_each_node(doubled.T, layer.sources)
        else:
            source = "input"
            weights = synapses.from_channels(self.inputs.channels, doubled, self.populations[source].size)
        self.projections.append(Projection(source, (layer_name(depth, "message"),), weights, -1 - layer.message_shift))

        self._add(depth, "scaled", "product", nodes * width, exp=layer.gain_shift)
        self._join(depth, "message", "scaled", synapses.for_each_neuron(layer.adjacency, layer.group), -layer.sum_shift)
        self._add_clock(depth, "gain_clock", (1, [1]))
        self._join(depth, "gain_clock", "scaled*", synapses.repeated(layer.gain[:, None], layer.group))

        self._add(depth, "drive", "relay", nodes * width)
        self._join(depth, "scaled", "drive", synapses.one_to_one(nodes * width))
        self._add_clock(depth, "bias_clock", (BIAS_RADIX, [2]), (1, [2]))
        digits = np.stack(np.divmod(layer.bias, BIAS_RADIX), axis=1)
        self._join(depth, "bias_clock", "drive", synapses.tiled(2 * digits, nodes), exponent=-1)

    def _add_populations(self, depth: int, layer: StaticLayer) -> None:
        size, neurons = layer.shape[0] * layer.shape[1], layer.neurons
        self._add_gate(depth, "echo", size, open_at=range(4, 2 * neurons.iterations + 1, 2))
        registers = {
            "prediction": (neurons.decay, neurons.threshold),
            "error": (neurons.error_decay, neurons.error_threshold),
        }
        for first_tick, (name, (dv, vth)) in enumerate(registers.items(), start=4):
            reset = {"reset_interval": self.period, "reset_offset": (self.origins[depth] + first_tick) % self.period}
            self._add(depth, name, "lif", size, du=lif.FORGETS, dv=dv, vth=vth, **reset)
        errors = "error current" if neurons.alpha else "error"
        if neurons.alpha:
            self._add(depth, "current", "relay", size)
            self._add_gate(depth, "memory", size, open_at=range(6, 2 * neurons.iterations + 1, 2))
            weight, exponent = synapses.split_weight(neurons.alpha)
            self._join(depth, "current", "memory", synapses.one_to_one(size, weight), exponent - lif.ALPHA_SHIFT)
            self._join(depth, "memory", errors, synapses.one_to_one(size))
        self._join(depth, "drive", "echo prediction", synapses.one_to_one(size))
        self._join(depth, "echo", f"drive {errors}", synapses.one_to_one(size))
        self._join_loop(depth, size, neurons.gamma, errors)

    def _add_output(self, depth: int, layer: StaticLayer) -> None:
        size, last = layer.shape[0] * layer.shape[1], 2 * layer.neurons.iterations + 3
        self._add_gate(depth, "output", size, open_at=range(last, last + 1))
        if layer.neurons.emit == "last":
            self._join(depth, "prediction", "output", synapses.one_to_one(size))
            return
        self._add_gate(depth, "counter", size, open_at=range(5, last))
        for source in ("prediction", "counter"):
            self._join(depth, source, "output counter", synapses.one_to_one(size))


def layer_name(depth: int, population: str) -> str:
    return f"layer{depth + 1}.{population}"
