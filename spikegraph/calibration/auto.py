"""The calibrator that chooses, by cross-validation on the calibration nodes."""

from typing import Any

import torch
from torch import Tensor

from spikegraph import calibration
from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State, folds_of, sample_of
from spikegraph.calibration.readout import Labelled, Readout

Member = tuple[str, dict[str, Any]]

# None changes a node's class, and each reads only what `Readout.of_nodes` keeps.
_MEMBERS: tuple[Member, ...] = (
    ("temperature", {}),
    ("ets", {}),
    ("simi-mailbox", {"clusters": 5, "lam": 0.0, "shrinkage": 10.0}),
    ("node-wise", {"ridge": 100.0}),
    ("node-wise", {"ridge": 30.0}),
    ("node-wise", {"ridge": 10.0}),
)
# A choice is the mean of some members' probabilities.
_CHOICES = ((1,), (2,), (3,), (4,), (5,), (1, 5), (2, 5))
_FEWEST_NODES, _MOST_NODES = 50, 20_000
_CLEAR = 1.0  # standard errors by which a choice must beat the global temperature


def _fitted(member: Member, readout: Readout, known: Labelled) -> Calibrator:
    return calibration.create(member[0], **member[1])._fit_checked(readout, known)


def _held_out(readout: Readout, labels: Tensor) -> Tensor:
    """[members, nodes]: the probability of each node's label, from the members fitted without its fold."""
    folds, nodes = folds_of(len(labels)), torch.arange(len(labels))
    known, of_label = Labelled(nodes, labels, nodes[:0]), readout.logits.new_empty(len(_MEMBERS), len(labels))
    for fold in folds.unique():
        held = folds == fold
        for number, member in enumerate(_MEMBERS):
            of_label[number, held] = _fitted(member, readout, known.at(~held))._probabilities(readout)[
                held, labels[held]
            ]
    return of_label


class Auto(Calibrator):
    """The method, or mean of two, with the least held-out NLL. It stays with one temperature unless that is clearly beaten."""

    name = "auto"

    def _fit(self, readout: Readout, known: Labelled) -> State:
        self.settings["chose"] = "temperature"
        if len(known.index) < _FEWEST_NODES:
            return {}
        sample = known.at(sample_of(len(known.index), _MOST_NODES))
        of_label = _held_out(readout.of_nodes(sample.index), sample.labels).clamp_min(1e-12)
        gains = torch.stack([(of_label[list(choice)].mean(0) / of_label[0]).log() for choice in _CHOICES])
        spread, mean = torch.std_mean(gains, dim=1)
        clear = mean > _CLEAR * spread / len(sample.index) ** 0.5 + 1e-6
        if not clear.any():
            return {}
        members = [_fitted(_MEMBERS[number], readout, known) for number in _CHOICES[int(mean.where(clear, 0).argmax())]]
        self.settings["chose"] = " + ".join(member.name for member in members)
        for member in members:
            self.settings |= member.settings
        return {f"{member.name}.{key}": value for member in members for key, value in member._state.items()}

    def _predict(self, readout: Readout) -> Tensor:
        members = [calibration.create(name) for name in self.settings["chose"].split(" + ")]
        for member in members:
            prefix = f"{member.name}."
            member._classes, member.settings = self._classes, self.settings
            member._state = {
                key.removeprefix(prefix): value for key, value in self._state.items() if key.startswith(prefix)
            }
        return torch.stack([member._probabilities(readout) for member in members]).mean(0)
