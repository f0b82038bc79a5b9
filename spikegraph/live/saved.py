"""A changing graph and its network in one file. Every drive follows from those, so opening it takes one pass."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import numpy as np

from spikegraph import atomic
from spikegraph.errors import InputError
from spikegraph.live.graph import LiveGraph
from spikegraph.live.history import History
from spikegraph.live.inputs import PackedRows
from spikegraph.live.snapshot import Snapshot
from spikegraph_hardware import archive, storage

VERSION = 1


def require_replaceable(path: Path, force: bool) -> None:
    """A bundle starts as a state does, so the members tell them apart."""
    try:
        with ZipFile(path) as members:
            force = force or "x.bits.npy" in members.namelist()
    except (OSError, BadZipFile):
        pass
    atomic.require_replaceable(path, (b"\0no other file",), force)


def write(path: Path, graph: LiveGraph, following: dict[str, Any]) -> None:
    """`following` is how far `follow` has come."""
    parts = dict(vars(graph.snapshot()))
    x, bundle = parts.pop("x"), np.frombuffer(storage.to_bytes(graph.bundle), np.uint8)
    arrays = {name: parts.pop(name) for name, each in list(parts.items()) if isinstance(each, np.ndarray)}
    manifest = {"state_format": VERSION, "graph": parts, "window": graph.window, "following": following}
    manifest |= {"work": asdict(graph.work), "history": asdict(graph.history)}
    atomic.write_bytes(
        path, archive.pack(manifest, arrays | {"bundle": bundle, "x.bits": x.bits, "x.values": x.values})
    )


def read(path: Path) -> tuple[LiveGraph, dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"There is no saved state at {path}.")
    try:
        manifest, arrays, intact = archive.unpack(path.read_bytes())
        version = manifest["state_format"]
    except (ValueError, KeyError) as error:
        raise InputError(f"{path} is not the saved state of a changing graph, or is damaged or cut short.") from error
    if version > VERSION:
        raise InputError(f"{path} has format {version}, and this spikegraph reads up to {VERSION}. Upgrade spikegraph.")
    if not intact:
        raise InputError(f"{path} is damaged or was edited: its checksum does not match.")
    bundle = storage.from_bytes(arrays["bundle"].tobytes(), path)
    x = PackedRows(arrays["x.bits"], arrays["x.values"], bundle.blueprint.features)
    held: dict[str, Any] = {each.name: arrays[each.name] for each in fields(Snapshot) if each.name in arrays}
    graph = LiveGraph(bundle, Snapshot(**held, **manifest["graph"], x=x), manifest["window"])
    graph.history = History(**manifest["history"])
    graph.work.reset(manifest["work"])
    return graph, manifest["following"]
