"""The saved run: a trained model with its graph, calibrator and scores. docs/formats.md describes the files."""

import io
import json
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph import folder
from spikegraph.calibration.base import Calibrator, from_json, to_json
from spikegraph.data.checks import SHIFTED_SPLITS, SPLITS
from spikegraph.data.names import class_names, node_ids
from spikegraph.nn.encoder import mostly_present, nonzero_entries
from spikegraph.nn.sight import Sight

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    """What `sg.train` returns and `sg.load_run` opens. Everything is on the CPU.

    Attributes:
        seed: The seed of the training, and of the input spikes behind every score.
        training: How the training went: preset, device, engine, epochs, best_epoch, seconds, self_training.
        scores: Metrics on the `validation`, `test` and `ood` nodes, and on the test nodes `uncalibrated`.
    """

    model: Sight
    data: Data
    calibrator: Calibrator
    seed: int
    training: dict[str, Any]
    scores: dict[str, dict[str, float] | None]

    def save(self, path: str | Path, *, force: bool = False) -> None:
        """Write the run to a folder, all at once. An existing run is replaced only with `force`."""
        manifest = {
            "format_version": FORMAT_VERSION,
            "spikegraph_version": metadata.version("spikegraph"),
            "graph": self.data.get("name"),
            "features": self.model.in_channels,
            "classes": self.model.out_channels,
            "seed": self.seed,
            "settings": asdict(self.model.settings),
            "training": self.training,
            "scores": self.scores,
        }
        names = {"node_ids": node_ids(self.data), "class_names": class_names(self.data)}
        names |= {key: self.data[key] for key in ("feature_names", "schema") if key in self.data}
        files = {
            "weights.safetensors": [_tensor_bytes(self.model.state_dict())],
            "names.json": [json.dumps(names).encode()],
            "calibrator.json": [json.dumps(to_json(self.calibrator)).encode()],
        }
        folder.write(Path(path), manifest, {**files, **_graph_files(self.data)}, force)


def load_run(path: str | Path) -> Run:
    """Open a saved run. It needs nothing outside its folder. Dense features stay on disk until they are read."""
    manifest, files = folder.read(Path(path), FORMAT_VERSION)
    with torch.random.fork_rng(devices=[]):  # opening a run should not move the caller's random numbers on
        model = Sight(manifest["features"], manifest["classes"], **manifest["settings"])
    model.load_state_dict(safetensors.torch.load(files["weights.safetensors"].read_bytes()))
    names, tensors = (
        json.loads(files["names.json"].read_bytes()),
        safetensors.torch.load(files["graph.safetensors"].read_bytes()),
    )
    if "features.npy" in files:
        x = torch.from_numpy(np.load(files["features.npy"], mmap_mode="c", allow_pickle=False))
    else:
        x = torch.zeros(len(names["node_ids"]), model.in_channels, dtype=torch.float32)
        x.view(-1)[tensors.pop("x.positions")] = tensors.pop("x.values")
    data = Data(x, **tensors, **names, name=manifest["graph"])
    calibrator = from_json(json.loads(files["calibrator.json"].read_bytes()))
    return Run(model.eval(), data, calibrator, manifest["seed"], manifest["training"], manifest["scores"])


def _graph_files(data: Data) -> dict[str, folder.Content]:
    kept = ("edge_index", "edge_weight", "y", *SPLITS, *SHIFTED_SPLITS, "conformal_mask")
    tensors = {name: data[name] for name in kept if name in data}
    if mostly_present(data.x):
        x, header = data.x.detach().float().contiguous().numpy(), io.BytesIO()
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(x))
        return {"graph.safetensors": [_tensor_bytes(tensors)], "features.npy": [header.getvalue(), x.data]}
    rows, columns, values = nonzero_entries(data.x)
    return {
        "graph.safetensors": [
            _tensor_bytes(tensors | {"x.positions": rows * data.x.shape[1] + columns, "x.values": values})
        ]
    }


def _tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    # Copied, since safetensors refuses views and tensors that share memory.
    return safetensors.torch.save(
        {name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    )
