"""The predictive-coding errors of whole graphs and recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.nn import global_mean_pool

from spikegraph.calibration.fitting import State
from spikegraph.data.records import Graph
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight
from spikegraph.uncertainty.measures import Measures


class Errors(NamedTuple):
    """As in `Observation`. Each is [rows, layers]."""

    mismatch: Tensor
    error_rate: Tensor


def _carried_errors(model: Sight, batch: EncodedGraph, engine: str) -> Errors:
    steps = batch.steps.sum(1)[batch.members(), None]
    gaps = [layer.bias.new_zeros(len(steps), layer.out_channels) for layer in model.layers]
    spikes = gaps[0].new_zeros(len(steps), len(gaps))
    for chunk, _, drives in model.carry(batch, engine).drives():
        for depth, (drive, trains) in enumerate(zip(drives, chunk.trains, strict=True)):
            gaps[depth] += (drive * chunk.running - trains.prediction).sum(0)
        spikes += torch.stack([each.error.sum(0).float().mean(1) for each in chunk.trains], dim=1)
    return Errors(torch.stack([(gap / steps).square().mean(1) for gap in gaps], dim=1), spikes / steps)


@torch.no_grad()
def node_errors(model: Sight, batch: EncodedGraph, seed: int, engine: str = "auto") -> Errors:
    if model.stateful:
        return _carried_errors(model, batch, engine)
    simulated = model.simulate(batch, seed, engine)
    sweep = simulated.sweep(torch.zeros_like(simulated.activity[-1]))
    gaps = [(each.drive - simulated.activity[each.depth + 1]).square().mean(1) for each in sweep]
    return Errors(torch.stack(gaps[::-1], dim=1), simulated.error_rates())


@dataclass
class GraphErrors(Measures):
    """Nothing is measured until it is asked for, as no scorer is fitted on these."""

    model: Sight
    members: Sequence[Graph]
    seed: int
    engine: str

    def columns(self, fitted: State, logits: Tensor, probabilities: Tensor) -> dict[str, Tensor]:
        """The errors are means over each graph's nodes."""
        means = [
            [
                global_mean_pool(each, batch.members()).cpu()
                for each in node_errors(self.model, batch, self.seed, self.engine)
            ]
            for batch in self.model.batches(self.members)
        ]
        errors = Errors(*map(torch.cat, zip(*means, strict=True)))
        columns = {"entropy": torch.special.entr(probabilities).sum(1), "energy": -logits.logsumexp(1)}
        columns["error_rate"] = errors.error_rate.mean(1)
        return columns | {f"mismatch_{depth}": each for depth, each in enumerate(errors.mismatch.t(), start=1)}
