"""What the fit loop, the learning rules and the calibration step need of a task. A row is one thing to classify."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Literal, NamedTuple

from torch import Tensor
from torch.nn.functional import cross_entropy
from torch_geometric.data import Data

from spikegraph import metrics
from spikegraph.calibration.base import Calibrator
from spikegraph.data.records import Graph
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.model import Model

# "conformal" is new to both model and calibrator, and "ood" is out of distribution.
Part = Literal["train", "validation", "conformal", "test", "ood"]


class Split(NamedTuple):
    rows: Tensor
    targets: Tensor

    def at(self, positions: Tensor | slice) -> "Split":
        return Split(self.rows[positions], self.targets[positions])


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
    graph: Graph  # what the model reads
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
    def hold_out(self, seed: int) -> Data:
        """Move a third of the validation rows to "conformal", unless it has some. Returns the data that a run keeps."""

    def loss(self, logits: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
        return cross_entropy(logits, targets, label_smoothing=smoothing)

    def score(self, part: Part, probabilities: Tensor) -> dict[str, float] | None:
        rows, targets = self.split(part)
        return metrics.summary(probabilities[rows], targets) | {"nodes": len(rows)} if len(rows) else None

    def calibrate(self, calibrator: Calibrator, logits: Tensor, signals: Tensor | None = None) -> Calibrator:
        return calibrator.fit(logits, self.links, *self.split("validation"), self.split("train").rows, signals=signals)
