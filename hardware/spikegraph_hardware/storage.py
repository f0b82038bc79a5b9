"""Bundles, networks and inputs as files: an npz archive of arrays and one JSON manifest. No pickles.

Format 2 mirrors the records below, field by field. So renaming one changes the format, which its fixture shows.
"""

from dataclasses import fields
from pathlib import Path
from typing import Any, cast
from zipfile import ZIP_DEFLATED

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from spikegraph_hardware import archive
from spikegraph_hardware.binning import Binning, Layout, Timing
from spikegraph_hardware.blueprint import Blueprint, LayerBlueprint, Loss, Readout
from spikegraph_hardware.bundle import Bundle, Recording
from spikegraph_hardware.carried.network import CarriedBlueprint, CarriedLayer, CarriedNetwork, CarriedNeurons
from spikegraph_hardware.encoder import Encoder
from spikegraph_hardware.errors import BundleError
from spikegraph_hardware.network import Inputs, Layer, Network, Neurons
from spikegraph_hardware.sets import Examples, GraphReadout, Packed, SetBundle

FORMAT_VERSION = 2
_RECORDS = {
    kind.__name__: kind
    for kind in (
        *(Bundle, Blueprint, Encoder, LayerBlueprint, Readout, Recording, Network, Inputs, Layer, Neurons, Loss),
        *(SetBundle, GraphReadout, Layout, Timing, Examples, Packed),
        *(CarriedBlueprint, Binning, CarriedLayer, CarriedNeurons, CarriedNetwork),
    )
}
_CSR = ("data", "indices", "indptr")

Arrays = dict[str, NDArray]


def _described(value: Any, name: str, arrays: Arrays) -> Any:
    """The value as JSON. Its arrays go to `arrays`, each under the first path of fields that leads to it."""
    if isinstance(value, np.ndarray):
        name = next((known for known, each in arrays.items() if each is value), name)
        arrays[name] = value
        return {"array": name}
    if isinstance(value, csr_matrix):
        parts = [_described(getattr(value, part), f"{name}.{part}", arrays) for part in _CSR]
        return {"csr": parts, "shape": [int(size) for size in value.shape]}
    if isinstance(value, tuple):
        return {"tuple": [_described(each, f"{name}.{place}", arrays) for place, each in enumerate(value)]}
    if type(value) in _RECORDS.values():
        held = {each.name: getattr(value, each.name) for each in fields(value)}
        described = {key: _described(each, f"{name}.{key}".lstrip("."), arrays) for key, each in held.items()}
        return {"record": type(value).__name__, "fields": described}
    return {"json": value} if isinstance(value, dict) else value


def _rebuilt(value: Any, arrays: Arrays) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"csr": parts, "shape": shape}:
            return csr_matrix(tuple(_rebuilt(each, arrays) for each in parts), tuple(shape))
        case {"tuple": items}:
            return tuple(_rebuilt(each, arrays) for each in items)
        case {"record": kind, "fields": parts}:
            return _RECORDS[kind](**{key: _rebuilt(each, arrays) for key, each in parts.items()})
        case {"json": content}:
            return content
    return value


def to_bytes(record: object) -> bytes:
    """One of the records above, or a tuple of arrays."""
    arrays: Arrays = {}
    manifest = {"format_version": FORMAT_VERSION, "content": _described(record, "", arrays)}
    return archive.pack(manifest, arrays, ZIP_DEFLATED)


def _format_1_is_intact(arrays: Arrays) -> bool:
    """It has one checksum of all members."""
    members = (
        (f"{name} {each.dtype.str} {each.shape}".encode(), each.tobytes())
        for name, each in sorted(arrays.items())
        if name != "sha256"
    )
    return arrays["sha256"].tobytes().hex() == archive.checksum(part for member in members for part in member)


def _from_format_1(manifest: dict[str, Any], arrays: Arrays) -> Bundle:
    """It is a recording alone, with binary input, no hops, and one kind of neuron a layer."""
    features = arrays["input.features"]
    pattern = np.ones(len(features), np.uint8), features, arrays["input.offsets"]
    inputs = Inputs(csr_matrix(pattern, tuple(manifest["input_shape"])), arrays["input.fired"])
    layers, nodes = [], len(manifest["node_ids"])
    for depth, notes in enumerate(manifest["layers"]):
        own: Any = {name: arrays[f"layer{depth}.{name}"] for name in ("weight", "gain", "bias")}
        edges = tuple(arrays[f"layer{depth}.{name}"] for name in ("edges", "sources", "offsets"))
        adjacency = csr_matrix(edges, (len(own["gain"]), nodes * own["weight"].shape[1] // notes["group"]))
        shared = notes["neurons"]
        neurons = Neurons(**shared, error_decay=shared["decay"], error_threshold=shared["threshold"], alpha=0)
        numbers = {name: notes[name] for name in ("group", "sum_shift", "gain_shift")}
        layers.append(Layer(**own, **numbers, message_shift=0, neurons=neurons, adjacency=adjacency))
    recording = Recording(
        Network(inputs, tuple(layers)),
        Readout(arrays["readout.weight"], arrays["readout.bias"], manifest["readout_scale"]),
        tuple(Loss(**loss) for loss in manifest["losses"]),
        manifest["node_ids"],
        np.arange(nodes),
        **cast(Any, {name: arrays[name] for name in ("edge_index", "labels", "test_nodes", "float_classes")}),
    )
    return Bundle(manifest["class_names"], [], manifest["calibrator"], None, [], None, recording)


def read(path: Path) -> Any:
    """What `to_bytes` wrote."""
    if not path.is_file():
        raise BundleError(f"There is no bundle at {path}.")
    return from_bytes(path.read_bytes(), path)


def from_bytes(content: bytes, path: Path) -> Any:
    """`path` is where it came from, for messages."""
    try:
        manifest, arrays, intact = archive.unpack(content)
        version = manifest["format_version"]
        if version <= FORMAT_VERSION and (_format_1_is_intact(arrays) if version == 1 else intact):
            return _from_format_1(manifest, arrays) if version == 1 else _rebuilt(manifest["content"], arrays)
    except (ValueError, KeyError, TypeError) as error:
        raise BundleError(f"{path} is not a bundle, or is damaged or cut short. Export it again.") from error
    if version > FORMAT_VERSION:
        raise BundleError(
            f"{path} has bundle format {version!r}, which is newer than this spikegraph reads ({FORMAT_VERSION}). "
            "Upgrade spikegraph."
        )
    raise BundleError(f"{path} is damaged or was edited: its checksum does not match. Export it again.")


def read_bundle(path: str | Path) -> Any:
    """Open a file written by `spikegraph export`: a `Bundle`, or for whole graphs or recordings a `SetBundle`."""
    return read(Path(path))
