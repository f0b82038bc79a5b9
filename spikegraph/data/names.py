"""What the user calls a graph's nodes and classes. A graph that does not say is numbered from 0."""

from torch_geometric.data import Data


def node_ids(data: Data) -> list[str]:
    return [str(node) for node in data.get("node_ids") or range(data.num_nodes)]


def class_names(data: Data) -> list[str]:
    return [str(name) for name in data.get("class_names") or range(int(data.y.max()) + 1)]
