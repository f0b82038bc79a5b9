"""What is predicted of a row: how it is learnt, calibrated, scored and written."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from spikegraph import metrics
from spikegraph.calibration.base import Calibrator
from spikegraph.data.readers.source import some
from spikegraph.support.errors import InputError

_MOST_CONFUSED = 100  # classes, for a confusion matrix


class Target(ABC):
    """An `output` is the network's, [rows, len(names)], and `y` holds the rows' labels."""

    names: list[str]

    @abstractmethod
    def loss(self, output: Tensor, y: Tensor, smoothing: float = 0.0, weights: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def loss_weights(self, setting: str | tuple[float, ...], y: Tensor) -> Tensor | None:
        """From the setting `class_weights`, and the training labels."""

    @abstractmethod
    def right(self, output: Tensor, y: Tensor) -> Tensor:
        """How many rows count as right, to show progress."""

    @abstractmethod
    def calibrate(self, calibrator: Calibrator, output: Tensor, links: Tensor, rows: Tensor, y: Tensor) -> Calibrator:
        """Fit on these rows. Outputs and links are all that a bundle or a changing graph can give it later."""

    @abstractmethod
    def uncalibrated(self, output: Tensor) -> Tensor: ...

    @abstractmethod
    def scores(self, calibrated: Tensor, y: Tensor) -> dict[str, Any]: ...

    @abstractmethod
    def table(self, row: str, ids: list[str], calibrated: Tensor, bars: Tensor | None = None) -> pd.DataFrame:
        """What users get. Its first column is called `row`. `bars` are conformal thresholds."""

    @abstractmethod
    def written(self, y: Tensor) -> list[str]:
        """The labels as text, which is empty where one is not known."""


@dataclass(frozen=True)
class Classes(Target):
    """The outputs are logits, and a label is a place in `names`, or -1."""

    names: list[str]

    def loss(self, output: Tensor, y: Tensor, smoothing: float = 0.0, weights: Tensor | None = None) -> Tensor:
        """With a weight for each class, the weighted loss of the logits plus the weights' logarithms.

        Weights make a model lean towards the heavy classes by just that much, so its own logits stay calibrated.
        """
        if weights is None:
            return cross_entropy(output, y, label_smoothing=smoothing)
        losses = cross_entropy(output + weights.log(), y, reduction="none", label_smoothing=smoothing)
        return (losses * weights[y]).mean()

    def loss_weights(self, setting: str | tuple[float, ...], y: Tensor) -> Tensor | None:
        """Scaled so that the training rows' mean weight is 1."""
        if setting == "none":
            return None
        counts = y.bincount(minlength=len(self.names))
        weights = 1 / counts.where(counts > 0, counts.max()) if isinstance(setting, str) else torch.tensor(setting)
        if len(weights) != len(counts):
            raise InputError(f"class_weights needs a weight for each of {some(self.names)}, and has {len(weights)}.")
        return (weights / weights[y].mean()).float()

    def right(self, output: Tensor, y: Tensor) -> Tensor:
        return (output.argmax(1) == y).sum()

    def calibrate(self, calibrator: Calibrator, output: Tensor, links: Tensor, rows: Tensor, y: Tensor) -> Calibrator:
        return calibrator.fit(output, links, rows, y)

    def uncalibrated(self, output: Tensor) -> Tensor:
        return output.softmax(1)

    def scores(self, calibrated: Tensor, y: Tensor) -> dict[str, Any]:
        return metrics.summary(calibrated, y) | self.class_scores(calibrated, y)

    def class_scores(self, calibrated: Tensor, y: Tensor) -> dict[str, Any]:
        """Those that show a rare class."""
        scores = metrics.accuracy, metrics.balanced_accuracy, metrics.auc, metrics.average_precision
        return {score.__name__: score(calibrated, y) for score in scores} | {
            "recall": dict(zip(self.names, metrics.recall(calibrated, y), strict=True)),
            "confusion": metrics.confusion(calibrated, y).tolist() if len(self.names) <= _MOST_CONFUSED else None,
        }

    def table(self, row: str, ids: list[str], calibrated: Tensor, bars: Tensor | None = None) -> pd.DataFrame:
        """With `bars`, also each row's set of the classes that reach theirs, the most probable first."""
        (confidence, predicted), names = calibrated.max(1), np.array(self.names, object)
        columns = {row: ids, "prediction": names[predicted.numpy()], "confidence": confidence.numpy()}
        columns |= dict(zip((f"probability_{name}" for name in names), calibrated.numpy().T, strict=True))
        if bars is not None:
            order = calibrated.argsort(dim=1, descending=True, stable=True)
            inside = (calibrated >= bars).gather(1, order)
            sets = [names[ranked[kept]].tolist() for ranked, kept in zip(order.numpy(), inside.numpy(), strict=True)]
            columns["prediction_set"] = pd.Series(sets, dtype=object)
        return pd.DataFrame(columns)

    def written(self, y: Tensor) -> list[str]:
        return np.array([*self.names, ""], object)[y.numpy()].tolist()

    def relabelled(self, y: Tensor, names: list[str]) -> Tensor:
        """Labels that are places in other `names`, as places in these, or -1."""
        places = pd.Index(self.names, dtype=object).get_indexer(pd.Index(names, dtype=object).map(str))
        return torch.tensor([*places, -1])[y.where((y >= 0) & (y < len(names)), -1)]
