"""Put a trained model, its graph and its calibrator into a bundle."""

import torch
from torch_geometric.data import Data

from spikegraph.calibration.base import Calibrator, to_json
from spikegraph.data.names import class_names, node_ids
from spikegraph.export.quantise import quantise, quantise_readout
from spikegraph.nn.sight import Sight
from spikegraph_hardware.bundle import Bundle


@torch.no_grad()
def make_bundle(model: Sight, data: Data, calibrator: Calibrator, seed: int) -> Bundle:
    graph = model._encode(data.x, data.edge_index, data.edge_weight)
    network, losses = quantise(model, graph, seed)
    return Bundle(
        network=network,
        readout=quantise_readout(model),
        losses=losses,
        node_ids=node_ids(data),
        class_names=class_names(data),
        labels=data.y.flatten().long().numpy(),
        test_nodes=data.test_mask.nonzero().flatten().numpy(),
        float_classes=model._logits(graph, seed).argmax(1).numpy(),
        edge_index=data.edge_index.long().numpy(),
        calibrator=to_json(calibrator),
    )
