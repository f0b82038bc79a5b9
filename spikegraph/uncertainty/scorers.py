"""What `predict` learns from a run's own graph. It is fitted once, and stored with the run."""

from collections.abc import Callable

import torch
from torch import Tensor

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import State
from spikegraph.uncertainty.mistakes import fit_mistakes
from spikegraph.uncertainty.novelty import fit_novelty
from spikegraph.uncertainty.output import Output

_FEWEST_FAMILIAR = 50


class Scorers:
    def __init__(self) -> None:
        self.state: State = {}

    def fit(
        self, own: Callable[[], Output], calibrator: Calibrator, scores: bool = True, known: Tensor | None = None
    ) -> State:
        """Fit what is missing. `own` gives the output on the run's own graph. Prediction sets need no `scores`.

        `known` has that output's probabilities, if the caller has them already.
        """
        if ("mistake_weights" if scores else "held_out") in self.state:
            return self.state
        task = (output := own()).task
        probabilities = output.probabilities(calibrator) if known is None else known
        self.state["held_out"] = probabilities[task.split("conformal")]
        if scores:
            unlearnt = task.cross_fitted and len(task.split("conformal").rows) > 0
            train, (validation, labels) = (
                task.split("train").rows,
                task.split("conformal" if unlearnt else "validation"),
            )
            familiar = validation if len(validation) >= _FEWEST_FAMILIAR else torch.cat([validation, train])
            self.state |= fit_novelty(output.evidence, train, familiar)
            self.state |= fit_mistakes(output.evidence, probabilities, validation, labels)
        return self.state
