"""Put a model into a bundle, wire a bundle for a graph, and calibrate what it reads out."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import Tensor, nn
from torch_geometric.data import Data

from spikegraph.calibration.base import Calibrator, from_json, to_json
from spikegraph.data.records import Graph, Names
from spikegraph.export.chains import Chain, SightChain, array, as_arrays, features_array
from spikegraph.export.module_chain import ModuleChain
from spikegraph.export.quantise import quantise
from spikegraph.nn.encoder import mostly_present
from spikegraph.nn.sight import Sight
from spikegraph_hardware import reference
from spikegraph_hardware.bundle import Bundle, Recording


@dataclass(frozen=True)
class Exported:
    """A bundle, with the float layers that it came from and the graph that it is wired for, where they are at hand."""

    bundle: Bundle
    chain: Chain | None = None
    graph: Graph | None = None

    @classmethod
    def of(cls, model: nn.Module, data: Data, calibrator: Calibrator | None = None, seed: int = 0) -> "Exported":
        """At scales that suit `data`, and not yet wired. A `Sight` with no calibrator gets a temperature of 1."""
        graph = Graph.of(data, model.in_channels if isinstance(model, Sight) else None)
        chain = SightChain(model, seed) if isinstance(model, Sight) else ModuleChain(model, graph)
        names, classes, saved = Names.of(data), [], None
        if chain.classifier is not None:
            count = chain.classifier.out_features
            classes = names.classes if len(names.classes) == count else list(map(str, range(count)))
            plain = {"method": "temperature", "classes": count, "settings": {"temperature": 1.0}, "state": {}}
            saved = plain if calibrator is None else to_json(calibrator)
        blueprint = quantise(chain, as_arrays(graph))
        return cls(Bundle(classes, names.features, saved, data.get("schema"), [], blueprint, None), chain)

    def on(self, data: Data) -> "Exported":
        blueprint = self.bundle.require_blueprint()
        arrays = as_arrays(graph := Graph.of(data, blueprint.features))
        labels = known_labels(data, self.bundle.class_names)
        tested = array(mask) if (mask := data.get("test_mask")) is not None and mask.dim() == 1 else True
        recording = Recording(
            **vars(blueprint.wire(arrays)),
            node_ids=Names.of(data).nodes,
            draw_ids=arrays.ids,
            edge_index=arrays.edge_index,
            labels=labels,
            test_nodes=np.flatnonzero(np.logical_and(labels >= 0, tested)),
        )
        return self.with_recording(recording, graph)

    def whole_recording(self) -> Recording:
        """With the features and edge weights too, which a file needs if its graph is to change."""
        recording = self.bundle.require_recording()
        if self.graph is None or self.bundle.calibrator is None:
            return recording
        x, weights = features_array(self.graph.x), self.graph.edge_weight
        x = x if mostly_present(self.graph.x) else csr_matrix(x)
        return replace(recording, x=x, edge_weight=None if weights is None else array(weights))

    def with_recording(self, recording: Recording, graph: Graph | None) -> "Exported":
        """The float layers, if they are at hand, are run beside it."""
        if self.chain is not None and graph is not None:
            steps = zip(self.chain.levels(graph), reference.simulate(recording.network), strict=True)
            differing = [[(one != other.levels).mean() for one, other in zip(*step, strict=True)] for step in steps]
            classes = self.chain.classes(graph)
            recording = replace(recording, float_classes=classes, spikes_differing=np.mean(differing, 0).tolist())
        return replace(self, bundle=replace(self.bundle, recording=recording), graph=graph)


def known_labels(data: Data, classes: list[str]) -> NDArray:
    """As positions in `classes`, and -1 where there is none."""
    if data.y is None or data.y.numel() != data.num_nodes or data.y.is_floating_point():
        return np.full(data.num_nodes, -1)
    own = pd.Index(data.get("class_names") or classes, dtype=object).map(str)
    places, labels = np.append(pd.Index(classes, dtype=object).get_indexer(own), -1), array(data.y.flatten().long())
    return places[np.where((labels >= 0) & (labels < len(own)), labels, -1)]


def calibrated(bundle: Bundle, logits: NDArray) -> Tensor:
    """Probabilities for every node of the bundle's graph."""
    edges = torch.tensor(bundle.require_recording().edge_index)
    return from_json(bundle.require_calibrator()).predict_proba(torch.from_numpy(logits), edges)


def calibration_notices(bundle: Bundle) -> list[str]:
    if bundle.calibrator is None or not from_json(bundle.calibrator).reads_signals:
        return []
    return [
        f"The {bundle.calibrator['method']} calibrator also reads the float model's PC errors. The integer network "
        "has none, so every node is given their mean."
    ]
