"""Graphs of any size, for timing."""

import torch
from torch_geometric.data import Data

from spikegraph.data.checks import SPLITS

_SAME_CLASS = 0.7


def generated_graph(nodes: int, edges: int, features: int = 128, classes: int = 10) -> Data:
    """Noisy dense features; directed edges, mostly within a class but with no locality; 10% train and 5% validate."""
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(nodes) % classes
    x = torch.randn(nodes, features, generator=generator)
    for label, centre in enumerate(0.15 * torch.randn(classes, features, generator=generator)):
        x[label::classes] += centre
    sources, targets = torch.randint(nodes, (2, edges), generator=generator)
    alike = (sources - labels[sources] + labels[targets]) % nodes
    sources = alike.where(torch.rand(edges, generator=generator) < _SAME_CLASS, sources)
    parts = torch.bucketize(torch.rand(nodes, generator=generator), torch.tensor([0.1, 0.15]))
    masks = {name: parts == part for part, name in enumerate(SPLITS)}
    return Data(x, torch.stack([sources, targets]), y=labels, name="generated", **masks)
