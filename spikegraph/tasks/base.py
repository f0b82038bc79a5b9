"""What the fit loop, the learning rules and the calibration step need of a task. A row is one thing to classify."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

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


class Split(NamedTuple):
    rows: Tensor
    targets: Tensor

    def at(self, positions: Tensor | slice) -> "Split":
        return Split(self.rows[positions], self.targets[positions])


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

    def inputs(self) -> Iterable[Tensor | None]:
        """Every tensor that the model reads."""
        return vars(self.graph).values()

    def loss(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return cross_entropy(logits, targets, label_smoothing=smoothing)

    def score(self, part: Part, probabilities: Tensor) -> dict[str, float] | None:
        rows, targets = self.split(part)
        return metrics.summary(probabilities[rows], targets) | {self.unit: len(rows)} if len(rows) else None

    def calibrate(self, calibrator: Calibrator, logits: Tensor, signals: Tensor | None = None) -> Calibrator:
        return calibrator.fit(logits, self.links, *self.split("validation"), self.split("train").rows, signals=signals)
