"""What is measured of each node of a graph, before any of it is combined."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from spikegraph.calibration.readout import Readout, checked_readout
from spikegraph.data.records import Graph
from spikegraph.engines.matrices import Matrix
from spikegraph.memory import require_room
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight
from spikegraph.uncertainty.pc_errors import Observation
from spikegraph_hardware.hashing import derive_seed

DRAWS = 5
_BYTES_A_VALUE = 16


@dataclass(frozen=True)
class Evidence:
    observed: Observation
    readout: Readout
    inputs: Matrix  # the encoder's rates
    spread: Tensor  # of the predicted class's probability, over five disturbed passes
    likeness: Tensor  # the cosine between what the node sends to the first layer and what its neighbours send

    @property
    def energy(self) -> Tensor:
        return propagated_energy(self.readout)

    def columns(self, probabilities: Tensor) -> dict[str, Tensor]:
        columns = {"entropy": torch.special.entr(probabilities).sum(1), "spread": self.spread, "energy": self.energy}
        columns["error_rate"] = self.observed.error_rate.mean(1)
        for name in ("mismatch", "residual"):
            columns |= {f"{name}_{depth}": each for depth, each in enumerate(getattr(self.observed, name).t(), start=1)}
        return columns


def propagate(readout: Readout, values: Tensor, rounds: int = 2) -> Tensor:
    """Each round takes [nodes, any] values half way to their neighbours' mean."""
    for _ in range(rounds):
        values = (values + readout.neighbour_mean(values)) / 2
    return values


def propagated_energy(readout: Readout) -> Tensor:
    """GNNSafe's score (Wu et al. 2023)."""
    return propagate(readout, -readout.logits.logsumexp(1, keepdim=True)).flatten()


def likeness(readout: Readout, sent: Tensor) -> Tensor:
    """Centres `sent` in place."""
    sent -= sent.mean(0)
    return cosine_similarity(sent, readout.neighbour_mean(sent)).where(readout.degree > 0, torch.nan)


def _disturbed(model: Sight, graph: EncodedGraph, observed: Observation, seed: int, engine: str) -> list[Tensor]:
    """The logits under other input spikes. Graded ones never vary, so there a part of the last layer is left out."""
    if model.settings.inputs.encoding != "graded":
        return [observed.logits, *(model.run_on(graph, derive_seed(seed, draw), engine) for draw in range(1, DRAWS))]
    part = torch.arange(observed.top_rates.shape[1]) % DRAWS
    gains = ((part != left_out) * DRAWS / (DRAWS - 1) for left_out in range(DRAWS))
    return [model.classify(observed.top_rates * gain, graph.adjacencies) for gain in gains]


@torch.no_grad()
def gather_evidence(model: Sight, whole: Graph, seed: int, engine: str, observe: Callable[[], Observation]) -> Evidence:
    size = _BYTES_A_VALUE * whole.nodes * sum(model.settings.layers.hidden)
    require_room(size, f"Scoring {whole.nodes:,} nodes", "Predict with --no-scores, which works a chunk at a time.")
    observed, graph = observe(), model.encode(whole)
    draws, predicted = _disturbed(model, graph, observed, seed, engine), observed.logits.argmax(1, keepdim=True)
    spread = torch.cat([logits.softmax(1).gather(1, predicted) for logits in draws], dim=1).std(1)
    readout = checked_readout(observed.logits, whole.edge_index)
    return Evidence(observed, readout, graph.rates, spread, likeness(readout, graph.rates @ model.layers[0].weight))
