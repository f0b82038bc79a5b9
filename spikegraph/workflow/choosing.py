"""The `best` preset: choose among a few networks, on validation data."""

from functools import partial
from typing import Any, TypedDict

import numpy as np
import torch
from scipy.sparse import csr_matrix
from torch_geometric.data import Data

from spikegraph.data.both_ways import both_ways
from spikegraph.data.checks import SPLITS
from spikegraph.data.readers.arrays import is_symmetric
from spikegraph.data.records import class_names
from spikegraph.data.timeline import past
from spikegraph.nn.encoder import rows_of
from spikegraph.nn.sight import Sight
from spikegraph.settings import candidates
from spikegraph.tasks import Task, task_for
from spikegraph.training.search import Trial, race

_MOST_NODES, _MOST_EDGES = 2**15, 2**21
_SEEDS_A_ROUND = 16
_BOTH_WAYS = ", both ways"


class Choice(TypedDict):
    name: str
    settings: dict[str, Any]  # those that differ from the default preset's
    both_ways: bool  # whether it hears the edges of a directed graph both ways
    nodes: int  # that the candidates were tried on
    candidates: list[Trial]


def sample_of_graph(data: Data, seed: int, most_nodes: int = _MOST_NODES, most_edges: int = _MOST_EDGES) -> Data:
    """Labelled nodes with their neighbours and some of theirs, until the sample is full."""
    nodes, (senders, receivers) = data.num_nodes, data.edge_index.numpy()
    size = min(most_nodes, nodes * most_edges // max(1, len(senders)))
    if nodes <= size:
        return data
    random, heard = (
        np.random.default_rng(seed),
        csr_matrix((np.ones(len(senders), bool), (receivers, senders)), (nodes,) * 2),
    )
    train, validation = (random.permutation(data[name].nonzero().flatten().numpy()) for name in SPLITS[:2])
    inside, count = np.zeros(nodes, bool), 0
    for start in range(0, max(len(train), len(validation)), _SEEDS_A_ROUND):
        ring = np.concatenate([each[start : start + _SEEDS_A_ROUND] for each in (train, validation)])
        for most in (len(ring), size // 4, size // 32):
            ring = random.permutation(np.unique(ring[~inside[ring]]))[:most]
            inside[ring], count, ring = True, count + len(ring), heard[ring].indices
        if count >= size:
            break
    rows, kept = torch.from_numpy(np.flatnonzero(inside)), torch.from_numpy(inside[senders] & inside[receivers])
    sample = Data(rows_of(data.x, rows), torch.searchsorted(rows, data.edge_index[:, kept].long()), n_id=rows)
    sample.edge_weight = None if data.edge_weight is None else data.edge_weight[kept]
    return sample.update({name: data[name][rows] for name in ("y", *SPLITS[:2])})


def choose(data: Data, given: dict[str, Any], seed: int, device: torch.device, engine: str, progress: bool) -> Choice:
    """`given` are the user's settings, which every candidate keeps."""
    classes, sample, options = len(class_names(data)), sample_of_graph(past(data), seed), candidates(given)
    graphs = {"": sample}
    if not is_symmetric(sample.edge_index.numpy(), None, sample.num_nodes):
        graphs[_BOTH_WAYS] = both_ways(sample)

    def made(settings: dict[str, Any], graph: Data) -> tuple[Sight, Task]:
        model = Sight(data.num_features, classes, **settings).to(device)
        return model, task_for(graph, model)

    makers = {name + way: partial(made, options[name], graphs[way]) for name in options for way in graphs}
    name = (trials := race(makers, seed, engine, progress))[0]["name"]
    settings = options[name.removesuffix(_BOTH_WAYS)]
    return Choice(
        name=name,
        settings=settings,
        both_ways=name not in options,
        nodes=sample.num_nodes,
        candidates=trials,
    )
