"""What the user calls a graph's nodes and classes. A graph that does not say is numbered from 0."""

from torch_geometric.data import Data

from spikegraph.errors import InputError


def node_ids(data: Data) -> list[str]:
    return [str(node) for node in data.get("node_ids") or range(data.num_nodes)]


def class_names(data: Data) -> list[str]:
    return [str(name) for name in data.get("class_names") or range(int(data.y.max()) + 1)]


def node_position(data: Data, node: str | int) -> int:
    ids = node_ids(data)
    if str(node) not in ids:
        raise InputError(f"There is no node {str(node)!r}. The first ids are {ids[:3]}.")
    return ids.index(str(node))


def feature_names(data: Data) -> list[str]:
    return [str(name) for name in data.get("feature_names") or (f"feature {each}" for each in range(data.num_features))]
