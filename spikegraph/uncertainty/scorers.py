"""What `predict` learns from a run's own graph. It is fitted once, and stored with the run."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State
from spikegraph.errors import InputError
from spikegraph.uncertainty.mistakes import fit_mistakes
from spikegraph.uncertainty.novelty import fit_novelty
from spikegraph.uncertainty.output import Output

_FEWEST_FAMILIAR = 50


class Scorers:
    def __init__(self) -> None:
        self.state: State = {}

    def fit(self, own: Callable[[], Output], calibrator: Calibrator, scores: bool = True) -> State:
        """Fit what is missing. `own` gives the output on the run's own graph. Prediction sets need no `scores`."""
        if ("mistake_weights" if scores else "held_out") in self.state:
            return self.state
        probabilities, task = (output := own()).probabilities(calibrator), output.task
        self.state["held_out"] = probabilities[task.split("conformal")]
        if scores:
            train, (validation, labels) = task.split("train").rows, task.split("validation")
            familiar = validation if len(validation) >= _FEWEST_FAMILIAR else torch.cat([validation, train])
            self.state |= fit_novelty(output.evidence, train, familiar)
            self.state |= fit_mistakes(output.evidence, probabilities, validation, labels)
        return self.state


def conformal_threshold(held_out: Tensor, coverage: float, unit: str = "nodes") -> float:
    """A set holds each class with at least this probability. `held_out` has the labels', at rows new to the run."""
    if not 0 < coverage < 1:
        raise InputError(f"The coverage must be between 0 and 1, as in 0.9, not {coverage!r}.")
    rank = math.ceil(round((len(held_out) + 1) * coverage, 9))
    if rank > len(held_out):
        raise InputError(
            f"A coverage of {coverage:g} needs {math.ceil(round(coverage / (1 - coverage), 9))} held-out {unit}, "
            f"and there are {len(held_out)}. Ask for less, or train with more labelled {unit}."
        )
    return held_out.sort(descending=True).values[max(rank, 1) - 1].item()
