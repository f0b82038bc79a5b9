"""`sg.load` for a set."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
from pandas import DataFrame
from torch import Tensor
from torch_geometric.data import Batch, Data, HeteroData

from spikegraph.data import named
from spikegraph.data.readers.source import Choices
from spikegraph.data.sets import objects, tables
from spikegraph.data.sets.draft import finish
from spikegraph.data.sets.graphs import Graphs
from spikegraph.data.sets.listing import Files
from spikegraph.errors import InputError


def is_set(graph: Any) -> bool:
    if isinstance(graph, str):
        return named.is_set(graph) and not Path(graph).is_file()
    if isinstance(graph, Batch):
        return isinstance(labels := graph.get("y"), Tensor) and len(labels) == graph.num_graphs != graph.num_nodes
    if isinstance(graph, Data | HeteroData | nx.Graph | np.ndarray | Tensor | DataFrame | dict | bytes):
        return False
    return hasattr(graph, "__len__") and hasattr(graph, "__getitem__")


def _items(graph: Any) -> list[Any]:
    if isinstance(graph, Batch):
        return graph.to_data_list()
    if isinstance(graph, Data | np.ndarray):
        return [graph]
    if not is_set(graph):
        found = repr(str(graph)) if isinstance(graph, str | PathLike) else type(graph).__name__
        raise InputError(f"The run classifies whole graphs, and {found} is no set. Give a list of Data, or tables.")
    if not len(graph):
        raise InputError("The set is empty: it has no graphs.")
    return [graph[row] for row in range(len(graph))]


def load_set(
    graph: Any,
    files: Files,
    choices: Choices,
    step: float | None,
    nearest: int | None,
    seed: int,
    like: Graphs | None,
) -> Graphs:
    if (graph is None) == (files == Files()):
        raise InputError("Give a set either by name or as a list, or as tables.")
    if graph is None:
        return finish(tables.from_tables(files, choices, step, nearest, like), seed, like)
    if choices != Choices():
        raise InputError("This set is not a table, so it has no columns to choose.")
    if isinstance(graph, Graphs):
        return (
            graph
            if like is not None or (len(graph.rows("train")) and len(graph.rows("validation")))
            else graph.with_split(seed)
        )
    name = graph.lower() if isinstance(graph, str) else getattr(graph, "name", None)
    items = _items(graph := named.read_set(graph) if isinstance(graph, str) and is_set(graph) else graph)
    if not all(isinstance(each, Data) for each in items):
        draft = objects.from_tonic(items, getattr(graph, "sensor_size", None), step, nearest, like)
    elif step is not None:
        raise InputError("These recordings have steps already. `step` is for events and readings that have times.")
    else:
        draft = objects.from_pyg(items, nearest, like)
    return finish(replace(draft, name=name if isinstance(name, str) else None), seed, like)
