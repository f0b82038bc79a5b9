"""A bias towards a class, which no temperature corrects and which ECE can hide."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from spikegraph.calibration.fitting import folds_of

_PRIOR = 2.0  # against the summed NLL. It keeps a class with no calibration node finite.
_CLEAR = 1.5  # standard errors of the held-out NLL. This can change classes, so it must be clearer than the rest.
_MOST_CLASSES, _ROUNDS, _HALVINGS = 200, 30, 20


def _fit(logits: Tensor, labels: Tensor, biased: bool = True) -> tuple[Tensor, Tensor]:
    """Newton's method for the scale s and the biases b of s * logits + b."""
    classes, chosen = logits.shape[1], torch.nn.functional.one_hot(labels, logits.shape[1])
    ridge = torch.cat([logits.new_full((1,), 1e-2), logits.new_full((classes,), _PRIOR if biased else 1e12)])
    moves = torch.zeros_like(ridge)

    def loss(moves: Tensor) -> float:
        nll = cross_entropy((1 + moves[0]) * logits + moves[1:], labels, reduction="sum")
        return float(nll + ridge @ moves.square() / 2)

    for _ in range(_ROUNDS):
        probabilities = ((1 + moves[0]) * logits + moves[1:]).softmax(1)
        centred, errors = logits - (probabilities * logits).sum(1, keepdim=True), probabilities - chosen
        gradient = torch.cat([(errors * logits).sum()[None], errors.sum(0)]) + ridge * moves
        curvature = torch.diag(ridge)
        curvature[0, 0] += (probabilities * centred.square()).sum()
        curvature[0, 1:] = curvature[1:, 0] = (probabilities * centred).sum(0)
        curvature[1:, 1:] += torch.diag(probabilities.sum(0)) - probabilities.t() @ probabilities
        step = torch.linalg.solve(curvature, gradient)
        if gradient @ step < 1e-6:
            break
        before, tries = loss(moves), (moves - step / 2**halving for halving in range(_HALVINGS))
        moves = next((each for each in tries if loss(each) < before), moves)
    return 1 + moves[0], moves[1:]


def clear_bias(tempered: Tensor, labels: Tensor) -> Tensor | None:
    """What to add to these logits, if that clearly lowers their cross-validated NLL."""
    if tempered.shape[1] > _MOST_CLASSES:
        return None
    folds, losses = folds_of(len(labels)), tempered.new_empty(2, len(labels))
    for fold in folds.unique():
        held = folds == fold
        for biased, row in enumerate(losses):
            scale, bias = _fit(tempered[~held], labels[~held], bool(biased))
            row[held] = cross_entropy(scale * tempered[held] + bias, labels[held], reduction="none")
    spread, gain = torch.std_mean(losses[0] - losses[1])
    scale, bias = _fit(tempered, labels)
    return bias / scale if gain > _CLEAR * spread / len(labels) ** 0.5 + 1e-6 and scale > 1e-3 else None
