"""Stop when sure: end a recording at the first window whose calibrated confidence passes a bar."""

from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spikegraph import metrics
from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.scaling import fit_temperature
from spikegraph.support.errors import InputError
from spikegraph_hardware.binning import Timing

BARS = 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1.0
NO_LINKS = torch.zeros(2, 0, dtype=torch.long)


def fit_temperatures(logits: Tensor, labels: Tensor) -> Tensor:
    """One for the end of each window. `logits` is [rows, windows, classes]."""
    return torch.tensor([fit_temperature(at_end, labels) for at_end in logits.double().unbind(1)], dtype=torch.float64)


class Decisions(NamedTuple):
    probabilities: Tensor
    steps: Tensor  # of the recording's own
    windows: Tensor  # in which each was made


@dataclass(frozen=True)
class Beliefs:
    """What is believed of each recording as each window ends. At a recording's end it is the run's calibrator's."""

    probabilities: Tensor  # [recordings, windows, classes]
    steps: Tensor  # [recordings, windows]

    @classmethod
    def of(
        cls, logits: Tensor, lengths: Tensor, timing: Timing, temperatures: Tensor, calibrator: Calibrator
    ) -> "Beliefs":
        steps, final = (
            torch.from_numpy(timing.decision_steps(lengths.numpy())),
            calibrator.predict_proba(logits[:, -1], NO_LINKS),
        )
        early = (logits / temperatures[:, None]).softmax(2).to(final.dtype)
        return cls(early.where((steps < lengths[:, None])[..., None], final[:, None]), steps)

    def at(self, rows: Tensor) -> "Beliefs":
        return Beliefs(self.probabilities[rows], self.steps[rows])

    def stopped(self, bar: float | None) -> Decisions:
        """With no bar, or one of 1, every recording runs to its end."""
        if bar is not None and not (isinstance(bar, Real) and 0 < bar <= 1):
            raise InputError(f"The confidence to stop at must be above 0 and at most 1, as in 0.9, not {bar!r}.")
        done = (self.probabilities.amax(2) > (bar or 1)) | (self.steps == self.steps[:, -1:])
        first = torch.arange(len(done)), done.byte().argmax(1)
        return Decisions(self.probabilities[first], self.steps[first], first[1])

    def score(self, bar: float, labels: Tensor, joules: Tensor | None = None) -> dict[str, Any]:
        """`joules` is each recording's energy up to the end of each window."""
        probabilities, steps, windows = self.stopped(bar)
        spent = {} if joules is None else {"energy_joules": joules.gather(1, windows[:, None]).mean().item()}
        return {
            "stop_at": bar,
            "graphs": len(labels),
            "accuracy": metrics.accuracy(probabilities, labels),
            "ece": metrics.ece(probabilities, labels),
            "ece_floor": metrics.ece_floor(probabilities),
            "mean_steps": steps.double().mean().item(),
            "fraction_of_steps": (steps.sum() / self.steps[:, -1].sum()).item(),
        } | spent
