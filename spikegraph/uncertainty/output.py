"""What a model makes of one task. Each part is worked out when it is first needed."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypedDict

from torch import Tensor

from spikegraph.calibration.base import Calibrator
from spikegraph.nn.sight import Sight
from spikegraph.tasks import Task
from spikegraph.uncertainty.pc_errors import Observation, observe
from spikegraph.uncertainty.scores import Evidence, gather_evidence, require_room_to_score

MOST_NODES_WITH_SIGNALS = 2**17  # they take a whole pass, and a larger graph is run in chunks


class Scores(TypedDict):
    validation: dict[str, Any] | None
    test: dict[str, Any] | None
    uncalibrated: dict[str, Any] | None
    ood: dict[str, Any] | None


@dataclass
class Output:
    model: Sight
    task: Task
    seed: int
    engine: str = "auto"

    @cached_property
    def logits(self) -> Tensor:
        if "observed" in vars(self):
            return self.observed.logits
        return self.task.logits(self.model, self.seed, self.engine)

    @cached_property
    def observed(self) -> Observation:
        return observe(self.model, self.model.encode(self.task.graph), self.seed, self.engine)

    @cached_property
    def evidence(self) -> Evidence:
        require_room_to_score(self.model, self.task.graph.nodes)
        encoded = self.model.encode(self.task.graph)
        if "observed" not in vars(self):
            self.observed = observe(self.model, encoded, self.seed, self.engine)
        return gather_evidence(self.model, encoded, self.task.graph.edge_index, self.observed, self.seed, self.engine)

    @cached_property
    def _past(self) -> "Output | None":
        return None if (task := self.task.past()) is self.task else replace(self, task=task)

    def fit(self, calibrator: Calibrator) -> Calibrator:
        seen = self._past or self
        return seen.task.calibrate(calibrator, seen.logits)

    def signals_for(self, calibrator: Calibrator) -> Tensor | None:
        """The PC errors, if it reads them, as one that an earlier release stored in a run may."""
        wanted = calibrator.reads_signals and self.task.graph.nodes <= MOST_NODES_WITH_SIGNALS
        return self.observed.signals() if wanted else None

    def probabilities(self, calibrator: Calibrator) -> Tensor:
        return calibrator.predict_proba(self.logits, self.task.links, signals=self.signals_for(calibrator))

    def held_out_probabilities(self, calibrator: Calibrator) -> Tensor:
        """At the validation rows, those of a model that has not learnt them."""
        return self.task.unlearnt(calibrator, self.probabilities(calibrator))

    def scores(self, calibrator: Calibrator) -> Scores:
        calibrated, score = self.probabilities(calibrator), self.task.score
        return Scores(
            validation=score("validation", self.task.unlearnt(calibrator, calibrated)),
            test=score("test", calibrated),
            uncalibrated=score("test", self.logits.softmax(1)),
            ood=score("ood", calibrated),
        )
