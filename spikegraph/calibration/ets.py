"""Ensemble temperature scaling (Zhang et al. 2020)."""

import torch

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State
from spikegraph.calibration.inputs import Labelled, logits_at
from spikegraph_hardware.calibration.readout import Readout

_ROUNDS = 500


class Ets(Calibrator):
    """The mix of softmax(z / T), softmax(z) and the uniform distribution that has the least NLL."""

    name = "ets"

    def _fit(self, readout: Readout, known: Labelled) -> State:
        logits = logits_at(readout, known.index)
        parts = torch.stack([logits / self.temperature, logits, torch.zeros_like(logits)], dim=2).softmax(1)
        of_label = parts[torch.arange(len(logits)), known.labels]
        fractions = of_label.new_tensor([0.9, 0.05, 0.05])
        for _ in range(_ROUNDS):  # expectation-maximisation, which stays on the simplex
            fractions = (of_label * fractions / (of_label @ fractions)[:, None]).mean(0)
        # With no weight left on the logits, every class would tie.
        return {"shares": fractions.lerp(of_label.new_tensor([1, 0, 0]), 1e-3)}
