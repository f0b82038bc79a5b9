"""Multi-class isotonic regression (Zhang et al. 2020)."""

import numpy as np
import torch
from sklearn.isotonic import IsotonicRegression
from torch import Tensor
from torch.nn.functional import one_hot

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State
from spikegraph.calibration.readout import Labelled, Readout

_TIE_BREAK = 1e-3  # of p: it orders the classes on a flat step of the map, and keeps each above zero


class Irm(Calibrator):
    """One rising map from probability to frequency, fitted on all classes pooled."""

    name = "irm"

    def _fit(self, readout: Readout, known: Labelled) -> State:
        probabilities = self._tempered(readout, known.index).softmax(1)
        outcomes = one_hot(known.labels, probabilities.shape[1]).double()
        fitted = IsotonicRegression().fit(probabilities.flatten().numpy(), outcomes.flatten().numpy())
        return {"probabilities": torch.tensor(fitted.X_thresholds_), "frequencies": torch.tensor(fitted.y_thresholds_)}

    def _predict(self, readout: Readout) -> Tensor:
        probabilities = self._tempered(readout).softmax(1)
        mapped = np.interp(probabilities, self._state["probabilities"], self._state["frequencies"])
        scores = torch.from_numpy(mapped) + _TIE_BREAK * probabilities
        return scores / scores.sum(1, keepdim=True)
