"""The files of run formats 2 and 3 for a set of graphs or recordings."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from spikegraph.calibration.base import from_json
from spikegraph.data.records import Graph
from spikegraph.data.sets.graphs import Graphs, as_arrays
from spikegraph.folder import Content
from spikegraph.nn.set_sight import RecordingSight, SetSight
from spikegraph.runs import format3
from spikegraph.settings import RELEASED
from spikegraph_hardware.archive import Manifest
from spikegraph_hardware.binning import Layout, Timing
from spikegraph_hardware.sets import Packed

_NAMES = "ids", "class_names", "feature_names", "node_names", "name", "schema"


def write(contents: format3.Contents) -> tuple[Manifest, dict[str, Content]]:
    model: Any = contents.model
    graphs: Graphs = contents.data
    packed = vars(Packed.of([as_arrays(each) for each in graphs.members]))
    tensors = {name: torch.from_numpy(each) for name, each in packed.items()}
    tensors |= {"labels": graphs.labels, "parts": graphs.parts}
    manifest, files = format3.common_files(contents, {name: getattr(graphs, name) for name in _NAMES}, tensors)
    return manifest | {"graph": graphs.name, "task": graphs.kind, "layout": asdict(model.layout)}, files


def read(manifest: Manifest, files: dict[str, Path]) -> format3.Contents:
    layout = Layout(**manifest["layout"] | {"timing": Timing(**manifest["layout"]["timing"])})
    kind = RecordingSight if manifest["task"] == "recordings" else SetSight
    with torch.random.fork_rng(devices=[]):
        model = kind(manifest["features"], manifest["classes"], layout, **RELEASED["default"] | manifest["settings"])
    model.load_state_dict(format3.tensors(files, "weights"))
    tensors = format3.tensors(files, "graph")
    labels, parts = tensors.pop("labels"), tensors.pop("parts")
    packed = Packed(**{name: each.numpy() for name, each in tensors.items()})
    members = [
        Graph(
            torch.from_numpy(each.x),
            torch.from_numpy(each.edge_index),
            torch.tensor(each.edge_weight).float() if len(packed.edge_weight) else None,
        )
        for each in packed.graphs()
    ]
    graphs = Graphs(members, labels=labels, parts=parts, **json.loads(files["names.json"].read_bytes()))
    calibrator = from_json(json.loads(files["calibrator.json"].read_bytes()))
    return format3.Contents(model.eval(), graphs, calibrator, format3.tensors(files, "scorers"))
