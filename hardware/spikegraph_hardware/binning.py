"""A recording to graded input spikes, and its steps to the readout's windows. Both run on the host."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware.encoder import TOP_GRADE


@dataclass(frozen=True)
class Timing:
    stride: int = 1  # so many of the recording's steps make one of the network's
    window: int = 1  # and so many of those a window
    windows: int = 1  # the last takes whatever a long recording has left
    lead: int = 0  # the first is longer by so many steps, which come before the signal

    def _ends(self) -> NDArray:
        return self.lead + self.window * np.arange(1, self.windows + 1)

    def steps_in_windows(self, lengths: NDArray) -> NDArray:
        """[recordings, windows], from their lengths in the network's steps."""
        return np.diff(np.minimum(lengths[:, None], self._ends()[:-1]), prepend=0, append=lengths[:, None])

    def window_of(self, step: int) -> int:
        return min(max(step - self.lead, 0) // self.window, self.windows - 1)

    def spans(self, start: int, stop: int) -> list[tuple[int, slice]]:
        """Each window that these steps reach into, and its part of them."""
        first, last = self.window_of(start), self.window_of(stop - 1)
        ends = [start, *self._ends()[first:last].tolist(), stop]
        return [(first + at, slice(ends[at] - start, ends[at + 1] - start)) for at in range(len(ends) - 1)]

    def decision_steps(self, lengths: NDArray) -> NDArray:
        """[recordings, windows]: how many of a recording's own steps have passed when each window ends."""
        steps = np.minimum(lengths[:, None], self.stride * self._ends())
        steps[:, -1] = lengths
        return steps


@dataclass(frozen=True)
class Layout:
    """What the training data fixes of a readout's shape."""

    nodes: int  # of the one graph that all share, whose nodes the readout knows apart; 0 where it pools them
    typical_nodes: float
    timing: Timing

    def misfit(self, shape: Sequence[int], features: int, timed: bool) -> str | None:
        """If the model cannot take an x of this shape, the shape that it can."""
        fits = len(shape) == 2 + timed and shape[1] == features and self.nodes in (0, shape[0])
        return None if fits else f"[{self.nodes or 'nodes'}, {features}{', steps' * timed}]"


def binned(x: NDArray, stride: int) -> NDArray:
    """[nodes, features, steps] as the means of `stride` steps, [nodes, fewer steps, features]."""
    starts = np.arange(0, x.shape[2], stride)
    sums = np.add.reduceat(x, starts, axis=2, dtype=np.float64)
    return (sums / np.diff(starts, append=x.shape[2])).transpose(0, 2, 1)


def compressed(values: NDArray, origin: NDArray) -> NDArray:
    """A square root gives counts an even noise, and keeps a weak signal from drowning beside a strong one."""
    return np.sign(values - origin) * np.sqrt(np.abs(values - origin))


@dataclass(frozen=True)
class Binning:
    stride: int
    origin: NDArray  # [features]
    low: NDArray  # the range of the compressed values
    high: NDArray
    peak_rate: float

    def __call__(self, x: NDArray) -> NDArray:
        """[nodes, features, steps] to spikes of up to 255, [nodes, the network's steps, features]."""
        span = self.high.astype(np.float64) - self.low
        rates = (compressed(binned(x, self.stride), self.origin) - self.low) / np.where(span > 0, span, np.inf)
        return np.rint(rates.clip(0, 1) * (self.peak_rate * TOP_GRADE)).astype(np.uint8, order="C")
