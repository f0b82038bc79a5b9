"""What a model makes of a set of graphs or recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from spikegraph.calibration.base import Calibrator
from spikegraph.data.records import Graph
from spikegraph.nn.heads import EncodedSet
from spikegraph.nn.set_sight import RecordingSight, SetSight
from spikegraph.tasks.graphs import GraphClassification
from spikegraph.uncertainty.output import Output, Scores
from spikegraph.uncertainty.stopping import BARS, Beliefs, fit_temperatures


class Errors(NamedTuple):
    """As in `Observation`. Each is [rows, layers]."""

    mismatch: Tensor
    error_rate: Tensor


def _carried_errors(model: RecordingSight, batch: EncodedSet, engine: str) -> Errors:
    steps = batch.steps.sum(1)[batch.members(), None]
    gaps = [layer.bias.new_zeros(len(steps), layer.out_channels) for layer in model.layers]
    spikes = gaps[0].new_zeros(len(steps), len(gaps))
    for chunk, _, drives in model.carry(batch, engine).drives():
        for depth, (drive, trains) in enumerate(zip(drives, chunk.trains, strict=True)):
            gaps[depth] += (drive * chunk.running - trains.prediction).sum(0)
        spikes += torch.stack([each.error.sum(0).float().mean(1) for each in chunk.trains], dim=1)
    return Errors(torch.stack([(gap / steps).square().mean(1) for gap in gaps], dim=1), spikes / steps)


@torch.no_grad()
def node_errors(model: SetSight, batch: EncodedSet, seed: int, engine: str = "auto") -> Errors:
    if isinstance(model, RecordingSight):
        return _carried_errors(model, batch, engine)
    simulated = model.simulate(batch, seed, engine)
    sweep = simulated.sweep(torch.zeros_like(simulated.activity[-1]))
    gaps = [(each.drive - simulated.activity[each.depth + 1]).square().mean(1) for each in sweep]
    return Errors(torch.stack(gaps[::-1], dim=1), simulated.error_rates())


def graph_errors(model: SetSight, members: Sequence[Graph], seed: int, engine: str = "auto") -> Errors:
    """The means over each graph's nodes."""
    means = [
        [
            torch.segment_reduce(each, "mean", lengths=batch.sizes).cpu()
            for each in node_errors(model, batch, seed, engine)
        ]
        for batch in model.batches([model.prepared(each) for each in members])
    ]
    return Errors(*map(torch.cat, zip(*means, strict=True)))


@dataclass
class SetOutput(Output):
    model: SetSight
    task: GraphClassification

    @cached_property
    def by_time(self) -> Tensor:
        return self.model.logits_by_time(self.task.graphs.members, self.seed, self.engine)

    @cached_property
    def logits(self) -> Tensor:
        return self.by_time[:, -1]

    def temperatures(self) -> Tensor:
        rows, labels = self.task.split("validation")
        return fit_temperatures(self.by_time[rows], labels)

    def beliefs(self, calibrator: Calibrator, temperatures: Tensor) -> Beliefs:
        return Beliefs.of(self.by_time, self.task.graphs.lengths(), self.model.layout.timing, temperatures, calibrator)

    def columns(self, probabilities: Tensor) -> dict[str, Tensor]:
        errors = graph_errors(self.model, self.task.graphs.members, self.seed, self.engine)
        columns = {"entropy": torch.special.entr(probabilities).sum(1), "energy": -self.logits.logsumexp(1)}
        columns["error_rate"] = errors.error_rate.mean(1)
        return columns | {f"mismatch_{depth}": each for depth, each in enumerate(errors.mismatch.t(), start=1)}

    def scores(self, calibrator: Calibrator) -> Scores:
        scores: Any = super().scores(calibrator)
        rows, labels = self.task.split("test")
        if isinstance(self.model, RecordingSight) and len(rows):
            beliefs = self.beliefs(calibrator, self.temperatures()).at(rows)
            scores["stopping"] = [beliefs.score(bar, labels) for bar in BARS]
        return scores
