"""The score for "probably wrong": the calibrator's odds of a mistake, corrected by a logistic model of the rest."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from spikegraph.calibration.fitting import State, minimise
from spikegraph.uncertainty.evidence import Evidence, propagate

_RIDGE = 10.0  # against the summed log-loss. With few validation nodes the score stays near 1 - confidence.
_CERTAIN = 1e-7
_REACH = 4  # standard deviations


def _features(evidence: Evidence, probabilities: Tensor) -> Tensor:
    return evidence.derived(probabilities, lambda: _measured(evidence, probabilities))


def _measured(evidence: Evidence, probabilities: Tensor) -> Tensor:
    readout, (confidence, predicted) = evidence.readout, probabilities.double().max(1, keepdim=True)
    near = propagate(readout, probabilities, rounds=1)
    far = propagate(readout, near, rounds=7)
    doubts = (1 - torch.cat([confidence, near.gather(1, predicted), far.gather(1, predicted)], dim=1)).logit(_CERTAIN)
    log_degree = torch.from_numpy(readout.degree).log1p()
    others = [evidence.energy, (evidence.spread + 1e-3).log(), evidence.likeness.nan_to_num(), log_degree]
    return torch.cat([doubts, torch.stack(others, dim=1), evidence.observed.signals()], dim=1)


def _log_odds(features: Tensor, state: State) -> Tensor:
    standard = ((features - state["mistake_mean"]) / state["mistake_spread"]).clamp(-_REACH, _REACH)
    return features[:, 0] + standard @ state["mistake_weights"] + state["mistake_bias"]


def fit_mistakes(evidence: Evidence, probabilities: Tensor, rows: Tensor, labels: Tensor) -> State:
    """On the validation rows. A feature that does not vary there gets no weight."""
    features, wrong = _features(evidence, probabilities)[rows], (probabilities[rows].argmax(1) != labels).double()
    spread, mean = torch.std_mean(features, dim=0, correction=0)
    scaling = {"mistake_mean": mean, "mistake_spread": spread.where(spread > 1e-9, torch.inf)}

    def loss(state: State) -> Tensor:
        penalty = _RIDGE * sum(each.square().sum() for each in state.values()) / len(wrong)
        return binary_cross_entropy_with_logits(_log_odds(features, scaling | state), wrong) + penalty

    return scaling | minimise(loss, {"mistake_weights": torch.zeros_like(mean), "mistake_bias": wrong.new_zeros(1)})


def probably_wrong(state: State, evidence: Evidence, probabilities: Tensor) -> Tensor:
    """Each node's probability of being misclassified."""
    return _log_odds(_features(evidence, probabilities), state).sigmoid()
