"""Put a trained model, its graph and its calibrator into a bundle."""

import torch
from torch_geometric.data import Data

from spikegraph.calibration.base import Calibrator, to_json
from spikegraph.data.records import Graph, Names
from spikegraph.export.quantise import quantise, quantise_readout
from spikegraph.nn.sight import Sight
from spikegraph_hardware.bundle import Bundle


@torch.no_grad()
def make_bundle(model: Sight, data: Data, calibrator: Calibrator, seed: int) -> Bundle:
    graph, names = model.encode(Graph.of(data, model.in_channels)), Names.of(data)
    network, losses = quantise(model, graph, seed)
    return Bundle(
        network=network,
        readout=quantise_readout(model, graph),
        losses=losses,
        node_ids=names.nodes,
        class_names=names.classes,
        labels=data.y.flatten().long().numpy(),
        test_nodes=data.test_mask.nonzero().flatten().numpy(),
        float_classes=model.run_on(graph, seed).argmax(1).numpy(),
        edge_index=data.edge_index.long().numpy(),
        calibrator=to_json(calibrator),
    )
