"""Run format 3, which is what `Run.save` writes. Format 2 lacks some optional parts of the schema."""

import io
import json
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph.calibration.base import Calibrator, from_json, to_json
from spikegraph.data import timeline
from spikegraph.data.checks import CROSS_FIT, SHIFTED_SPLITS, SPLITS
from spikegraph.data.records import Names, ids_of
from spikegraph.folder import Content
from spikegraph.nn.encoder import mostly_present, nonzero_entries
from spikegraph.nn.sight import Sight
from spikegraph.settings import RELEASED
from spikegraph_hardware.archive import Manifest

VERSION = 3
_GRAPH_TENSORS = (
    "edge_index",
    "edge_weight",
    "y",
    *SPLITS,
    *SHIFTED_SPLITS,
    "conformal_mask",
    *CROSS_FIT,
    *timeline.TENSORS,
)


class Contents(NamedTuple):
    model: Sight
    data: Data
    calibrator: Calibrator
    scorers: dict[str, Tensor]


def tensors(files: dict[str, Path], name: str) -> dict[str, Tensor]:
    path = files.get(f"{name}.safetensors")
    return safetensors.torch.load(path.read_bytes()) if path else {}


def common_files(
    contents: Contents, names: dict[str, Any], graph: dict[str, Tensor]
) -> tuple[Manifest, dict[str, Content]]:
    """What a run of any task holds."""
    model, _, calibrator, scorers = contents
    manifest: Manifest = {"format_version": VERSION, "spikegraph_version": metadata.version("spikegraph")}
    manifest |= {"features": model.in_channels, "classes": model.out_channels, "settings": model.settings.flat()}
    files: dict[str, Content] = {"names.json": [json.dumps(names).encode()]}
    files["calibrator.json"] = [json.dumps(to_json(calibrator)).encode()]
    for name, held in (("weights", model.state_dict()), ("graph", graph), ("scorers", scorers)):
        # Copied, since safetensors refuses views and tensors that share memory.
        copies = {key: each.detach().cpu().clone(memory_format=torch.contiguous_format) for key, each in held.items()}
        files[f"{name}.safetensors"] = [safetensors.torch.save(copies)]
    return manifest, files


def write(contents: Contents) -> tuple[Manifest, dict[str, Content]]:
    data, features = contents.data, dict[str, Content]()
    names = {"node_ids": (known := Names.of(data)).nodes, "class_names": known.classes}
    names |= {key: data[key] for key in ("feature_names", "schema") if key in data}
    graph = {name: data[name] for name in _GRAPH_TENSORS if name in data}
    if isinstance(ids := ids_of(data), Tensor):  # else the names give them
        graph["n_id"] = ids
    if mostly_present(data.x):
        x, header = data.x.detach().float().contiguous().numpy(), io.BytesIO()
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(x))
        features["features.npy"] = [header.getvalue(), x.data]
    else:
        rows, columns, values = nonzero_entries(data.x)
        graph |= {"x.positions": rows * data.x.shape[1] + columns, "x.values": values}
    manifest, files = common_files(contents, names, graph)
    return manifest | {"graph": data.get("name")}, files | features


def read(manifest: Manifest, files: dict[str, Path]) -> Contents:
    with torch.random.fork_rng(devices=[]):  # opening a run should not move the caller's random numbers on
        model = Sight(manifest["features"], manifest["classes"], **RELEASED["default"] | manifest["settings"])
    model.load_state_dict(tensors(files, "weights"))
    names, graph = json.loads(files["names.json"].read_bytes()), tensors(files, "graph")
    if "features.npy" in files:
        x = torch.from_numpy(np.load(files["features.npy"], mmap_mode="c", allow_pickle=False))
    else:
        x = torch.zeros(len(names["node_ids"]), model.in_channels, dtype=torch.float32)
        x.view(-1)[graph.pop("x.positions")] = graph.pop("x.values")
    if (dated := graph.pop("timeline_dated", None)) is not None:  # all that format 2 knew of its clock
        names["schema"] = json.dumps(json.loads(names["schema"]) | {"time_format": "date" if dated else "number"})
    data = Data(x, **graph, **names, name=manifest["graph"])
    calibrator = json.loads(files["calibrator.json"].read_bytes())
    return Contents(model.eval(), data, from_json(calibrator), tensors(files, "scorers"))
