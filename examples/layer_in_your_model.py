"""One SIGHT layer inside your own PyG model, trained by your own loop."""

import torch
from torch_geometric.nn import GCNConv

import spikegraph as sg


class Hybrid(torch.nn.Module):
    def __init__(self, features, classes):
        super().__init__()
        self.spiking, self.plain = sg.SightConv(features, 32), GCNConv(32, classes)

    def forward(self, x, edge_index):
        return self.plain(self.spiking(x, edge_index), edge_index)


torch.manual_seed(0)
data = sg.load("digits")
x, model = data.x / 16, Hybrid(data.num_features, 10)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(100):
    optimiser.zero_grad()
    logits = model(x, data.edge_index)
    torch.nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
    optimiser.step()
print(f"Test accuracy {sg.metrics.accuracy(logits.softmax(1)[data.test_mask], data.y[data.test_mask]):.1%}")
