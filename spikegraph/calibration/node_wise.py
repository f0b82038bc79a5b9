"""A temperature for each node: its logarithm is linear in the node's context and in the model's own signals."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State
from spikegraph.calibration.readout import Labelled, Readout
from spikegraph.errors import InputError

_REACH = 3.0  # of a standardised feature, and of a node's log-temperature from the global one
_ROUNDS, _HALVINGS = 20, 10


def _features(readout: Readout, state: State) -> Tensor:
    """Signals that are not given take their mean."""
    readout = readout.with_size(float(state["size"])) if "size" in state else readout  # format 1 has none
    features, width = readout.context, len(state["mean"])
    if readout.signals is not None and width > features.shape[1]:
        features = torch.cat([features, readout.signals], dim=1)
        if features.shape[1] != width:
            fitted, given = width - readout.context.shape[1], readout.signals.shape[1]
            raise InputError(f"The calibrator was fitted on {fitted} signals, not {given}.")
    given = features.shape[1]
    standard = ((features - state["mean"][:given]) / state["spread"][:given]).clamp(-_REACH, _REACH)
    return pad(pad(standard, (0, width - given)), (1, 0), value=1.0)


def _sharpened(logits: Tensor, features: Tensor, weights: Tensor) -> Tensor:
    return logits * (features @ weights).clamp(-_REACH, _REACH).exp()[:, None]


def _fisher_scoring(logits: Tensor, labels: Tensor, features: Tensor, ridge: Tensor) -> Tensor:
    def loss(weights: Tensor) -> float:
        nll = cross_entropy(_sharpened(logits, features, weights), labels, reduction="sum")
        return float(nll + ridge @ weights.square())

    weights = torch.zeros_like(ridge)
    for _ in range(_ROUNDS):
        scaled = _sharpened(logits, features, weights)
        behind, probabilities = scaled - scaled.gather(1, labels[:, None]), scaled.softmax(1)
        slopes = (probabilities * behind).sum(1)
        variances = (probabilities * (behind - slopes[:, None]).square()).sum(1)
        gradient = slopes @ features + 2 * ridge * weights
        step = torch.linalg.solve((features.t() * variances) @ features + torch.diag(2 * ridge), gradient)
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
    _hops = 1

    def __init__(self, ridge: float = 30.0) -> None:
        super().__init__(ridge=ridge)

    def _local_state(self, readout: Readout) -> State:
        return {"size": self._state.get("size", readout.logits.new_tensor(readout.typical_size))}

    def _fit(self, readout: Readout, known: Labelled) -> State:
        logits = self._tempered(readout, known.index)
        if (logits.argmax(1) == known.labels).all():
            return {}  # with no mistake to learn from, the fit would run to certainty
        raw = readout.context if readout.signals is None else torch.cat([readout.context, readout.signals], dim=1)
        spread, mean = torch.std_mean(raw[known.index], dim=0, correction=0)
        state = {
            "mean": mean,
            "spread": spread.where(spread > 1e-9, 1.0),
            "size": mean.new_tensor(readout.typical_size),
        }
        ridge = pad(torch.full_like(mean, self._weights["ridge"] + 1e-3), (1, 0), value=1.0)
        return state | {"weights": _fisher_scoring(logits, known.labels, _features(readout, state)[known.index], ridge)}

    def _predict(self, readout: Readout) -> Tensor:
        return _sharpened(self._tempered(readout), _features(readout, self._state), self._state["weights"]).softmax(1)
