"""What training and the tasks need of any model, spiking or plain."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from spikegraph.data.records import Graph
from spikegraph.engines.matrices import Matrix, SparseMatrix
from spikegraph.nn.encoder import Encoder
from spikegraph.nn.graph import EncodedGraph
from spikegraph.settings import Settings, require_count


class Model(nn.Module, ABC):
    convs: nn.ModuleList
    readout: nn.Module  # from `embed`'s output to logits

    def __init__(self, in_channels: int, out_channels: int, settings: Settings) -> None:
        super().__init__()
        self.in_channels = require_count("in_channels", in_channels)
        self.out_channels = require_count("out_channels", out_channels)
        self.settings = settings
        self.encoder = Encoder(self.in_channels, settings.inputs.peak_rate, settings.inputs.range_sd)

    @property
    def device(self) -> torch.device:
        return self.encoder.low.device

    def encode(self, graph: Graph) -> EncodedGraph:
        """The whole graph as the layers read it, on the model's device."""
        graph = graph.to(self.device)
        nodes = torch.arange(graph.nodes, device=self.device)
        return EncodedGraph(self.features(graph.x), nodes, (self.adjacency(graph),) * len(self.convs))

    def features(self, x: Tensor) -> Matrix:
        return self.encoder(x)

    @abstractmethod
    def adjacency(self, graph: Graph) -> SparseMatrix: ...

    @abstractmethod
    def embed(self, graph: EncodedGraph, seed: int, engine: str = "auto") -> Tensor:
        """The last layer's output, without dropout."""

    @torch.no_grad()
    def logits(self, graph: Graph, seed: int, engine: str = "auto") -> Tensor:
        return self.readout(self.embed(self.encode(graph), seed, engine))
