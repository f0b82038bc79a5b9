"""Scores for predicted probabilities. Each takes [nodes, classes] probabilities and returns a float."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spikegraph.errors import InputError
from spikegraph.settings import require_count

__all__ = ["accuracy", "brier", "ece", "ece_floor", "nll", "summary"]

BINS = 15
_FLOOR_DRAWS = 200
_SMALLEST_PROBABILITY = 1e-12  # keeps the NLL of a certain mistake finite


def _array(values: ArrayLike) -> NDArray:
    return np.asarray(values.detach().cpu() if hasattr(values, "detach") else values)


def _probabilities(values: ArrayLike) -> NDArray:
    probabilities = _array(values).astype(np.float64)
    if probabilities.ndim != 2 or probabilities.size == 0:
        raise InputError(f"Probabilities must have shape [nodes, classes], not {list(probabilities.shape)}.")
    valid = (probabilities >= 0).all(1) & np.isclose(probabilities.sum(1), 1, atol=1e-2)
    if not valid.all():
        raise InputError(
            f"Row {valid.argmin()} is not a set of probabilities that sum to 1. For logits, apply softmax first."
        )
    return probabilities


def _checked(values: ArrayLike, labels: ArrayLike) -> tuple[NDArray, NDArray]:
    probabilities, classes = _probabilities(values), _array(labels)
    if classes.shape != probabilities.shape[:1]:
        raise InputError(f"Labels must have shape [{len(probabilities)}], not {list(classes.shape)}.")
    if not np.isin(classes, np.arange(probabilities.shape[1])).all():
        raise InputError(f"Labels must be whole numbers from 0 to {probabilities.shape[1] - 1}.")
    return probabilities, classes.astype(np.int64)


def _binned_gap(confidence: NDArray, correct: NDArray, bins: int) -> float:
    require_count("bins", bins)
    members = np.minimum((confidence * bins).astype(np.int64), bins - 1)
    return float(np.abs(np.bincount(members, correct - confidence)).sum() / len(confidence))


def accuracy(probabilities: ArrayLike, labels: ArrayLike) -> float:
    predicted, classes = _checked(probabilities, labels)
    return float((predicted.argmax(1) == classes).mean())


def ece(probabilities: ArrayLike, labels: ArrayLike, bins: int = BINS) -> float:
    """Expected calibration error over equal-width confidence bins. A confidence of 1 is in the last."""
    predicted, classes = _checked(probabilities, labels)
    return _binned_gap(predicted.max(1), predicted.argmax(1) == classes, bins)


def ece_floor(probabilities: ArrayLike, bins: int = BINS) -> float:
    """The ECE that a perfectly calibrated model with these confidences scores, by chance alone, on average."""
    confidence = _probabilities(probabilities).max(1)
    generator = np.random.default_rng(0)
    draws = (generator.random(len(confidence)) < confidence for _ in range(_FLOOR_DRAWS))
    return float(np.mean([_binned_gap(confidence, correct, bins) for correct in draws]))


def nll(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Mean negative log-likelihood of the labels, in nats."""
    predicted, classes = _checked(probabilities, labels)
    return float(-np.log(predicted[np.arange(len(classes)), classes].clip(_SMALLEST_PROBABILITY)).mean())


def brier(probabilities: ArrayLike, labels: ArrayLike) -> float:
    """Squared distance from the one-hot label: summed over classes, averaged over nodes."""
    predicted, classes = _checked(probabilities, labels)
    predicted[np.arange(len(classes)), classes] -= 1
    return float(np.square(predicted).sum(1).mean())


def summary(probabilities: ArrayLike, labels: ArrayLike) -> dict[str, float]:
    """Every score, by name."""
    return {
        "accuracy": accuracy(probabilities, labels),
        "ece": ece(probabilities, labels),
        "ece_floor": ece_floor(probabilities),
        "nll": nll(probabilities, labels),
        "brier": brier(probabilities, labels),
    }
