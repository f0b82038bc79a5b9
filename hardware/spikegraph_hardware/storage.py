"""Bundles and networks as files: an npz archive of integer arrays and one JSON manifest. No pickles."""

from dataclasses import asdict
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from spikegraph_hardware import archive
from spikegraph_hardware.bundle import Bundle, Loss, Readout
from spikegraph_hardware.errors import BundleError
from spikegraph_hardware.network import Inputs, Layer, Network, Neurons

FORMAT_VERSION = 2
_LAYER_NUMBERS = ("group", "message_shift", "sum_shift", "gain_shift")
_CSR = ("edges", "sources", "offsets")
_NOTES = ("node_ids", "class_names", "calibrator")
_NODE_ARRAYS = ("labels", "test_nodes", "float_classes", "edge_index")


def _pack(manifest: dict[str, Any], arrays: dict[str, NDArray]) -> bytes:
    return archive.pack({"format_version": FORMAT_VERSION, **manifest}, arrays, ZIP_DEFLATED)


def _from_format_1(manifest: dict[str, Any], arrays: dict[str, NDArray]) -> bool:
    """Migrate it, and tell whether it is intact. It has one checksum of all members, and one kind of neuron a layer."""
    for layer in manifest["layers"]:
        layer["message_shift"], neurons = 0, layer["neurons"]
        neurons |= {"error_decay": neurons["decay"], "error_threshold": neurons["threshold"], "alpha": 0}
    stored = arrays.pop("sha256", np.zeros(0)).tobytes().hex()
    members = (
        (f"{name} {each.dtype.str} {each.shape}".encode(), each.tobytes()) for name, each in sorted(arrays.items())
    )
    intact = stored == archive.checksum(part for member in members for part in member)
    arrays["input.sizes"], manifest["readout_hops"] = np.ones(len(arrays["input.features"]), np.uint8), 0
    return intact


def _unpack(path: Path) -> tuple[dict[str, Any], dict[str, NDArray]]:
    if not path.is_file():
        raise BundleError(f"There is no bundle at {path}.")
    try:
        manifest, arrays, intact = archive.unpack(path.read_bytes())
        newer = manifest["format_version"] > FORMAT_VERSION
        intact = _from_format_1(manifest, arrays) if manifest["format_version"] == 1 else intact
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{path} is not a bundle, or is damaged or cut short. Export it again.") from error
    if newer:
        raise BundleError(
            f"{path} has bundle format {manifest['format_version']!r}, which is newer than this spikegraph "
            f"reads ({FORMAT_VERSION}). Upgrade spikegraph."
        )
    if not intact:
        raise BundleError(f"{path} is damaged or was edited: its checksum does not match. Export it again.")
    return manifest, arrays


def _network_parts(network: Network) -> tuple[dict[str, Any], dict[str, NDArray]]:
    channels = network.inputs.channels
    arrays = {
        "input.offsets": channels.indptr,
        "input.features": channels.indices,
        "input.sizes": channels.data,
        "input.fired": network.inputs.fired,
    }
    layers = []
    for depth, layer in enumerate(network.layers):
        parts = {"weight": layer.weight, "gain": layer.gain, "bias": layer.bias}
        parts |= {"offsets": layer.adjacency.indptr, "sources": layer.adjacency.indices, "edges": layer.adjacency.data}
        arrays |= {f"layer{depth}.{name}": array for name, array in parts.items()}
        layers.append({name: getattr(layer, name) for name in _LAYER_NUMBERS} | {"neurons": asdict(layer.neurons)})
    return {"input_shape": [int(size) for size in channels.shape], "layers": layers}, arrays


def _network_from(manifest: dict[str, Any], arrays: dict[str, NDArray]) -> Network:
    pattern = arrays["input.sizes"], arrays["input.features"], arrays["input.offsets"]
    channels = csr_matrix(pattern, tuple(manifest["input_shape"]))
    layers, source_count = [], channels.shape[0]
    for depth, notes in enumerate(manifest["layers"]):
        weight, gain, bias, edges, sources, offsets = (
            arrays[f"layer{depth}.{name}"] for name in ("weight", "gain", "bias", "edges", "sources", "offsets")
        )
        adjacency = csr_matrix((edges, sources, offsets), (len(gain), source_count * weight.shape[1] // notes["group"]))
        numbers = {name: notes[name] for name in _LAYER_NUMBERS}
        layers.append(Layer(weight, adjacency, gain, bias, **numbers, neurons=Neurons(**notes["neurons"])))
        source_count = layers[-1].shape[0]
    return Network(Inputs(channels, arrays["input.fired"]), tuple(layers))


def network_bytes(network: Network) -> bytes:
    return _pack(*_network_parts(network))


def read_network(path: Path) -> Network:
    return _network_from(*_unpack(path))


def bundle_bytes(bundle: Bundle) -> bytes:
    manifest, arrays = _network_parts(bundle.network)
    manifest |= {"readout_scale": bundle.readout.scale, "losses": [asdict(loss) for loss in bundle.losses]}
    manifest |= {name: getattr(bundle, name) for name in _NOTES}
    arrays |= {"readout.weight": bundle.readout.weight, "readout.bias": bundle.readout.bias}
    manifest["readout_hops"] = len(bundle.readout.hops)
    for number, hop in enumerate(bundle.readout.hops):
        arrays |= {
            f"hop{number}.{name}": array for name, array in zip(_CSR, (hop.data, hop.indices, hop.indptr), strict=True)
        }
    return _pack(manifest, arrays | {name: getattr(bundle, name) for name in _NODE_ARRAYS})


def read_bundle(path: str | Path) -> Bundle:
    """Open a file written by `spikegraph export`."""
    manifest, arrays = _unpack(Path(path))
    stored: dict[str, Any] = {**manifest, **arrays}
    square = (len(manifest["node_ids"]),) * 2
    hops = tuple(
        csr_matrix(tuple(arrays[f"hop{number}.{name}"] for name in _CSR), square)
        for number in range(manifest["readout_hops"])
    )
    return Bundle(
        network=_network_from(manifest, arrays),
        readout=Readout(arrays["readout.weight"], arrays["readout.bias"], manifest["readout_scale"], hops),
        losses=tuple(Loss(**loss) for loss in manifest["losses"]),
        **{name: stored[name] for name in (*_NOTES, *_NODE_ARRAYS)},
    )
