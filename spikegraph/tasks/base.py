"""What the fit loop, the learning rules and the calibration step need of a task. A row is one thing to classify."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from spikegraph import metrics
from spikegraph.calibration.base import Calibrator
from spikegraph.data.records import Graph
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.model import Model

# "conformal" is new to both model and calibrator, and "ood" is out of distribution.
Part = Literal["train", "validation", "conformal", "test", "ood"]
_FEWEST_HELD, _MOST_HELD = 9, 1000  # nine rows are the fewest that can promise 90%
_MOST_CONFUSED = 100  # classes, for a confusion matrix


class Split(NamedTuple):
    rows: Tensor
    targets: Tensor

    def at(self, positions: Tensor | slice) -> "Split":
        return Split(self.rows[positions], self.targets[positions])

    def joined(self, other: "Split") -> "Split":
        """Sorted by row."""
        rows, targets = map(torch.cat, zip(self, other, strict=True))
        return Split(rows, targets).at(rows.argsort())


def conformal_places(count: int, seed: int) -> Tensor:
    """Which of so many validation rows to keep back for prediction sets: a third, if there are enough."""
    held = min(_MOST_HELD, max(_FEWEST_HELD, count // 3)) if count >= 2 * _FEWEST_HELD else 0
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))[:held]


class Batch(NamedTuple):
    graph: EncodedGraph
    targets: Tensor


class Batches(ABC):
    """This rank's part of the work. Making them fits the model's encoder."""

    start: EncodedGraph  # the same on every rank: training rows on which to measure the starting weights

    @abstractmethod
    def training(self, seed: int) -> Iterator[Batch | None]:
        """One epoch. A rank that has no batch left gets None, and still joins in the update."""

    @abstractmethod
    def validation(self) -> Iterator[Batch]:
        """The same each time, so that epochs can be compared."""


class Task(ABC):
    graph: Graph  # what the model reads, where the rows are the nodes of one
    class_names: list[str]
    unit = "nodes"  # what the rows are
    links: Tensor  # [2, edges] between rows, for the calibrators that read neighbours

    @abstractmethod
    def split(self, part: Part) -> Split:
        """One part's rows and targets. No other target is read."""

    @abstractmethod
    def batches(self, model: Model) -> Batches: ...

    @abstractmethod
    def head(self, model: Model, embedding: Tensor, batch: Batch) -> Tensor:
        """From the last layer's output at a batch's nodes to the logits of its rows."""

    @abstractmethod
    def logits(self, model: Model, seed: int, engine: str = "auto") -> Tensor:
        """Of every row, on the CPU."""

    @abstractmethod
    def taught(self, added: Split) -> "Task":
        """The task with these rows among its training rows."""

    @abstractmethod
    def hold_out(self, seed: int) -> Any:
        """Move a third of the validation rows to "conformal", unless it has some. Returns the data that a run keeps."""

    def past(self) -> "Task":
        """The part that training and calibration may see, where the data has times. Its rows are its own."""
        return self

    @property
    def cross_fitted(self) -> bool:
        """Whether the model learnt from the validation rows too."""
        return False

    def unlearnt(self, calibrator: Calibrator, probabilities: Tensor) -> Tensor:
        """These probabilities, but after cross-fitting with each labelled row's from the model that left it out."""
        return probabilities

    def inputs(self) -> Iterable[Tensor | None]:
        """Every tensor that the model reads."""
        return vars(self.graph).values()

    def loss(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0, weights: Tensor | None = None) -> Tensor:
        """With a weight for each class, the weighted loss of the logits plus the weights' logarithms.

        Weights make a model lean towards the heavy classes by just that much, so its own logits stay calibrated.
        """
        if weights is None:
            return cross_entropy(logits, targets, label_smoothing=smoothing)
        losses = cross_entropy(logits + weights.log(), targets, reduction="none", label_smoothing=smoothing)
        return (losses * weights[targets]).mean()

    def class_scores(self, probabilities: Tensor, targets: Tensor) -> dict[str, Any]:
        """Those that show a rare class."""
        scores = metrics.accuracy, metrics.balanced_accuracy, metrics.auc, metrics.average_precision
        few = len(self.class_names) <= _MOST_CONFUSED
        return {score.__name__: score(probabilities, targets) for score in scores} | {
            "recall": dict(zip(self.class_names, metrics.recall(probabilities, targets), strict=True)),
            "confusion": metrics.confusion(probabilities, targets).tolist() if few else None,
        }

    def score(self, part: Part, probabilities: Tensor) -> dict[str, Any] | None:
        rows, targets = self.split(part)
        if not len(rows):
            return None
        given = probabilities[rows], targets
        return metrics.summary(*given) | self.class_scores(*given) | {self.unit: len(rows)}

    def split_names(self, count: int) -> list[str]:
        """For each of the task's `count` rows, the part that it is in, or nothing."""
        names = np.full(count, "", object)
        for part in get_args(Part):
            names[self.split(part).rows.numpy()] = part
        return names.tolist()

    def calibrate(self, calibrator: Calibrator, logits: Tensor) -> Calibrator:
        """On logits and edges alone, which are all that a bundle or a changing graph can give it later."""
        return calibrator.fit(logits, self.links, *self.split("validation"))
