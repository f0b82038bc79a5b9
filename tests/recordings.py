"""Small sets of graphs and of recordings that the tests share."""

import pandas as pd
import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

import spikegraph as sg

PATH = to_undirected(torch.tensor([[0, 1, 2], [1, 2, 3]]))
QUICK = {"hidden": (8,), "windows": 4, "epochs": 25, "batch_size": 16, "learning_rate": 0.01}


def ordered(count=120, steps=24, seed=0, lead=0):
    """The two ends of a path each burst once, at a random time. The class is which went first."""
    generator, found = torch.Generator().manual_seed(seed), []
    for number in range(count):
        x = (torch.rand(4, 2, lead + steps, generator=generator) < 0.03).float()
        start = lead + int(torch.randint(steps - steps // 3 - 3, (), generator=generator))
        for node, begins in zip((0, 3) if number % 2 else (3, 0), (start, start + steps // 3), strict=True):
            x[node, 0, begins : begins + 4] = 1
        x[1, 1, -1] = 1  # so that a table of its events is as long
        found.append(Data(x, PATH, y=torch.tensor([number % 2])))
    return found


def rings_and_paths(count=90, seed=0):
    """Graphs of 5 to 10 nodes with random colours. The class is whether the two ends are joined."""
    generator, found = torch.Generator().manual_seed(seed), []
    for number in range(count):
        nodes = torch.arange(5 + number // 2 % 6)
        edges = torch.stack([nodes, nodes.roll(-1)])[:, : len(nodes) - number % 2]
        x = torch.eye(2)[torch.randint(2, nodes.shape, generator=generator)]
        found.append(Data(x, to_undirected(edges), y=torch.tensor([number % 2])))
    return found


def trained_on(graphs, **options):
    usual = (
        QUICK if graphs[0].x.dim() == 3 else {"hidden": (16, 8), "epochs": 40, "batch_size": 16, "learning_rate": 0.01}
    )
    return sg.train(graphs, progress=False, **usual | options)


def event_table(recordings):
    rows = [
        (f"r{at}", step, f"n{node}", channel)
        for at, each in enumerate(recordings)
        for node, channel, step in each.x.nonzero().tolist()
    ]
    return pd.DataFrame(rows, columns=["recording", "time", "node", "channel"])


def write_tables(folder, recordings, events=None):
    """Returns the keywords of `load`."""
    tables = {
        "graphs": pd.DataFrame(
            {
                "recording": [f"r{at}" for at in range(len(recordings))],
                "kind": ["ba"[int(each.y)] for each in recordings],
            }
        ),
        "events": event_table(recordings) if events is None else events,
        "edges": pd.DataFrame({"source": ["n0", "n1", "n2"], "target": ["n1", "n2", "n3"]}),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    return {name: folder / f"{name}.csv" for name in tables} | {"label": "kind"}
