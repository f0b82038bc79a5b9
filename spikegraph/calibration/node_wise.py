"""A temperature for each node: its logarithm is linear in the node's context and in the model's own signals."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax, softmax

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.inputs import Labelled
from spikegraph_hardware.calibration.any_model import Parameters
from spikegraph_hardware.calibration.node_wise import features_of, sharpened
from spikegraph_hardware.calibration.readout import Readout

_ROUNDS, _HALVINGS = 20, 10


def _fisher_scoring(logits: NDArray, labels: NDArray, features: NDArray, ridge: NDArray) -> NDArray:
    at_label = np.arange(len(labels)), labels

    def loss(weights: NDArray) -> float:
        return ridge @ weights**2 - log_softmax(sharpened(logits, features, weights), 1)[at_label].sum()

    weights = np.zeros_like(ridge)
    for _ in range(_ROUNDS):
        scaled = sharpened(logits, features, weights)
        behind, probabilities = scaled - scaled[at_label][:, None], softmax(scaled, 1)
        slopes = (probabilities * behind).sum(1)
        variances = (probabilities * (behind - slopes[:, None]) ** 2).sum(1)
        gradient = slopes @ features + 2 * ridge * weights
        step = np.linalg.solve((features.T * variances) @ features + np.diag(2 * ridge), gradient)
        if gradient @ step < 1e-4:
            break
        before, tries = loss(weights), (weights - step / 2**halving for halving in range(_HALVINGS))
        weights = next((each for each in tries if loss(each) < before), weights)
    return weights


class NodeWise(Calibrator):
    """The features are the size and margin of a node's logits, its neighbours' agreement and size, and its degree.

    Args:
        ridge: The pull towards the global temperature, against the summed NLL.
    """

    name = "node-wise"

    def __init__(self, ridge: float = 30.0) -> None:
        super().__init__(ridge=ridge)

    def _fit(self, readout: Readout, known: Labelled) -> Parameters:
        own, labels = readout.of_nodes(known.index.numpy()), known.labels.numpy()
        if (own.logits.argmax(1) == labels).all():
            return {}  # with no mistake to learn from, the fit would run to certainty
        raw = own.context if own.signals is None else np.hstack([own.context, own.signals])
        mean, spread = raw.mean(0), raw.std(0)
        state = {"mean": mean, "spread": np.where(spread > 1e-9, spread, 1.0), "size": np.array(own.typical_size)}
        ridge = np.append(1.0, np.full_like(mean, self._weights["ridge"] + 1e-3))
        weights = _fisher_scoring(own.logits / self.temperature, labels, features_of(own, state), ridge)
        return state | {"weights": weights}
