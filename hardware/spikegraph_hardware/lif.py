"""The error and prediction populations in the fixed-point arithmetic of Lava's LIF."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegraph_hardware.network import UNIT, Neurons

DECAY_UNIT = 4096
FORGETS = DECAY_UNIT - 1  # the greatest decay: nothing outlasts an iteration
VOLTAGE_SHIFT = 6  # inputs and thresholds are multiplied by 64
VOLTAGE_LIMIT = 2**23 - 1
CURRENT_LIMIT = 2**23 >> VOLTAGE_SHIFT  # an input beyond it wraps round
ALPHA_SHIFT = 8
# The loop from prediction to error and back crosses two synapses, each with a delay of one tick.
TICKS_PER_ITERATION = 2


class Outcome(NamedTuple):
    """For each neuron: the level it emitted, and both populations' spike counts."""

    levels: NDArray
    prediction_spikes: NDArray
    error_spikes: NDArray


def _iterate(voltage: NDArray, current: NDArray, decay: int, threshold: int) -> tuple[NDArray, NDArray]:
    size = np.abs(voltage)
    for _ in range(TICKS_PER_ITERATION):
        size = (size * (DECAY_UNIT - decay)) >> 12  # Lava's decay rounds towards zero
    voltage = np.clip(np.sign(voltage) * size + (current << VOLTAGE_SHIFT), -VOLTAGE_LIMIT, VOLTAGE_LIMIT)
    spikes = voltage > threshold << VOLTAGE_SHIFT
    return voltage * ~spikes, spikes


def iterations(drive: NDArray, neurons: Neurons) -> Iterator[tuple[NDArray, NDArray]]:
    """The error and prediction spikes of each iteration, from rest. The first error is zero, since Z starts as P."""
    drive = drive.astype(np.int64)
    error, prediction = (neurons.error_decay, neurons.error_threshold), (neurons.decay, neurons.threshold)
    error_voltage = current = np.zeros_like(drive)
    prediction_voltage, predicted = _iterate(np.zeros_like(drive), drive, *prediction)
    yield np.zeros_like(predicted), predicted
    for _ in range(neurons.iterations - 1):
        current = (neurons.alpha * current >> ALPHA_SHIFT) + drive - UNIT * predicted
        received = ((current + CURRENT_LIMIT) & (2 * CURRENT_LIMIT - 1)) - CURRENT_LIMIT
        error_voltage, erred = _iterate(error_voltage, received, *error)
        prediction_voltage, predicted = _iterate(prediction_voltage, drive + neurons.gamma * erred, *prediction)
        yield erred, predicted


def settle(drive: NDArray, neurons: Neurons) -> Outcome:
    prediction_spikes, error_spikes = np.zeros(drive.shape, np.uint8), np.zeros(drive.shape, np.uint8)
    for erred, predicted in iterations(drive, neurons):
        prediction_spikes += predicted
        error_spikes += erred
    levels = prediction_spikes if neurons.emit == "count" else predicted.astype(np.uint8)
    return Outcome(levels, prediction_spikes, error_spikes)


def silent_drives(neurons: Neurons) -> tuple[int, int]:
    """The ends of a range of drives that lift neither population over its threshold."""
    outcome = settle(np.arange(max(neurons.threshold, neurons.error_threshold) + 2), neurons)
    first_to_fire = int(np.flatnonzero(outcome.prediction_spikes | outcome.error_spikes)[0])
    return -(CURRENT_LIMIT // neurons.iterations) + 1, first_to_fire - 1


def current_bound(drive: int, neurons: Neurons) -> int:
    """No error current is further from 0 at this drive, or at one nearer to 0."""
    return int((abs(drive) + UNIT) * sum((neurons.alpha / UNIT) ** age for age in range(neurons.iterations - 1)))
