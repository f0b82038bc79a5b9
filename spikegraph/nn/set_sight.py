"""SIGHT for many graphs, or many recordings, with one label each."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from spikegraph import engines
from spikegraph.data.records import Graph
from spikegraph.data.sets.graphs import Graphs, side_by_side
from spikegraph.engines.matrices import DenseMatrix
from spikegraph.errors import InputError, require_choice
from spikegraph.memory import require_room
from spikegraph.nn.carried_pass import CarriedPass
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.heads import EncodedSet, GraphHead
from spikegraph.nn.sight import Sight
from spikegraph.nn.windows import timing_for
from spikegraph.settings import SET_PRESETS, Settings
from spikegraph_hardware.binning import Binning, Layout, Timing, binned, compressed
from spikegraph_hardware.sets import in_batches

_BATCH_NODES = 2**13
_FINER_FOR_READINGS = 4  # a mean over steps keeps a count, but wipes out an oscillation
_SAMPLED_CELLS = 2**22
_BYTES_A_WEIGHT = 32  # itself, its update, Adam's moments, the average, the best, and its mixed form


class SetSight(Sight):
    """`sg.train` makes one for a set of graphs. Calling it gives the logits of one graph, [1, classes]."""

    readout: GraphHead
    _classifies_nodes = False

    def __init__(self, in_channels: int, out_channels: int, layout: Layout, **settings: Any) -> None:
        super().__init__(in_channels, out_channels, **settings)
        self.layout, hidden = layout, self.settings.layers.hidden
        size = _BYTES_A_WEIGHT * layout.timing.windows * layout.nodes * hidden[-1] * out_channels
        require_room(size, f"A readout of each of {layout.nodes:,} nodes", "Use --set readout=pooled.")
        self.readout = GraphHead(hidden[-1], out_channels, layout)

    def fit_inputs(self, members: Sequence[Graph]) -> None:
        self.encoder.fit(torch.cat([each.x for each in members]).to(self.device))

    def prepared(self, member: Graph) -> Graph:
        """The form that `batch` takes. It is worth keeping from one epoch to the next."""
        return member

    def _set(self, graph: EncodedGraph, members: Sequence[Graph], lengths: Sequence[int]) -> EncodedSet:
        sizes, steps = [each.nodes for each in members], self.layout.timing.steps_in_windows(np.array(lengths))
        return EncodedSet(**vars(graph), sizes=graph.ids.new_tensor(sizes), steps=graph.ids.new_tensor(steps))

    def batch(self, members: Sequence[Graph]) -> EncodedSet:
        return self._set(self.encode(side_by_side(members)), members, [1] * len(members))

    def batches(self, members: Sequence[Graph]) -> Iterator[EncodedSet]:
        """Prepared members in their order, some thousands of nodes at a time."""
        return (self.batch(members[batch]) for batch in in_batches(members, _BATCH_NODES))

    def counts(self, embedding: Tensor) -> Tensor:
        """`embed`'s output as the readout takes it."""
        return embedding[None]

    @torch.no_grad()
    def logits_by_time(self, members: Sequence[Graph], seed: int, engine: str = "auto") -> Tensor:
        """[graphs, windows, classes] on the CPU. A graph without time has one window."""
        batches = self.batches([self.prepared(each) for each in members])
        return torch.cat([self.readout(self.counts(self.embed(each, seed, engine)), each).cpu() for each in batches])

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None, **options: Any) -> Tensor:
        member = self.require_fit(Graphs.checked_member(x, edge_index, edge_weight, "The graph"), "The graph")
        return self.logits_by_time([member], options.get("seed") or 0, options.get("engine", "auto"))[:, -1]

    infer = forward

    def require_fit(self, member: Graph, name: str) -> Graph:
        if wanted := self.layout.misfit(member.x.shape, self.in_channels, isinstance(self, RecordingSight)):
            raise InputError(f"{name} has x of shape {list(member.x.shape)}, and the model was trained on {wanted}.")
        return member


