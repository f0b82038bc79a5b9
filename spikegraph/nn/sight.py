"""SIGHT: spiking graph predictive coding."""

from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from spikegraph import engines, state_records
from spikegraph.data.records import Graph, NodeIds
from spikegraph.engines.matrices import SparseMatrix
from spikegraph.errors import InputError
from spikegraph.nn.chunked import ChunkedPass
from spikegraph.nn.conv import SightConv
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.model import Model
from spikegraph.nn.passes import Dropout, LearningPass, Pass, RatePass, SpikingPass, warn_if_silent
from spikegraph.nn.pyg import plain_edges, without_autocast
from spikegraph.settings import RELEASED, Settings, from_preset, require_count

CHUNK_SIZE = 2**16


class Sight(Model):
    """An encoder, a stack of `SightConv` layers, and a linear classifier on the last layer's spike rate.

    Its `state_dict` records its settings, and loading one takes them over, except those given here by keyword.

    Args:
        in_channels: Features of each node.
        out_channels: Classes.
        preset: A named set of settings.
        **settings: Values that override the preset's, such as `hidden=(64, 32)` or `steps=8`.
    """

    readout: Any
    _classifies_nodes = True

    def __init__(self, in_channels: int, out_channels: int, preset: str = "default", **settings: Any) -> None:
        super().__init__(in_channels, out_channels, from_preset(preset, **settings))
        layers, neurons = self.settings.layers, vars(self.settings.layer_neurons)
        for name, value in vars(self.settings.sets).items() if self._classifies_nodes else ():
            if value != RELEASED["default"][name]:
                raise InputError(f"The setting {name} is for many graphs or recordings, and this is one graph.")
        if self.settings.folds and not self._classifies_nodes:
            raise InputError("The settings normalise and residual are for the nodes of one graph.")
        self._preset = preset
        self._given = {name: getattr(self.settings, name) for name in (*settings, "hidden", "backbone", "heads")}
        self._given.pop("error_neuron", None)  # a state_dict holds the buffers of its own kind
        traces: Any = {name: getattr(self.settings, name) for name in ("time_constants", "learn_time_constants")}
        self.convs = nn.ModuleList(
            SightConv(*widths, backbone=layers.backbone, heads=layers.heads, **neurons | ({} if depth else traces))
            for depth, widths in enumerate(pairwise((self.in_channels, *layers.hidden)))
        )
        self.readout = nn.Linear(layers.hidden[-1], self.out_channels)

    @property
    def layers(self) -> list[SightConv]:
        """The spiking layers, from the input up."""
        return cast(list[SightConv], list(self.convs))

    @torch.no_grad()
    def reset_parameters(self, generator: torch.Generator | None = None) -> None:
        """Draw new weights, from `generator` or from torch's own."""
        for layer in self.layers:
            layer.reset_parameters(generator)
        self.readout.weight.copy_(nn.init.xavier_uniform_(torch.empty(self.readout.weight.shape), generator=generator))
        self.readout.bias.zero_()

    @without_autocast
    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        *,
        node_ids: NodeIds | None = None,
        seed: int | None = None,
        engine: str = "auto",
    ) -> Tensor:
        """Logits, [nodes, out_channels]. Their gradient is that of the rate model.

        Args:
            x: [nodes, in_channels], dense or sparse.
            edge_index: [2, edges], with messages from the first row to the second; or as `SightConv` takes it.
            edge_weight: [edges], not negative.
            node_ids: A whole number or a name for each node, which keys its random draws. Left out, its row does.
            seed: Fixes any drawn input spikes, and in training mode the dropout. Left out, it is 0 in eval
                mode and a new draw from torch's generator in training mode.
            engine: "auto", "snntorch", "tensor", "fused" or "triton".
        """
        if seed is None:
            seed = int(torch.randint(2**31, ())) if self.training else 0
        if isinstance(x, Tensor) and x.device != self.device:
            raise InputError(f"The graph is on {x.device} and the model on {self.device}. Move one with .to().")
        graph = Graph.checked(x, *plain_edges(edge_index, edge_weight), self.in_channels, node_ids)
        simulated = self.simulate(self.encode(graph), seed, engine, dropout=self.training)
        warn_if_silent(simulated.activity)
        return self.classify(
            simulated.rate_model() if torch.is_grad_enabled() else simulated.activity[-1], simulated.graph.adjacencies
        )

    def infer(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        *,
        node_ids: NodeIds | None = None,
        seed: int = 0,
        engine: str = "auto",
        chunk_size: int = CHUNK_SIZE,
    ) -> Tensor:
        """The logits of `forward` in eval mode, for a graph of any size: layer by layer, `chunk_size` nodes at a time.

        The graph may be on any device, and `x` may be memory-mapped. The logits are on the model's.
        """
        graph = Graph.checked(x, *plain_edges(edge_index, edge_weight), self.in_channels, node_ids)
        return self.logits(graph, seed, engine, require_count("chunk_size", chunk_size))

    @torch.no_grad()
    @without_autocast
    def logits(self, graph: Graph, seed: int, engine: str = "auto", chunk_size: int = CHUNK_SIZE) -> Tensor:
        if graph.nodes <= chunk_size or self._kind is RatePass:
            warn_if_silent(activity := self.simulate(encoded := self.encode(graph), seed, engine).activity)
            return self.classify(activity[-1], encoded.adjacencies)
        chosen, adjacency = engines.select(engine, self.device), self.adjacency(graph).to(self.device)
        chunks = ChunkedPass(
            self.encoder, graph.x, self.ids(graph), self.settings.inputs, int(seed), chosen, chunk_size
        )
        warn_if_silent([rates := chunks.top_rates(self.layers, adjacency)], first=len(self.layers))
        return self.classify(rates, self.adjacencies(adjacency))

    def adjacency(self, graph: Graph) -> SparseMatrix:
        return self.layers[0].adjacency(graph.edge_index, graph.edge_weight, graph.nodes)

    def embed(self, graph: EncodedGraph, seed: int, engine: str = "auto") -> Tensor:
        return self.simulate(graph, seed, engine).activity[-1]

    @property
    def _kind(self) -> type[Pass]:
        return SpikingPass if self.settings.layers.spiking else RatePass

    def simulate(self, graph: EncodedGraph, seed: int, engine: str = "auto", *, dropout: bool = False) -> Pass:
        """One pass through the layers. Training, export, profiling and uncertainty all read the model through it."""
        if self.readout.weight.dtype != torch.float32:
            raise InputError(f"Sight computes in float32, and is {self.readout.weight.dtype}. Call model.float().")
        learning, chosen = self.settings.learning, engines.select(engine, self.device)
        silenced = Dropout(self.encoder.dropout_for(learning.input_dropout), learning.hidden_dropout)
        kind = LearningPass if dropout and self._kind is SpikingPass and self.settings.inputs.steps == 1 else self._kind
        return kind(self.layers, graph, self.settings.inputs, int(seed), chosen, silenced if dropout else Dropout())

    def get_extra_state(self) -> Tensor:
        return state_records.encode({"settings": self.settings.flat(), "sturdiness": self.encoder.sturdiness})

    def set_extra_state(self, state: Tensor) -> None:
        record = state_records.decode(state)
        recorded = RELEASED.get(self._preset, RELEASED["default"]) | record.get("settings", {})
        self.settings = Settings.of(recorded | self._given)
        self.encoder.peak_rate, self.encoder.range_sd = self.settings.peak_rate, self.settings.range_sd
        self.encoder.sturdiness = record.get("sturdiness", 1.0)
        # The layers are loaded next. Each keeps its own record, unless that is missing or overridden.
        before = vars(Settings.of(recorded).layer_neurons) if record else {}
        for layer in self.layers:
            layer.populations.given = dict(vars(self.settings.layer_neurons).items() - before.items())

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        if f"{prefix}convs.0.populations.error.beta" in state:
            state.setdefault(prefix + state_records.KEY, state_records.encode({}))
        super()._load_from_state_dict(state, prefix, *rest)
