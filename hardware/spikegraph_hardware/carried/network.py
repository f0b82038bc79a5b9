"""The carried network, and its integer reference: the spikes that Lava must reproduce."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse import csr_matrix

from spikegraph_hardware import lif
from spikegraph_hardware.aggregations import BACKBONES
from spikegraph_hardware.binning import Binning
from spikegraph_hardware.blueprint import TOP_EDGE, Loss
from spikegraph_hardware.errors import BundleError
from spikegraph_hardware.graph import Graph
from spikegraph_hardware.network import UNIT

TRACE_SHIFT = 8  # `keep` and `take` are in 256ths


@dataclass(frozen=True)
class CarriedNeurons:
    """Decays are the 4096ths that are lost in a tick."""

    current_decay: int  # of the error neuron's current
    error_threshold: int
    decay: int  # of the prediction neuron's voltage
    threshold: int
    gamma: int


@dataclass(frozen=True)
class CarriedLayer:
    """For input spikes S, [nodes, channels], at one step:

    gathered = (edges @ S) >> gather_shift                  for each group of edges
    trace    = (keep * trace >> 8) + (take * gathered >> 8)     for each time constant
    drive    = ((trace @ weight >> sum_shift) * gain >> gain_shift) + bias
    """

    backbone: str
    edge_scale: float  # the integer edge that stands for a real one of 1
    gather_shift: int
    keep: NDArray  # [traces]
    take: NDArray
    weight: NDArray  # [traces * groups * channels, width]
    sum_shift: int
    gain: NDArray  # [width]
    gain_shift: int
    bias: NDArray
    neurons: CarriedNeurons
    loss: Loss

    def edges(self, graph: Graph) -> csr_matrix:
        edges = real_edges(self.backbone, graph) * self.edge_scale
        edges.data = edges.data.round()
        if edges.max() > TOP_EDGE:
            raise BundleError(
                f"An edge of strength {edges.max() / self.edge_scale:.3g} does not fit the chip's 8-bit weight, which "
                f"holds {TOP_EDGE / self.edge_scale:.3g} at this bundle's scale. Lower it, or export with such a graph."
            )
        edges.eliminate_zeros()
        return edges.astype(np.int32)


def real_edges(backbone: str, graph: Graph) -> csr_matrix:
    """[nodes * groups, nodes]"""
    kind = BACKBONES[backbone]
    groups = kind.groups(kind.adjacency(graph.edge_index, graph.edge_weight, graph.nodes))
    return sparse.vstack(groups, format="csr")[np.arange(len(groups) * graph.nodes).reshape(len(groups), -1).T.ravel()]


@dataclass(frozen=True)
class CarriedBlueprint:
    binning: Binning
    layers: tuple[CarriedLayer, ...]

    def wire(self, graph: Graph, steps: int) -> "CarriedNetwork":
        return CarriedNetwork(self.layers, tuple(layer.edges(graph) for layer in self.layers), steps)


@dataclass(frozen=True)
class CarriedNetwork:
    """The layers on one graph, for recordings of up to so many steps."""

    layers: tuple[CarriedLayer, ...]
    edges: tuple[csr_matrix, ...]
    steps: int

    @property
    def nodes(self) -> int:
        return self.edges[0].shape[1]


class Step(NamedTuple):
    """One layer's values at one step. Each has a row for each node."""

    received: NDArray
    gathered: NDArray
    traces: NDArray
    total: NDArray
    scaled: NDArray  # the drive before its bias
    current: NDArray  # the error neuron's, in the units of a drive
    error: NDArray
    prediction: NDArray


def _decayed(values: NDArray, decay: int) -> NDArray:
    return np.sign(values) * ((np.abs(values) * (lif.DECAY_UNIT - decay)) >> 12)  # Lava rounds towards zero


def _fired(voltage: NDArray, decay: int, current: NDArray, threshold: int) -> tuple[NDArray, NDArray]:
    voltage = np.clip(_decayed(voltage, decay) + current, -lif.VOLTAGE_LIMIT, lif.VOLTAGE_LIMIT)
    spikes = voltage > threshold << lif.VOLTAGE_SHIFT
    return voltage * ~spikes, spikes


class _Running:
    def __init__(self, layer: CarriedLayer, edges: csr_matrix) -> None:
        self.layer, self.edges, nodes = layer, edges.astype(np.int64), edges.shape[1]
        self.traces = np.zeros((nodes, len(layer.keep), len(layer.weight) // len(layer.keep)), np.int64)
        self.current, self.error_voltage, self.voltage = np.zeros((3, nodes, len(layer.bias)), np.int64)
        self.error, self.prediction = np.zeros((2, nodes, len(layer.bias)), bool)

    def step(self, received: NDArray) -> Step:
        layer, neurons, nodes = self.layer, self.layer.neurons, len(received)
        gathered = (self.edges @ received.astype(np.int64)).reshape(nodes, 1, -1) >> layer.gather_shift
        self.traces = (layer.keep[:, None] * self.traces >> TRACE_SHIFT) + (
            layer.take[:, None] * gathered >> TRACE_SHIFT
        )
        traces = self.traces.reshape(nodes, -1)
        # In doubles, which hold these whole numbers exactly and alone have a fast product.
        total = (traces.astype(np.float64) @ layer.weight.astype(np.float64)).astype(np.int64) >> layer.sum_shift
        drive = (scaled := total * layer.gain >> layer.gain_shift) + layer.bias
        owed, helped = drive - UNIT * self.prediction, drive + neurons.gamma * self.error
        self.current = _decayed(self.current, neurons.current_decay) + (owed << lif.VOLTAGE_SHIFT)
        self.error_voltage, self.error = _fired(self.error_voltage, lif.FORGETS, self.current, neurons.error_threshold)
        self.voltage, self.prediction = _fired(
            self.voltage, neurons.decay, helped << lif.VOLTAGE_SHIFT, neurons.threshold
        )
        current = self.current >> lif.VOLTAGE_SHIFT
        return Step(received, gathered[:, 0], traces, total, scaled, current, self.error, self.prediction)


def trace(network: CarriedNetwork, spikes: NDArray) -> Iterator[list[Step]]:
    """For each step of `spikes`, [nodes, steps, features], each layer's values. It starts from rest."""
    layers = [_Running(*pair) for pair in zip(network.layers, network.edges, strict=True)]
    for received in spikes.swapaxes(0, 1):
        steps: list[Step] = []
        for layer in layers:
            steps.append(layer.step(steps[-1].prediction if steps else received))
        yield steps
