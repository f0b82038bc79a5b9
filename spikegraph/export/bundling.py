"""Put a model into a bundle, wire a bundle for a graph, and calibrate what it reads out."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch import nn
from torch_geometric.data import Data

from spikegraph.calibration.base import Calibrator, to_json
from spikegraph.data.records import Graph, Names
from spikegraph.export.chains import Chain, SightChain, array, as_arrays, features_array
from spikegraph.export.module_chain import ModuleChain
from spikegraph.export.quantise import quantise
from spikegraph.nn.encoder import mostly_present
from spikegraph.nn.sight import Sight
from spikegraph_hardware import reference
from spikegraph_hardware.bundle import Bundle, Recording
from spikegraph_hardware.calibration.fitted import Fitted, calibrated


@dataclass(frozen=True)
class Exported:
    """A bundle, with the float layers that it came from and the graph that it is wired for, where they are at hand."""

    bundle: Bundle
    chain: Chain | None = None
    graph: Graph | None = None
    label_classes: int = 0  # how many the labels of the graph that set the scales have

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
        bundle = Bundle(classes, names.features, saved, data.get("schema"), [], blueprint, None)
        return cls(bundle, chain, label_classes=len(names.classes))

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
            logits, classes = self.chain.logits(graph), None
            if logits is not None:
                classes = calibrated(self.bundle.require_calibrator(), logits, recording.edge_index).argmax(1)
            recording = replace(recording, float_classes=classes, spikes_differing=np.mean(differing, 0).tolist())
        return replace(self, bundle=replace(self.bundle, recording=recording), graph=graph)


def known_labels(data: Data, classes: list[str]) -> NDArray:
    """As positions in `classes`, and -1 where there is none."""
    if data.y is None or data.y.numel() != data.num_nodes or data.y.is_floating_point():
        return np.full(data.num_nodes, -1)
    own = pd.Index(data.get("class_names") or classes, dtype=object).map(str)
    places, labels = np.append(pd.Index(classes, dtype=object).get_indexer(own), -1), array(data.y.flatten().long())
    return places[np.where((labels >= 0) & (labels < len(own)), labels, -1)]


def calibration_notices(bundle: Bundle) -> list[str]:
    """Of a calibrator that an earlier release fitted on more than logits and edges."""
    fitted = bundle.calibrator and Fitted.from_json(bundle.calibrator)
    if not (fitted and (fitted.signals or fitted.reads_training_nodes)):
        return []
    lacking = "PC errors, which a bundle" if fitted.signals else "training nodes, which a changing graph"
    return [
        f"The {fitted.method} calibrator reads the run's {lacking} lacks, so its probabilities there differ from the "
        f"run's. `spikegraph calibrate RUN --method {fitted.method}` makes them agree."
    ]
