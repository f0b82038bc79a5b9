"""SIGHT: spiking graph predictive coding."""

import warnings
from itertools import pairwise
from typing import Any, cast

import torch
from torch import Tensor, nn

from spikegraph import engines
from spikegraph.data.checks import check_feature_shape, check_finite_cells
from spikegraph.engines.matrices import Matrix
from spikegraph.errors import InputError, SilentLayerWarning
from spikegraph.nn.backbones import build_adjacency
from spikegraph.nn.chunked import ChunkedPass
from spikegraph.nn.conv import SightConv
from spikegraph.nn.encoder import Encoder
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.rate_units import rate_activity
from spikegraph.nn.simulation import Activity, Dropout, Simulation
from spikegraph.settings import from_preset, require_count

_LAYER_SETTINGS = ("backbone", "heads", "iterations", "emit", "beta", "threshold", "gamma")


class Sight(nn.Module):
    """An encoder, a stack of `SightConv` layers, and a linear classifier on the last layer's spike rate.

    Args:
        in_channels: Features of each node.
        out_channels: Classes.
        preset: A named set of settings.
        **settings: Values that override the preset's, such as `hidden=(64, 32)` or `steps=8`.
    """

    def __init__(self, in_channels: int, out_channels: int, preset: str = "default", **settings: Any) -> None:
        super().__init__()
        require_count("in_channels", in_channels)
        require_count("out_channels", out_channels)
        self.in_channels, self.out_channels = int(in_channels), int(out_channels)
        self.settings = from_preset(preset, **settings)
        shared = {name: getattr(self.settings, name) for name in _LAYER_SETTINGS}
        if not self.settings.predictive_coding:
            shared["gamma"] = 0.0  # the error population reaches nothing
        self.encoder = Encoder(self.in_channels, self.settings.peak_rate, self.settings.range_sd)
        widths = (self.in_channels, *self.settings.hidden)
        self.convs = nn.ModuleList(SightConv(before, after, **shared) for before, after in pairwise(widths))
        self.readout = nn.Linear(widths[-1], self.out_channels)

    @property
    def layers(self) -> list[SightConv]:
        return cast(list[SightConv], list(self.convs))

    @torch.no_grad()
    def reset_parameters(self, generator: torch.Generator | None = None) -> None:
        for layer in self.layers:
            layer.reset_parameters(generator)
        self.readout.weight.copy_(nn.init.xavier_uniform_(torch.empty(self.readout.weight.shape), generator=generator))
        self.readout.bias.zero_()

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        *,
        seed: int | None = None,
        engine: str = "auto",
    ) -> Tensor:
        """Logits, [nodes, out_channels]. Their gradient is that of the rate model.

        Args:
            x: [nodes, in_channels], dense or sparse.
            edge_index: [2, edges]; messages flow from the first row to the second.
            edge_weight: [edges], not negative.
            seed: Fixes the input spikes, and in training mode the dropout. Left out, it is 0 in eval
                mode and a new draw from torch's generator in training mode.
            engine: "auto", "snntorch", "tensor", "fused" or "triton".
        """
        if seed is None:
            seed = int(torch.randint(2**31, ())) if self.training else 0
        graph = self._encode(x, edge_index, edge_weight)
        activity = self._activity(graph, seed, engine, dropout=self.training)
        _warn_if_silent(activity)
        return (
            self._differentiable_logits(graph, activity)
            if torch.is_grad_enabled()
            else self.readout(activity.rates[-1])
        )

    def _differentiable_logits(self, graph: EncodedGraph, activity: Activity) -> Tensor:
        if not self.settings.spiking:
            return self.readout(activity.rates[-1])
        # x and the spikes drawn from it differ by noise, which carries no gradient.
        noiseless = graph.rates.values
        inputs: Matrix | Tensor = activity.inputs.with_values(activity.inputs.values + (noiseless - noiseless.detach()))
        for layer, adjacency, rates, gain in zip(
            self.layers, graph.adjacencies, activity.rates, activity.gains, strict=True
        ):
            inputs = layer._with_gradient(rates, layer._drive(inputs, adjacency), gain)
        return self.readout(inputs)

    @torch.no_grad()
    def infer(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_weight: Tensor | None = None,
        *,
        seed: int = 0,
        engine: str = "auto",
        chunk_size: int = 2**16,
    ) -> Tensor:
        """The logits of `forward` in eval mode, for a graph of any size: layer by layer, `chunk_size` nodes at a time.

        The graph may be on any device, and `x` may be memory-mapped. The logits are on the model's.
        """
        require_count("chunk_size", chunk_size)
        check_feature_shape(x, self.in_channels)
        device = self.readout.weight.device
        edges = edge_index.to(device), None if edge_weight is None else edge_weight.to(device)
        if x.shape[0] <= chunk_size or not self.settings.spiking:
            activity = self._activity(self._encode(x.to(device), *edges), seed, engine)
            _warn_if_silent(activity)
            return self.readout(activity.rates[-1])
        if x.layout == torch.strided:
            check_finite_cells(x)  # here, where a fault's row is its node's number
        chunks = ChunkedPass(self.encoder, x, self.settings, int(seed), engines.select(engine, device), chunk_size)
        rates = chunks.top_rates(self.layers, build_adjacency(self.settings.backbone, *edges, x.shape[0]))
        if not rates.any():
            _warn_of([f"layer {len(self.layers)}"])
        return self.readout(rates)

    def _encode(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> EncodedGraph:
        device = self.readout.weight.device
        if isinstance(x, Tensor) and x.device != device:
            raise InputError(f"The graph is on {x.device} and the model on {device}. Move one with .to().")
        rates = self.encoder(x)
        adjacency = build_adjacency(self.settings.backbone, edge_index, edge_weight, x.shape[0])
        return EncodedGraph(rates, torch.arange(x.shape[0], device=device), (adjacency,) * len(self.convs))

    @torch.no_grad()
    def _logits(self, graph: EncodedGraph, seed: int, engine: str = "auto") -> Tensor:
        return self.readout(self._activity(graph, seed, engine).rates[-1])

    def _activity(
        self, graph: EncodedGraph, seed: int, engine: str = "auto", *, dropout: bool = False, depth: int | None = None
    ) -> Activity:
        """The mean rates of the first `depth` layers, or of all."""
        chosen, shares = engines.select(engine, graph.nodes.device), self._dropout(dropout)
        if not self.settings.spiking:
            return rate_activity(self.layers[:depth], graph, int(seed), chosen, shares)
        return Simulation(self.layers[:depth], graph, self.settings, int(seed), chosen, shares).activity()

    def _simulate(self, graph: EncodedGraph, seed: int, engine: str = "auto", *, dropout: bool = False) -> Simulation:
        if not self.settings.spiking:
            raise InputError("This model was made with spiking=False, so it has no spikes to export, count or draw.")
        chosen = engines.select(engine, graph.nodes.device)
        return Simulation(self.layers, graph, self.settings, int(seed), chosen, self._dropout(dropout))

    def _dropout(self, active: bool) -> Dropout:
        inputs = self.encoder.dropout_for(self.settings.input_dropout)
        return Dropout(inputs, self.settings.hidden_dropout) if active else Dropout()


def _warn_if_silent(activity: Activity) -> None:
    names = ["the input layer (the encoder)", *(f"layer {depth + 1}" for depth in range(len(activity.rates)))]
    spikes = [activity.inputs.values, *activity.rates]
    _warn_of([name for name, rates in zip(names, spikes, strict=True) if not rates.sum() > 0])


def _warn_of(silent: list[str]) -> None:
    if silent:
        warnings.warn(
            f"Silent: no spike in {', '.join(silent)}, so the predictions ignore the features. Check that the "
            "features are not all zero, and are on the scale that the model was fitted to.",
            SilentLayerWarning,
            stacklevel=3,
        )
