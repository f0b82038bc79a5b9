"""The score for "probably wrong": the calibrator's odds of a mistake, corrected by a logistic model of the rest."""

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from spikegraph.calibration.fitting import State, minimise
from spikegraph.uncertainty.scores import Evidence, propagate

_RIDGE = 10.0  # against the summed log-loss. With few validation nodes the score stays near 1 - confidence.
_CERTAIN = 1e-7
_REACH = 4  # standard deviations


def _features(evidence: Evidence, probabilities: Tensor, pc_errors: bool) -> Tensor:
    readout, (confidence, predicted) = evidence.readout, probabilities.double().max(1, keepdim=True)
    near = propagate(readout, probabilities.double(), rounds=1)
    far = propagate(readout, near, rounds=7)
    doubts = (1 - torch.cat([confidence, near.gather(1, predicted), far.gather(1, predicted)], dim=1)).logit(_CERTAIN)
    others = [evidence.energy, (evidence.spread + 1e-3).log(), evidence.likeness.nan_to_num(), readout.degree.log1p()]
    return torch.cat([doubts, torch.stack(others, dim=1), *([evidence.observed.signals()] if pc_errors else [])], dim=1)


class MistakeScore:
    """Fitted on the validation nodes, `index`."""

    def __init__(
        self, evidence: Evidence, probabilities: Tensor, index: Tensor, labels: Tensor, pc_errors: bool = True
    ) -> None:
        self._pc_errors = pc_errors
        features, wrong = (
            _features(evidence, probabilities, pc_errors)[index],
            (probabilities[index].argmax(1) != labels).double(),
        )
        self._spread, self._mean = torch.std_mean(features, dim=0, correction=0)

        def loss(state: State) -> Tensor:
            penalty = _RIDGE * (state["weights"].square().sum() + state["bias"].square().sum()) / len(wrong)
            return binary_cross_entropy_with_logits(self._log_odds(features, state), wrong) + penalty

        self._state = minimise(loss, {"weights": torch.zeros_like(self._mean), "bias": wrong.new_zeros(1)})

    def _log_odds(self, features: Tensor, state: State) -> Tensor:
        standard = ((features - self._mean) / self._spread.where(self._spread > 1e-9, torch.inf)).clamp(-_REACH, _REACH)
        return features[:, 0] + standard @ state["weights"] + state["bias"]

    def __call__(self, evidence: Evidence, probabilities: Tensor) -> Tensor:
        """Each node's probability of being misclassified."""
        return self._log_odds(_features(evidence, probabilities, self._pc_errors), self._state).sigmoid()
