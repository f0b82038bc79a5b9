"""Recordings that need no download."""

import torch
from torch_geometric.data import Data

_SIDE, _STEPS = 4, 48
DIRECTIONS = ("down", "left", "right", "up")


def swipes(count: int = 320, seed: int = 0) -> list[Data]:
    """A finger crosses a small grid of touch sensors, which send an event as it arrives and as it leaves.

    Every swipe passes over the same sensors, so counts cannot tell its direction. Only the order of events can.
    """
    generator, line = torch.Generator().manual_seed(seed), torch.arange(float(_SIDE))
    pos, time = torch.cartesian_prod(line, line), torch.arange(float(_STEPS))
    along = dict(zip(DIRECTIONS, (_SIDE - 1 - pos[:, 1], _SIDE - 1 - pos[:, 0], pos[:, 0], pos[:, 1]), strict=True))
    recordings = []
    for number in range(count):
        direction, (start, pace, force) = DIRECTIONS[number % len(DIRECTIONS)], torch.rand(3, generator=generator)
        arrives = 4 + 10 * start + (3 + 4 * pace) * along[direction]
        peaks = arrives[:, None, None] + torch.tensor([[0.0], [4.0]])
        chances = 0.04 + (0.15 + 0.5 * force) * (-(((time - peaks) / 2) ** 2)).exp()
        x = torch.rand(chances.shape, generator=generator) < chances
        recordings.append(Data(x, y=direction, pos=pos, name=f"swipe {number}", feature_names=["press", "release"]))
    return recordings