class RecordingSight(SetSight):
    """Its populations are carried through a recording, one iteration a step. x is [nodes, features, steps]."""

    origin: Tensor

    def __init__(self, in_channels: int, out_channels: int, layout: Layout, **settings: Any) -> None:
        super().__init__(in_channels, out_channels, layout, **settings)
        self.register_buffer("origin", torch.zeros(in_channels))

    def fit_inputs(self, members: Sequence[Graph]) -> None:
        sample = members[
            :: max(1, sum(each.x.numel() for each in members) // self.layout.timing.stride // _SAMPLED_CELLS)
        ]
        values = [binned(each.x.numpy(), self.layout.timing.stride).reshape(-1, self.in_channels) for each in sample]
        rows = np.concatenate(values)
        origin = np.where(rows.min(0) < 0, np.median(rows, axis=0), 0).astype(np.float32)
        self.origin.copy_(torch.from_numpy(origin))
        self.encoder.fit(torch.from_numpy(compressed(rows, origin)).float().to(self.device))

    def binning(self) -> Binning:
        ranges = (each.cpu().numpy().copy() for each in (self.origin, self.encoder.low, self.encoder.high))
        return Binning(self.layout.timing.stride, next(ranges), next(ranges), next(ranges), self.encoder.peak_rate)

    def prepared(self, member: Graph) -> Graph:
        return Graph(torch.from_numpy(self.binning()(member.x.numpy())), member.edge_index, member.edge_weight)

    def batch(self, members: Sequence[Graph]) -> EncodedSet:
        joined = side_by_side(members).to(self.device)
        spikes, adjacencies = DenseMatrix.of(joined.x.flatten(1)), self.adjacencies(self.adjacency(joined))
        return self._set(
            EncodedGraph(spikes, self.ids(joined), adjacencies), members, [each.x.shape[1] for each in members]
        )

    def carry(self, graphs: Any, engine: str = "auto", layers: int | None = None) -> CarriedPass:
        return CarriedPass(self.layers[:layers], graphs, self.layout.timing, engines.select(engine, self.device))

    def embed(self, graph: EncodedGraph, seed: int, engine: str = "auto") -> Tensor:
        return self.carry(graph, engine).counts()

    def counts(self, embedding: Tensor) -> Tensor:
        return embedding


# Settings that mean nothing for a kind of data must keep its preset's value.
_FIXED = {
    "graphs": ("readout_hops", "time_constants", "learn_time_constants", "most_steps", "windows", "early_weight"),
    "recordings": (
        *("readout_hops", "spiking", "input_dropout", "hidden_dropout"),
        *("steps", "encoding", "iterations", "emit", "error_neuron"),
    ),
}


def model_for(graphs: Graphs, preset: str, overrides: dict[str, Any]) -> SetSight:
    """An untrained model, laid out for the training rows."""
    presets = SET_PRESETS[graphs.kind]
    usual = presets[require_choice(f"preset for {graphs.kind}", preset, presets)]
    if graphs.kind == "recordings" and any(each.x.is_floating_point() for each in graphs.members):
        usual = usual | {"most_steps": _FINER_FOR_READINGS * usual["most_steps"]}
    settings = Settings.of(usual | overrides)
    for name in _FIXED[graphs.kind]:
        if getattr(settings, name) != usual[name]:
            raise InputError(f"The setting {name} does not apply to {graphs.kind}. See docs/recordings.md.")
    trained_on, timing = graphs.part("train"), Timing()
    sizes = [each.nodes for each in trained_on.members]
    by_node = settings.sets.readout == "by-node" or (settings.sets.readout == "auto" and graphs.share_a_graph)
    if by_node and len(set(sizes)) > 1:
        raise InputError(
            f"readout=by-node needs the same nodes in each graph, and they have {min(sizes)} to {max(sizes)}."
        )
    if graphs.kind == "recordings":
        timing = timing_for([each.x for each in trained_on.members], trained_on.labels, settings.sets, by_node)
    kind = RecordingSight if graphs.kind == "recordings" else SetSight
    layout = Layout(sizes[0] * by_node, float(np.mean(sizes)), timing)
    return kind(len(graphs.feature_names), len(graphs.class_names), layout, **settings.flat())
