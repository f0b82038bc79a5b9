"""What the rest of the code reads from a user's `Data`, as typed records."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.data.checks import check_edges, check_features
from spikegraph.errors import InputError


@dataclass(frozen=True)
class Graph:
    """A public function makes one with `checked` or `of`. Whatever is handed one, the kernels too, trusts it."""

    x: Tensor
    edge_index: Tensor
    edge_weight: Tensor | None = None

    @classmethod
    def checked(cls, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None, channels: int | None) -> "Graph":
        check_features(x, channels)
        check_edges(edge_index, x.shape[0], edge_weight)
        return cls(x, edge_index, edge_weight)

    @classmethod
    def of(cls, data: Data, channels: int | None = None) -> "Graph":
        if not isinstance(data, Data):
            raise InputError(f"The graph must be a PyG Data, not {type(data).__name__}. sg.load makes one.")
        return cls.checked(data.x, data.edge_index, data.edge_weight, channels)

    @property
    def nodes(self) -> int:
        return self.x.shape[0]

    def to(self, device: torch.device | str) -> "Graph":
        weights = None if self.edge_weight is None else self.edge_weight.to(device)
        return Graph(self.x.to(device), self.edge_index.to(device), weights)


@dataclass(frozen=True)
class Names:
    """What the user calls a graph's parts. A graph that does not say is numbered from 0."""

    nodes: list[str]
    classes: list[str]
    features: list[str]

    @classmethod
    def of(cls, data: Data) -> "Names":
        features = data.get("feature_names") or (f"feature {each}" for each in range(data.num_features))
        nodes = data.get("node_ids") or range(data.num_nodes)
        return cls(list(map(str, nodes)), class_names(data), list(map(str, features)))

    def row_of(self, node: str | int) -> int:
        if str(node) not in self.nodes:
            raise InputError(f"There is no node {str(node)!r}. The first ids are {self.nodes[:3]}.")
        return self.nodes.index(str(node))


def class_names(data: Data) -> list[str]:
    return [str(name) for name in data.get("class_names") or range(0 if data.y is None else int(data.y.max()) + 1)]
