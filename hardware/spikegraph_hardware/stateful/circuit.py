"""A stateful network as populations and synapses of the kinds that Lava ships.

Every synapse takes one tick, and a step follows the one before at the next tick. With a layer's input at tick 0:

    gathered     1    the neighbours' spikes summed
    traces       2    `gathered` and its own last value, for as long as a clock lets them through
    scaled       3    the traces times the weights, times each neuron's gain
    error        4    `scaled` and the bias, less the prediction's last spike
    prediction   4    the same, plus the error's last spike: tick 0 of the next layer

A recording takes one period. In its last two ticks the clock empties the traces and inhibits both populations, so no
spike is under way when the LIFs reset.
"""

import numpy as np
from scipy.sparse import csr_matrix

from spikegraph_hardware import lif, synapses
from spikegraph_hardware.circuit import BIAS_RADIX, Channel, Projection, Schematic, layer_name
from spikegraph_hardware.stateful.network import TRACE_SHIFT, StatefulLayer, StatefulNetwork

LAYER_TICKS = 4
IDLE_TICKS = 2
_INHIBITION = 256, -127  # a clock spike's size, and its weight: nearly the least that a LIF's input holds


class StatefulCircuit(Schematic):
    """Attributes:
    period: Ticks from one recording to the next. The chip resets only at powers of two.
    steps: How many of them carry input. A shorter recording is followed by silence.
    ticks: How long one recording takes to leave the last layer.
    """

    def __init__(self, network: StatefulNetwork) -> None:
        self.network, self.period = network, 1 << (network.steps + IDLE_TICKS - 1).bit_length()
        self.steps, self.ticks = self.period - IDLE_TICKS, network.steps + LAYER_TICKS * len(network.layers)
        super().__init__(network.nodes * network.features)
        self.cycle = self.period
        for depth, (layer, edges) in enumerate(zip(network.layers, network.edges, strict=True)):
            self._add_current(depth, layer, edges)
            self._add_populations(depth, layer)

    def _add_clock(self, depth: int, name: str, heard_at: int, *channels: Channel) -> None:
        """The channels' ticks are steps. Their spikes arrive with the layer's tick `heard_at`."""
        self._add_source(depth, name, LAYER_TICKS * depth + heard_at - 1, *channels)

    def _add_current(self, depth: int, layer: StatefulLayer, edges: csr_matrix) -> None:
        nodes, below = self.network.nodes, layer_name(depth - 1, "prediction") if depth else "input"
        gathering = synapses.for_each_neuron(edges, self.populations[below].size // nodes)
        channels, running = len(layer.weight) // len(layer.keep), (1, range(self.steps))
        self._add(depth, "gathered", "relay", nodes * channels)
        self.projections.append(Projection(below, (layer_name(depth, "gathered"),), gathering, -layer.gather_shift))

        self._add(depth, "traces", "product", nodes * len(layer.weight), exp=0)
        taking, keeping = (
            np.kron(layer.take[:, None], np.eye(channels, dtype=int)),
            np.diag(layer.keep.repeat(channels)),
        )
        self._join(depth, "gathered", "traces", synapses.at_each_node(taking, nodes), -TRACE_SHIFT)
        if layer.keep.any():
            self._join(depth, "traces", "traces", synapses.at_each_node(keeping, nodes), -TRACE_SHIFT)
        self._add_clock(depth, "traces_clock", 2, running)
        self._join(depth, "traces_clock", "traces*", synapses.tiled(np.ones((len(layer.weight), 1)), nodes))

        self._add(depth, "scaled", "product", nodes * len(layer.bias), exp=layer.gain_shift)
        # Lava drops the lowest bit of weights of mixed sign, so those are doubled and their sums halved.
        doubled = 2 * layer.weight.T.astype(np.int32)
        self._join(depth, "traces", "scaled", synapses.at_each_node(doubled, nodes), -1 - layer.sum_shift)
        self._add_clock(depth, "gain_clock", 3, running)
        self._join(depth, "gain_clock", "scaled*", synapses.tiled(layer.gain[:, None], nodes))

    def _add_populations(self, depth: int, layer: StatefulLayer) -> None:
        nodes, neurons, running = self.network.nodes, layer.neurons, range(self.steps)
        size, first_tick = nodes * len(layer.bias), 1 + LAYER_TICKS * (depth + 1)
        reset = {"reset_interval": self.period, "reset_offset": first_tick % self.period}
        # Lava adds 1 to the decay of a current.
        self._add(
            depth,
            "error",
            "lif",
            size,
            du=neurons.current_decay - 1,
            dv=lif.FORGETS,
            vth=neurons.error_threshold,
            **reset,
        )
        self._add(depth, "prediction", "lif", size, du=lif.FORGETS, dv=neurons.decay, vth=neurons.threshold, **reset)
        self._join(depth, "scaled", "error prediction", synapses.one_to_one(size))
        idle = _INHIBITION[0], range(self.steps, self.period)
        self._add_clock(depth, "bias_clock", LAYER_TICKS, (BIAS_RADIX, running), (1, running), idle)
        weights = np.stack([*np.divmod(layer.bias, BIAS_RADIX), np.full_like(layer.bias, _INHIBITION[1])], axis=1)
        self._join(depth, "bias_clock", "error prediction", synapses.tiled(2 * weights, nodes), exponent=-1)
        self._join_loop(depth, size, neurons.gamma)
