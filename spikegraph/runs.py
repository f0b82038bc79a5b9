"""The saved run: a trained model with its graph, calibrator and scores. docs/formats.md describes the files."""

import json
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor
from torch_geometric.data import Data

from spikegraph import folder
from spikegraph.calibration.base import Calibrator, from_json, to_json
from spikegraph.data.checks import SPLITS
from spikegraph.data.names import class_names, node_ids
from spikegraph.nn.encoder import nonzero_entries
from spikegraph.nn.sight import Sight

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Run:
    """What `sg.train` returns and `sg.load_run` opens. Everything is on the CPU.

    Attributes:
        seed: The seed of the training, and of the input spikes behind every score.
        training: How the training went: preset, device, engine, epochs, best_epoch, seconds.
        scores: Metrics on the `validation` and `test` nodes, and on the test nodes `uncalibrated`.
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
        names = {"nodes": node_ids(self.data), "classes": class_names(self.data)}
        files = {
            "weights.safetensors": _tensor_bytes(self.model.state_dict()),
            "graph.safetensors": _tensor_bytes(_graph_tensors(self.data)),
            "names.json": json.dumps(names).encode(),
            "calibrator.json": json.dumps(to_json(self.calibrator)).encode(),
        }
        folder.write(Path(path), manifest, files, force)


def load_run(path: str | Path) -> Run:
    """Open a saved run. It needs nothing outside its folder."""
    manifest, files = folder.read(Path(path), FORMAT_VERSION)
    model = Sight(manifest["features"], manifest["classes"], **manifest["settings"])
    model.load_state_dict(safetensors.torch.load(files["weights.safetensors"]))
    names = json.loads(files["names.json"])
    tensors = safetensors.torch.load(files["graph.safetensors"])
    if "x" not in tensors:
        tensors["x"] = torch.zeros(len(names["nodes"]), model.in_channels, dtype=torch.float32)
        tensors["x"].view(-1)[tensors.pop("x.positions")] = tensors.pop("x.values")
    data = Data(**tensors, node_ids=names["nodes"], class_names=names["classes"], name=manifest["graph"])
    calibrator = from_json(json.loads(files["calibrator.json"]))
    return Run(model.eval(), data, calibrator, manifest["seed"], manifest["training"], manifest["scores"])


def _graph_tensors(data: Data) -> dict[str, Tensor]:
    tensors = {name: data[name] for name in ("edge_index", "edge_weight", "y", *SPLITS) if name in data}
    # An entry takes three times the room of a dense cell.
    if data.x.layout == torch.strided and 3 * data.x.count_nonzero() > data.x.numel():
        return tensors | {"x": data.x.float()}
    rows, columns, values = nonzero_entries(data.x)
    return tensors | {"x.positions": rows * data.x.shape[1] + columns, "x.values": values}


def _tensor_bytes(tensors: dict[str, Tensor]) -> bytes:
    # Copied, since safetensors refuses views and tensors that share memory.
    return safetensors.torch.save(
        {name: tensor.detach().cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    )
