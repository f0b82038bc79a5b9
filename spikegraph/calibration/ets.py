"""Ensemble temperature scaling (Zhang et al. 2020)."""

import torch
from torch import Tensor

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State
from spikegraph.calibration.readout import Labelled, Readout

_ROUNDS = 500


class Ets(Calibrator):
    """The mix of softmax(z / T), softmax(z) and the uniform distribution that has the least NLL."""

    name = "ets"

    def _parts(self, logits: Tensor) -> Tensor:
        return torch.stack([logits / self.temperature, logits, torch.zeros_like(logits)]).softmax(2).permute(1, 2, 0)

    def _fit(self, readout: Readout, known: Labelled) -> State:
        of_label = self._parts(readout.logits[known.index])[torch.arange(len(known.labels)), known.labels]
        fractions = of_label.new_tensor([0.9, 0.05, 0.05])
        for _ in range(_ROUNDS):  # expectation-maximisation, which stays on the simplex
            fractions = (of_label * fractions / (of_label @ fractions)[:, None]).mean(0)
        # With no weight left on the logits, every class would tie.
        return {"shares": fractions.lerp(of_label.new_tensor([1, 0, 0]), 1e-3)}

    def _predict(self, readout: Readout) -> Tensor:
        return self._parts(readout.logits) @ self._state["shares"]
