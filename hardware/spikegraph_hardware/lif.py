"""The fixed-point arithmetic of Lava's LIF, and a static layer's error and prediction populations in it."""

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
    """For each neuron: the spike count it emitted, and both populations' spike counts."""

    counts: NDArray
    prediction_spikes: NDArray
    error_spikes: NDArray


def decayed(values: NDArray, decay: int, ticks: int = 1) -> NDArray:
    size = np.abs(values)
    for _ in range(ticks):
        size = (size * (DECAY_UNIT - decay)) >> 12  # Lava's decay rounds towards zero
    return np.sign(values) * size


def step(voltage: NDArray, current: NDArray, decay: int, threshold: int, ticks: int = 1) -> tuple[NDArray, NDArray]:
    """The voltage and the spikes after so many ticks. `current` arrives at the last, in the voltage's units."""
    voltage = np.clip(decayed(voltage, decay, ticks) + current, -VOLTAGE_LIMIT, VOLTAGE_LIMIT)
    spikes = voltage > threshold << VOLTAGE_SHIFT
    return voltage * ~spikes, spikes


def _iterate(voltage: NDArray, current: NDArray, decay: int, threshold: int) -> tuple[NDArray, NDArray]:
    return step(voltage, current << VOLTAGE_SHIFT, decay, threshold, TICKS_PER_ITERATION)


def iterations(current: NDArray, neurons: Neurons) -> Iterator[tuple[NDArray, NDArray]]:
    """The error and prediction spikes of each iteration, from rest. The first error is zero, since Z starts as P."""
    current = current.astype(np.int64)
    error, prediction = (neurons.error_decay, neurons.error_threshold), (neurons.decay, neurons.threshold)
    error_voltage = error_current = np.zeros_like(current)
    prediction_voltage, predicted = _iterate(np.zeros_like(current), current, *prediction)
    yield np.zeros_like(predicted), predicted
    for _ in range(neurons.iterations - 1):
        error_current = (neurons.alpha * error_current >> ALPHA_SHIFT) + current - UNIT * predicted
        received = ((error_current + CURRENT_LIMIT) & (2 * CURRENT_LIMIT - 1)) - CURRENT_LIMIT
        error_voltage, erred = _iterate(error_voltage, received, *error)
        prediction_voltage, predicted = _iterate(prediction_voltage, current + neurons.gamma * erred, *prediction)
        yield erred, predicted


def settle(current: NDArray, neurons: Neurons) -> Outcome:
    prediction_spikes, error_spikes = np.zeros(current.shape, np.uint8), np.zeros(current.shape, np.uint8)
    for erred, predicted in iterations(current, neurons):
        prediction_spikes += predicted
        error_spikes += erred
    counts = prediction_spikes if neurons.emit == "count" else predicted.astype(np.uint8)
    return Outcome(counts, prediction_spikes, error_spikes)


def silent_currents(neurons: Neurons) -> tuple[int, int]:
    """The ends of a range of input currents that lift neither population over its threshold."""
    outcome = settle(np.arange(max(neurons.threshold, neurons.error_threshold) + 2), neurons)
    first_to_fire = int(np.flatnonzero(outcome.prediction_spikes | outcome.error_spikes)[0])
    return -(CURRENT_LIMIT // neurons.iterations) + 1, first_to_fire - 1


def error_bound(current: int, neurons: Neurons) -> int:
    """No error current is further from 0 at this input current, or at one nearer to 0."""
    return int((abs(current) + UNIT) * sum((neurons.alpha / UNIT) ** age for age in range(neurons.iterations - 1)))
