"""Multi-class isotonic regression (Zhang et al. 2020)."""

import torch
from sklearn.isotonic import IsotonicRegression
from torch.nn.functional import one_hot

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State
from spikegraph.calibration.inputs import Labelled
from spikegraph_hardware.calibration.readout import Readout


class Irm(Calibrator):
    """One rising map from probability to frequency, fitted on all classes pooled."""

    name = "irm"

    def _fit(self, readout: Readout, known: Labelled) -> State:
        probabilities = self._tempered(readout, known.index).softmax(1)
        outcomes = one_hot(known.labels, probabilities.shape[1]).double()
        fitted = IsotonicRegression().fit(probabilities.flatten().numpy(), outcomes.flatten().numpy())
        return {"probabilities": torch.tensor(fitted.X_thresholds_), "frequencies": torch.tensor(fitted.y_thresholds_)}
