"""Vector scaling (Guo et al. 2017)."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State, minimise
from spikegraph.calibration.inputs import Labelled
from spikegraph_hardware.calibration.readout import Readout

_PRIOR = 0.5  # against the summed NLL: enough to keep a class with no calibration node finite


class Vector(Calibrator):
    """softmax(w * z + b), with a weight and a bias for each class."""

    name = "vector"
    can_change_class = True

    def _fit(self, readout: Readout, known: Labelled) -> State:
        logits = self._tempered(readout, known.index)

        def loss(state: State) -> Tensor:
            penalty = _PRIOR * ((state["weight"] - 1).square().sum() + state["bias"].square().sum()) / len(logits)
            return cross_entropy(logits * state["weight"] + state["bias"], known.labels) + penalty

        return minimise(loss, {"weight": torch.ones_like(logits[0]), "bias": torch.zeros_like(logits[0])})
