"""Calibrate a plain PyG model. No spikes are involved."""

import torch
from torch_geometric.nn import GCN

import spikegraph as sg

torch.manual_seed(0)
data = sg.load("digits")
model = GCN(data.num_features, 32, num_layers=2, out_channels=10)
optimiser = torch.optim.Adam(model.parameters(), lr=0.01)
for _ in range(100):
    optimiser.zero_grad()
    logits = model(data.x, data.edge_index)
    torch.nn.functional.cross_entropy(logits[data.train_mask], data.y[data.train_mask]).backward()
    optimiser.step()

calibrator = sg.calibration.create("auto")
calibrator.fit(logits, data.edge_index, index=data.val_mask, labels=data.y[data.val_mask])
for name, probabilities in ("before", logits.softmax(1)), ("after", calibrator.predict_proba(logits, data.edge_index)):
    print(f"ECE {name}: {sg.metrics.ece(probabilities[data.test_mask], data.y[data.test_mask]):.1%}")
