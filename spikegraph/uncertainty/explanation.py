"""What the explanation of a node and that of a whole graph share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple

from torch import Tensor

from spikegraph.calibration.base import Calibrator
from spikegraph.nn.sight import Sight


class Question(NamedTuple):
    """What is explained, apart from the data."""

    model: Sight
    seed: int
    engine: str
    calibrator: Calibrator
    temperatures: Tensor | None  # of a stateful model's windows
    top: int  # how many of each kind of item to list
    exact: bool


@dataclass(frozen=True)
class Explanation(ABC):
    """The outcome of `sg.explain`. docs/uncertainty.md and docs/recordings.md explain each field."""

    row: ClassVar[str]  # what is explained, and the name of the field that has its id
    prediction: str
    confidence: float
    runner_up: str
    features: list[dict[str, Any]]
    layers: list[dict[str, Any]]

    @property
    @abstractmethod
    def pictures(self) -> tuple[str, ...]:
        """The functions of `sg.plots` that can draw it."""

    def summary(self) -> dict[str, Any]:
        """What `spikegraph explain --json` prints."""
        return {"row": self.row} | {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
