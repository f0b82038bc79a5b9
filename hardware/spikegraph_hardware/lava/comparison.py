"""Hold Lava's spikes against the integer reference."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware import reference
from spikegraph_hardware.network import Network, Spikes


@dataclass
class LayerTally:
    compared: int = 0  # one for each neuron and step, spike or silence
    mismatched: int = 0
    # As Lava counted them:
    emitted_spikes: int = 0
    prediction_spikes: int = 0
    error_spikes: int = 0

    def add(self, seen: Spikes, expected: Spikes) -> None:
        self.compared += expected.levels.size
        # The populations' inner spikes are compared by their totals. A wrong output changes those too.
        self.mismatched += max(
            int((seen.levels != expected.levels).sum()),
            abs(seen.prediction_spikes - expected.prediction_spikes) + abs(seen.error_spikes - expected.error_spikes),
        )
        self.emitted_spikes += int(np.count_nonzero(seen.levels))
        self.prediction_spikes += seen.prediction_spikes
        self.error_spikes += seen.error_spikes


class Comparison:
    def __init__(self, depth: int) -> None:
        self.layers = [LayerTally() for _ in range(depth)]

    @property
    def compared(self) -> int:
        return sum(layer.compared for layer in self.layers)

    @property
    def mismatched(self) -> int:
        return sum(layer.mismatched for layer in self.layers)

    def add(self, network: Network, steps: Iterable[list[Spikes]]) -> NDArray:
        """Compare one Lava run, and return its last layer's levels summed over the steps."""
        counts = np.zeros(network.layers[-1].shape, np.int64)
        for seen, expected in zip(steps, reference.simulate(network), strict=True):
            for tally, *pair in zip(self.layers, seen, expected, strict=True):
                tally.add(*pair)
            counts += seen[-1].levels
        return counts
