"""Link prediction with your own model: train it, calibrate it and run it in Lava, beside a GCN. Downloads Cora.

    python link_prediction.py [SEEDS]

Both models have the same head, training and stopping rule. Their settings were chosen on the validation links,
where the GCN does best with no ReLU.
"""

import copy
import statistics
import sys

import torch
from sklearn.metrics import roc_auc_score
from torch import nn
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv
from torch_geometric.transforms import RandomLinkSplit

import spikegraph as sg

WIDTH, LEARNING_RATE, EPOCHS, CHECK_EVERY = 128, 0.003, 100, 5
NO_EDGES = torch.zeros(2, 0, dtype=torch.long)


class Embedder(nn.Module):
    """A graph layer, and a head that stays on the host."""

    def __init__(self, conv):
        super().__init__()
        self.dropout, self.conv, self.head = nn.Dropout(0.3), conv, nn.Linear(WIDTH, 64)

    def forward(self, x, edge_index):
        return self.head(self.conv(self.dropout(x), edge_index))


def link_logits(embedding, pairs):
    return (embedding[pairs[0]] * embedding[pairs[1]]).sum(1)


def auc(embedding, links):
    return roc_auc_score(links.edge_label, link_logits(embedding, links.edge_label_index))


def fit(model, train, validation):
    optimiser, best = torch.optim.Adam(model.parameters(), LEARNING_RATE), (0.0, None)
    for epoch in range(1, EPOCHS + 1):
        optimiser.zero_grad()
        embedding, linked = model.train()(train.x, train.edge_index), train.edge_label_index
        at_random = torch.randint(train.num_nodes, linked.shape)
        signed = torch.cat([link_logits(embedding, linked), -link_logits(embedding, at_random)])
        nn.functional.softplus(-signed).mean().backward()
        optimiser.step()
        if epoch % CHECK_EVERY == 0:
            with torch.no_grad():
                score = auc(model.eval()(train.x, train.edge_index), validation)
            best = max(best, (score, copy.deepcopy(model.state_dict())), key=lambda each: each[0])
    model.load_state_dict(best[1])
    return model.eval().requires_grad_(False)


def as_two_classes(embedding, links):
    logits = link_logits(embedding, links.edge_label_index)
    return torch.stack([torch.zeros_like(logits), logits], dim=1), links.edge_label.long()


def compare(data, seed):
    seed_everything(seed)
    split = RandomLinkSplit(0.05, 0.1, is_undirected=True, add_negative_train_samples=False)
    train, validation, test = split(Data(data.x, data.edge_index))
    gcn = fit(Embedder(GCNConv(data.num_features, WIDTH)), train, validation)
    model = fit(Embedder(sg.SightConv(data.num_features, WIDTH, iterations=15, emit="count")), train, validation)

    deployment = sg.deploy(model, Data(train.x, train.edge_index), progress=False)
    embedding = deployment.output  # the head's, on Lava's spikes

    # A calibrator takes any logits. Here a row is a pair of nodes, and no row has neighbours.
    logits, labels = as_two_classes(embedding, validation)
    calibrator = sg.calibration.create("temperature").fit(logits, NO_EDGES, torch.arange(len(labels)), labels)
    logits, labels = as_two_classes(embedding, test)
    probabilities = calibrator.predict_proba(logits, NO_EDGES)
    return {
        "gcn_auc": auc(gcn(train.x, train.edge_index), test),
        "float_auc": auc(model(train.x, train.edge_index), test),
        "lava_auc": auc(embedding, test),
        "uncalibrated_ece": sg.metrics.ece(logits.softmax(1), labels),
        "lava_ece": sg.metrics.ece(probabilities, labels),
        "ece_floor": sg.metrics.ece_floor(probabilities),
        "mismatched": deployment.spikes_mismatched,
    }


if __name__ == "__main__":
    results = [compare(sg.load("cora"), seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 1)]
    for name in results[0]:
        values = [result[name] for result in results]
        print(f"{name:<17}{statistics.mean(values):.3f}", f"± {statistics.stdev(values):.3f}" if values[1:] else "")
