"""What a network did on its input, over all steps: who fired, and how wide its sums were."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware import lif, reference
from spikegraph_hardware.network import UNIT, Layer, Network

# The signed widths in Lava's source. Its simulator enforces none of them.
DECLARED_BITS = {
    "sum": 32,  # within a Sparse, before its shift
    "message": 16,  # what a Sparse hands on
    "total": 16,
    "product": 24,  # a ProdNeuron's: the total times its gain
    "neuron_input": 16,  # a LIF's
    "error_current": 16,  # a bound on it; it passes through a Sparse to a LIF
}


@dataclass(frozen=True)
class Width:
    layer: int
    value: str
    largest: int
    bits: int
    declared_bits: int

    @property
    def fits(self) -> bool:
        return self.bits <= self.declared_bits


class LayerActivity:
    def __init__(self, layer: Layer, steps: int) -> None:
        self.layer, self.ranges = layer, dict[str, tuple[int, int]]()
        # At how many steps each neuron sent something:
        self.messages = np.zeros((layer.adjacency.shape[1], layer.group), np.min_scalar_type(steps))
        self.outputs = np.zeros(layer.shape, self.messages.dtype)
        self._top_count = steps * layer.neurons.top_level
        self.counts = np.zeros(layer.shape, np.min_scalar_type(self._top_count))  # the levels, summed over the steps

    def add(self, step: reference.LayerStep) -> None:
        for name, ends in step.ranges.items():
            reference.widen(self.ranges, name, *ends)
        self.messages += step.messages_sent
        self.outputs += step.spikes.levels > 0
        self.counts += step.spikes.levels

    def rates(self) -> NDArray:
        return self.counts / self._top_count

    def extremes(self) -> dict[str, tuple[int, ...]]:
        """For each value of `DECLARED_BITS`, the furthest that it went."""
        (least, greatest), neurons = self.ranges["drive"], self.layer.neurons
        current = lif.current_bound(max(-least, greatest), neurons)
        return {**self.ranges, "neuron_input": (least - UNIT, greatest + neurons.gamma), "error_current": (current,)}


class Registers(ABC):
    """How far each layer's values went, against the widths of their registers."""

    declared_bits = DECLARED_BITS

    @abstractmethod
    def extremes(self) -> list[dict[str, tuple[int, ...]]]: ...

    def widths(self) -> list[Width]:
        widths = []
        for depth, extremes in enumerate(self.extremes(), start=1):
            for name, declared in self.declared_bits.items():
                ends = extremes[name]
                bits = 1 + max(max(end, ~end).bit_length() for end in ends)
                widths.append(Width(depth, name, max(map(abs, ends)), bits, declared))
        return widths

    def checks(self) -> dict[str, bool]:
        too_wide = {width.value for width in self.widths() if not width.fits}
        return {"sums_fit": too_wide <= {"error_current"}, "error_current_fits": "error_current" not in too_wide}

    def overflows(self) -> list[str]:
        return [
            f"Layer {width.layer}: the {width.value.replace('_', ' ')} reaches {width.largest:,}, which takes "
            f"{width.bits} bits where Lava declares {width.declared_bits}. A chip could give other spikes."
            for width in self.widths()
            if not width.fits
        ]


class Activity(Registers):
    def __init__(self, network: Network) -> None:
        self.layers = [LayerActivity(layer, network.inputs.steps) for layer in network.layers]
        for steps in reference.trace(network):
            for layer, step in zip(self.layers, steps, strict=True):
                layer.add(step)

    @property
    def counts(self) -> NDArray:
        """A copy of the last layer's, [nodes, width]."""
        return self.layers[-1].counts.astype(np.int64)

    def extremes(self) -> list[dict[str, tuple[int, ...]]]:
        return [layer.extremes() for layer in self.layers]
