"""The parts of a graph that each update and each validation work on."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.engines.matrices import SparseMatrix, ragged_ranges
from spikegraph.nn.backbones import build_adjacency
from spikegraph.nn.encoder import familiar_features, rows_of
from spikegraph.nn.graph import EncodedGraph, receptive_field, tensors_on
from spikegraph.nn.sight import Sight
from spikegraph.training import ranks

_STARTING_NODES = 1024  # enough to measure a layer's drives


class Labelled(NamedTuple):
    nodes: Tensor
    labels: Tensor

    def at(self, positions: Tensor | slice) -> "Labelled":
        return Labelled(self.nodes[positions], self.labels[positions])

    def of_this_rank(self) -> "Labelled":
        return self.at(slice(ranks.rank(), None, ranks.count()))


@dataclass(frozen=True)
class Batch:
    graph: EncodedGraph  # its outputs are the labelled nodes
    labels: Tensor


class WholeBatches:
    """One batch an epoch: every node that the labelled ones can hear from, which gives the whole graph's spikes."""

    def __init__(self, model: Sight, data: Data, train: Labelled, validation: Labelled) -> None:
        device = model.readout.weight.device
        model.encoder.fit(familiar_features(data).to(device))
        graph = model._encode(*tensors_on(device, data))

        def batch(part: Labelled) -> Batch | None:
            return Batch(graph.around(part.nodes.to(device)), part.labels.to(device)) if len(part.nodes) else None

        self._train, self._validation = batch(train.of_this_rank()), batch(validation.of_this_rank())
        self.start = self._train.graph if self._train and ranks.count() == 1 else graph.around(train.nodes.to(device))

    def training(self, seed: int) -> Iterator[Batch | None]:
        yield self._train

    def validation(self) -> Iterator[Batch]:
        return iter([self._validation] if self._validation else [])


class SampledBatches:
    """Sampled neighbourhoods of a few nodes at a time. The graph stays on the host, and only their rows are read."""

    def __init__(self, model: Sight, data: Data, train: Labelled, validation: Labelled) -> None:
        self._settings, self._device, self._x = model.settings, model.readout.weight.device, data.x.cpu()
        self._train, self._validation = train, validation.of_this_rank()
        self._encoder = deepcopy(model.encoder).cpu()
        self._encoder.fit(familiar_features(data).cpu())
        model.encoder.load_state_dict(self._encoder.state_dict())
        model.encoder.sturdiness = self._encoder.sturdiness
        weights = None if data.edge_weight is None else data.edge_weight.cpu()
        self._adjacency = build_adjacency(model.settings.backbone, data.edge_index.cpu(), weights, self._x.shape[0])
        generator = torch.Generator().manual_seed(0)
        self.start = self._batch(
            train.at(torch.randperm(len(train.nodes), generator=generator)[:_STARTING_NODES]), generator
        ).graph

    def _batch(self, part: Labelled, generator: torch.Generator) -> Batch:
        pick = partial(sample_rows, most=self._settings.neighbours, generator=generator)
        sources, adjacencies = receptive_field([self._adjacency] * len(self._settings.hidden), part.nodes, pick)
        graph = EncodedGraph(self._encoder(rows_of(self._x, sources)), sources, adjacencies)
        return Batch(graph.to(self._device), part.labels.to(self._device))

    def training(self, seed: int) -> Iterator[Batch | None]:
        """The ranks take the batches in turn. One that has none left gets None, and still joins in the update."""
        order = torch.randperm(len(self._train.nodes), generator=torch.Generator().manual_seed(seed))
        # Of nearly equal size, since Adam would give a last batch of one node a full step.
        parts = order.tensor_split(-(-len(order) // self._settings.batch_size))
        for first in range(0, len(parts), ranks.count()):
            mine = first + ranks.rank()
            generator = torch.Generator().manual_seed(seed + 1 + mine)
            yield self._batch(self._train.at(parts[mine]), generator) if mine < len(parts) else None

    def validation(self) -> Iterator[Batch]:
        """The same samples each time, so that epochs can be compared."""
        generator, size = torch.Generator().manual_seed(0), max(self._settings.batch_size, _STARTING_NODES)
        for start in range(0, len(self._validation.nodes), size):
            yield self._batch(self._validation.at(slice(start, start + size)), generator)


def sample_rows(adjacency: SparseMatrix, rows: Tensor, most: int, generator: torch.Generator) -> SparseMatrix:
    """These rows, each with its own node and at most `most` neighbours, scaled to keep its expected sum.

    The neighbours are evenly spaced from a random start, which costs the same for a hub as for any node.
    """
    starts = adjacency.pattern.offsets[rows]
    degrees = adjacency.pattern.offsets[rows + 1] - starts - 1
    taken = degrees.clamp_max(most)
    offsets, place = ragged_ranges(torch.full_like(rows, -1), taken + 1)  # -1 for the node itself
    row = torch.repeat_interleave(taken + 1)
    shift = (torch.rand(len(rows), generator=generator, dtype=torch.float64) * degrees).long()
    neighbour = (place * degrees[row] + shift[row]) // taken.clamp_min(1)[row]
    sample = adjacency.take_entries(offsets, starts[row] + torch.where(place < 0, 0, neighbour + 1))
    return sample.with_values(sample.values * torch.where(place < 0, 1.0, (degrees / taken.clamp_min(1))[row]))
