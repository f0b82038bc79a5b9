"""The update in floats, and its outcome at every drive of a grid. spikegraph_hardware.lif has it in integers."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor, nn

from spikegraph.neurons.modules import Step, build, from_rest, stateless
from spikegraph.neurons.pair import Pair

GRID = 256  # drives are rounded to multiples of 1 / GRID
ZERO_INDEX = GRID * 8  # and clipped to [-8, 8)


def grid_index(drive: Tensor) -> Tensor:
    return (drive * GRID).round_().clamp_(-ZERO_INDEX, ZERO_INDEX - 1).int().add_(ZERO_INDEX)


def grid_drive(index: Tensor) -> Tensor:
    return (index - ZERO_INDEX).float() / GRID


def every_drive(device: torch.device) -> Tensor:
    return grid_drive(torch.arange(2 * ZERO_INDEX, device=device))


class Iteration(NamedTuple):
    error_spikes: Tensor
    prediction_spikes: Tensor


def iterate(pair: Pair, drive: Tensor, error: Step, prediction: Step) -> Iterator[Iteration]:
    estimate = drive
    for _ in range(pair.iterations):
        error_spikes = error(drive - estimate)
        estimate = prediction(drive + pair.gamma * error_spikes)
        yield Iteration(error_spikes, estimate)


def emitted(pair: Pair, iterations: Iterable[Iteration]) -> Tensor:
    """The level: the last prediction spike, or the count of them."""
    level = torch.zeros(())
    for _, spikes in iterations:
        level = level + spikes if pair.emit == "count" else spikes
    return level


class Carried(NamedTuple):
    """Both populations after a step in time. Each is [nodes, width]."""

    current: Tensor  # the error neuron's
    voltage: Tensor  # the prediction neuron's, before a spike resets it
    error_spikes: Tensor
    prediction_spikes: Tensor


def advance(pair: Pair, error: nn.Module, prediction: nn.Module, drive: Tensor, before: Carried) -> Carried:
    """One iteration. Each population hears the other's spikes of the step before, as it would on a chip."""
    error_spikes, current, _ = stateless(error, drive - before.prediction_spikes, before.current, before.current)
    spikes, voltage = stateless(prediction, drive + pair.gamma * before.error_spikes, before.voltage)
    return Carried(current, voltage, error_spikes, spikes)


class Tables(NamedTuple):
    """At each drive of the grid, as uint8. From rest, the outcome depends on the drive alone."""

    levels: Tensor
    error_spikes: Tensor


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def tabulate(pair: Pair, device: torch.device) -> Tables:
    drive = every_drive(torch.device("cpu"))
    trace = list(iterate(pair, drive, *(from_rest(build(each), drive) for each in (pair.error, pair.prediction))))
    errors = torch.stack([each.error_spikes for each in trace]).sum(0)
    return Tables(emitted(pair, trace).to(device, torch.uint8), errors.to(device, torch.uint8))
