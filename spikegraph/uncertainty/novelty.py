"""The score for "unlike the training data". It is fitted on familiar nodes alone, and takes no label."""

import torch
from scipy.stats import fisher_exact
from torch import Tensor
from torch.nn.functional import normalize

from spikegraph.calibration.fitting import sample_of
from spikegraph.engines.matrices import Matrix
from spikegraph.uncertainty.scores import Evidence, propagate

_MOST_EXAMPLES, _BLOCK = 1024, 2**14
_UNUSUAL = 0.95  # the quantile of the familiar nodes above which a node is unusual
_DRIFTED_SHARE, _CHANCE = 0.15, 1e-3
_LEAST_VARIANCE = 1e-3
_WEIGHTS = (2, 1, 1, 1, 1)  # the energy is the best single measure
_ROUNDS = 4


def _moments(inputs: Matrix, nodes: Tensor) -> tuple[Tensor, Tensor]:
    rows, shares = inputs.take_rows(nodes), torch.full((len(nodes), 1), 1 / len(nodes))
    mean, mean_square = (rows.with_values(rows.values**power).t() @ shares for power in (1, 2))
    return mean, mean_square - mean.square()


class NoveltyScore:
    """Several measures become tail probabilities among the `familiar` nodes, and Fisher's method joins them."""

    def __init__(self, evidence: Evidence, trained_on: Tensor, familiar: Tensor) -> None:
        self._examples = normalize(evidence.observed.top_rates[trained_on[sample_of(len(trained_on), _MOST_EXAMPLES)]])
        self._input_mean, variance = _moments(evidence.inputs, torch.cat([trained_on, familiar]))
        self._precision = 1 / (variance + variance.mean() + _LEAST_VARIANCE)
        self._norms = [self._norm(each[familiar]) for each in self._measures(evidence)]
        joined = self._joined(evidence)[familiar]
        self._joined_norm = self._norm(joined)
        self._familiar = (joined - self._joined_norm[0]) / self._joined_norm[1]

    @staticmethod
    def _norm(values: Tensor) -> tuple[Tensor, Tensor]:
        mean = values.nanmean(0).nan_to_num()
        return mean, (values - mean).square().nanmean(0).nan_to_num().sqrt().clamp_min(1e-3)

    def _measures(self, evidence: Evidence) -> tuple[Tensor, Tensor]:
        """Odd when high: the energy, the distance to the nearest training node, and unlikeness to the neighbours.

        Odd either way: the features' distance from their mean, and how many are in use. PC errors added nothing.
        """
        observed, inputs, readout = evidence.observed, evidence.inputs, evidence.readout
        nearest = observed.top_rates.new_empty(len(observed.top_rates))
        for block, part in zip(normalize(observed.top_rates).split(_BLOCK), nearest.split(_BLOCK), strict=True):
            torch.amax(block @ self._examples.t(), 1, out=part)
        ones, squares = torch.ones_like(self._precision), inputs.with_values(inputs.values.square())
        distance = (
            squares @ self._precision
            - inputs @ (2 * self._precision * self._input_mean)
            + (self._precision * self._input_mean.square()).sum()
        )
        in_use = inputs.with_values((inputs.values > 0).float()) @ ones
        high = torch.stack([-readout.logits.logsumexp(1), (1 - nearest).clamp_min(0).sqrt(), -evidence.likeness], dim=1)
        either_way = torch.cat([distance.clamp_min(0), in_use], dim=1).log1p()
        return high, either_way.double()

    def _joined(self, evidence: Evidence) -> Tensor:
        high, either_way = (
            ((each - mean) / spread).nan_to_num()
            for each, (mean, spread) in zip(self._measures(evidence), self._norms, strict=True)
        )
        surprise = -torch.special.log_ndtr(-torch.cat([high, either_way.abs()], dim=1)) @ high.new_tensor(_WEIGHTS)
        return propagate(evidence.readout, surprise.log()[:, None], _ROUNDS).flatten()

    def __call__(self, evidence: Evidence) -> Tensor:
        """In standard deviations above the familiar nodes' mean."""
        return (self._joined(evidence) - self._joined_norm[0]) / self._joined_norm[1]

    def drift(self, scores: Tensor) -> float | None:
        """The share of unusual nodes among these scores, if it is clearly more than the familiar nodes have."""
        limit = self._familiar.quantile(_UNUSUAL)
        counts = [[int((each > limit).sum()), int((each <= limit).sum())] for each in (scores, self._familiar)]
        share = counts[0][0] / len(scores)
        return (
            share if share > _DRIFTED_SHARE and fisher_exact(counts, alternative="greater").pvalue < _CHANCE else None
        )
