"""Simi-Mailbox: a temperature for each cluster of nodes alike in confidence and neighbourhood affinity."""

import math
from dataclasses import dataclass
from itertools import product

import torch
from sklearn.cluster import KMeans
from threadpoolctl import threadpool_limits
from torch import Tensor

from spikegraph.calibration.base import Calibrator, Labelled, Readout
from spikegraph.errors import InputError
from spikegraph.settings import require_count

# The choices for cross-validation, most cautious first.
_CLUSTERS = (2, 3, 5, 10, 15)
_LAMBDAS = (0.0, 0.1, 1.0, 10.0, 50.0)
_SHRINKAGES = (100.0, 30.0, 10.0, 3.0, 0.0)
_FOLDS = 5
# Equation 10 is a sum over clusters, each a function of one temperature. A grid of log(T / global T) finds
# each one's least value with no learning rate, and one table of losses then serves every setting and fold.
_OFFSETS = torch.linspace(-1.5, 1.5, 121, dtype=torch.float64)
_EDGE_BLOCK = 2**14


def affinity(readout: Readout) -> Tensor:
    """Equation 8: the mean of sigmoid(z_i · z_j) over the neighbours j that send to i. NaN with none."""
    logits, edges = readout.logits, readout.edge_index
    edges = edges[:, edges[0] != edges[1]]
    total = logits.new_zeros(len(logits))
    for sources, targets in edges.split(_EDGE_BLOCK, dim=1):
        total.index_add_(0, targets, (logits[sources] * logits[targets]).sum(1).sigmoid())
    return total / torch.bincount(edges[1], minlength=len(logits))


def _points(readout: Readout, affinities: Tensor, scaling: Tensor) -> Tensor:
    """[confidence, scaled affinity]. A node with no neighbours takes the typical affinity."""
    low, span, typical = scaling.tolist()
    return torch.stack([readout.logits.softmax(1).amax(1), (affinities.nan_to_num(typical) - low) / span], dim=1)


def _centroids(points: Tensor, clusters: int) -> Tensor:
    rounded = points.round(decimals=6)  # KMeans cannot tell nearer points apart
    distinct = len(rounded[:, 0].add(rounded[:, 1] * math.pi).unique())
    with threadpool_limits(1):  # with more threads, the order of its sums varies from run to run
        means = KMeans(min(clusters, distinct), n_init=1, random_state=0).fit(rounded.numpy())
    return torch.from_numpy(means.cluster_centers_)


def _nearest(points: Tensor, centroids: Tensor) -> Tensor:
    return torch.cdist(points, centroids, compute_mode="donot_use_mm_for_euclid_dist").argmin(1)


def _sum_by(groups: Tensor, values: Tensor, count: int) -> Tensor:
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)


@dataclass(frozen=True)
class _Evidence:
    """For one clustering, what equation 10 needs at each candidate temperature."""

    confidence: Tensor  # [clusters, offsets]: the mean over all of a cluster's nodes, which takes no label
    groups: Tensor  # [calibration nodes]
    losses: Tensor  # [calibration nodes, offsets]
    correct: Tensor  # [calibration nodes]

    def best_offsets(self, used: Tensor, penalties: list[tuple[float, float]]) -> Tensor:
        """[penalties, clusters]: each cluster's best place on the grid, from the `used` calibration nodes."""
        groups, count = self.groups[used], len(self.confidence)
        sizes = torch.bincount(groups, minlength=count)
        accuracy = _sum_by(groups, self.correct[used], count) / sizes.clamp_min(1)
        cross_entropy = _sum_by(groups, self.losses[used], count)
        gap = len(groups) * (accuracy[:, None] - self.confidence).square()
        lambdas, shrinkages = torch.tensor(penalties, dtype=torch.float64).t()[:, :, None, None]
        best = (cross_entropy + lambdas * gap + (shrinkages + 1e-9) * _OFFSETS.square()).argmin(2)
        return best.where(sizes > 0, len(_OFFSETS) // 2)  # no calibration node: the global temperature

    def held_out_losses(self, folds: Tensor, penalties: list[tuple[float, float]]) -> Tensor:
        total = self.losses.new_zeros(len(penalties))
        for fold in folds.unique():
            held = folds == fold
            best = self.best_offsets(~held, penalties)
            total += _sum_by(self.groups[held], self.losses[held], len(self.confidence)).gather(1, best.t()).sum(0)
        return total


class SimiMailbox(Calibrator):
    """Equations 8 to 10 of the Simi-Mailbox paper, with each cluster's accuracy from calibration nodes alone.

    Each option left out is chosen by the cross-validated NLL of the calibration nodes.

    Args:
        clusters: How many KMeans clusters.
        lam: The paper's lambda: the weight of the gap between a cluster's accuracy and its confidence.
        shrinkage: The pull of each log-temperature towards the global one. The paper's is 0.
    """

    name = "simi-mailbox"

    def __init__(self, clusters: int | None = None, lam: float | None = None, shrinkage: float | None = None) -> None:
        super().__init__()
        if clusters is not None:
            require_count("clusters", clusters)
        if not all(0 <= weight < math.inf for weight in (lam or 0, shrinkage or 0)):
            raise InputError("lam and shrinkage must be finite and not negative.")
        self._counts = _CLUSTERS if clusters is None else (clusters,)
        self._penalties = list(
            product(_LAMBDAS if lam is None else (lam,), _SHRINKAGES if shrinkage is None else (shrinkage,))
        )

    def _fit(self, readout: Readout, known: Labelled) -> dict[str, Tensor]:
        affinities = affinity(readout)
        present = affinities[affinities.isfinite()] if affinities.isfinite().any() else affinities.new_zeros(1)
        span = present.max() - present.min()
        scaling = torch.stack([present.min(), span.where(span > 1e-9, 1.0), present.mean()])
        points = _points(readout, affinities, scaling)

        temperatures = self.temperature * _OFFSETS.exp()
        behind = readout.logits - readout.logits.amax(1, keepdim=True)
        confidence = torch.stack([1 / (behind / each).exp_().sum(1) for each in temperatures], dim=1)
        losses = -behind[known.index, known.labels, None] / temperatures - confidence[known.index].log()
        correct = (behind[known.index].argmax(1) == known.labels).double()
        folds = torch.randperm(len(correct), generator=torch.Generator().manual_seed(0)) % _FOLDS

        candidates = []
        for count in self._counts:
            centroids = _centroids(points, count)
            groups = _nearest(points, centroids)
            sizes = torch.bincount(groups, minlength=len(centroids)).clamp_min(1)
            mean_confidence = _sum_by(groups, confidence, len(centroids)) / sizes[:, None]
            evidence = _Evidence(mean_confidence, groups[known.index], losses, correct)
            loss, choice = evidence.held_out_losses(folds, self._penalties).min(0)
            candidates.append((loss.item(), self._penalties[choice], centroids, evidence))
        _, (lam, shrinkage), centroids, evidence = min(candidates, key=lambda candidate: candidate[0])
        self.settings |= {"clusters": len(centroids), "lam": lam, "shrinkage": shrinkage}
        best = evidence.best_offsets(folds >= 0, [(lam, shrinkage)])[0]
        return {"scaling": scaling, "centroids": centroids, "temperatures": temperatures[best]}

    def _predict(self, readout: Readout) -> Tensor:
        groups = _nearest(_points(readout, affinity(readout), self._state["scaling"]), self._state["centroids"])
        return (readout.logits / self._state["temperatures"][groups, None]).softmax(1)
