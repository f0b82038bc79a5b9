"""Graphs that are numbers already: npz files in two layouts, .npy features and PyG objects. Nothing is unpickled."""

import zipfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from torch_geometric.data import Data

from spikegraph.data.checks import SPLITS, check_edges
from spikegraph.data.readers import limits
from spikegraph.data.readers.source import Choices, Source, Table, as_texts, some
from spikegraph.errors import InputError
from spikegraph.memory import require_room

_LAYOUTS = (
    "An npz graph has node_features, node_labels and edges, or adj_data, adj_indices, adj_indptr, adj_shape and labels."
)


def _matrix(values: Any, what: str, nodes: int) -> NDArray:
    if values.ndim != 2 or len(values) != nodes or values.dtype.kind not in "biuf" or not values.size:
        raise InputError(
            f"{what} must be numbers of shape [{nodes} nodes, features], not {values.dtype} {list(values.shape)}."
        )
    return values


def _labels(values: NDArray, names: Any, origin: str) -> pd.Series:
    values = values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values
    if values.ndim != 1:
        raise InputError(f"{origin}: the labels must be one class for each node, and have shape {list(values.shape)}.")
    labels = as_texts(pd.Series(values.astype(str) if values.dtype.kind == "S" else values))
    if values.dtype.kind not in "iuf":
        return labels
    labels = labels.where(values >= 0, "")
    named = {str(number): str(name) for number, name in enumerate(() if names is None else names)}
    return labels.map(named | {"": ""}).fillna(labels)


def _parts(masks: list[NDArray | None], nodes: int, seed: int, origin: str) -> NDArray | None:
    """Of several splits, along either axis, `seed` picks one."""
    if masks[0] is None:
        return None
    parts = np.full(nodes, -1)
    for part, mask in reversed(list(enumerate(masks))):
        if mask is None:
            continue
        if mask.ndim == 2:
            splits = mask if mask.shape[1] == nodes else mask.T
            mask = splits[seed % len(splits)]
        if mask.shape != (nodes,):
            raise InputError(f"{origin}: {SPLITS[part]} must hold one boolean for each of the {nodes} nodes.")
        parts[mask.astype(bool)] = part
    return parts


def _source(
    origin: str, nodes: int, edges: NDArray, weights: NDArray | None, directed: bool, ids: Any, **more: Any
) -> Source:
    if not nodes:
        raise InputError(f"{origin} has no nodes.")
    try:
        check_edges(torch.as_tensor(edges), nodes, None if weights is None else torch.as_tensor(weights))
    except InputError as error:
        raise InputError(f"{origin}: {error}") from None
    ids = [str(node) for node in (range(nodes) if ids is None else ids)]
    if len(set(ids)) != nodes or (more["labels"] is not None and len(more["labels"]) != nodes):
        raise InputError(f"{origin} must have one label and one distinct id for each of its {nodes} nodes.")
    more |= {"edges": edges.astype(np.int64), "attributes": Table(origin, {}, np.arange(nodes))}
    return Source(Path(origin).name, ids, weights=weights, directed=directed, **more)


def _csr(arrays: Mapping[str, NDArray], name: str) -> csr_matrix | None:
    for prefix in (f"{name}_", f"{name}_matrix."):
        if f"{prefix}data" in arrays:
            *parts, shape = (arrays[prefix + part] for part in ("data", "indices", "indptr", "shape"))
            matrix = csr_matrix(tuple(parts), tuple(shape))
            matrix.check_format()
            return matrix
    return None


def _from_archive(path: Path, arrays: Mapping[str, NDArray], choices: Choices, seed: int) -> Source:
    def first(*names: str) -> NDArray | None:
        return next((arrays[name] for name in names if name in arrays), None)

    def names(key: str) -> NDArray | None:
        try:
            found = first(key)
        except ValueError:  # pickled
            notes.append(f"{key} is stored as a pickle, and was not read.")
            return None
        return None if found is None else found.astype(str)

    notes: list[str] = []
    labels = first(choices.label) if choices.label else first("node_labels", "labels")
    features = first("node_features", "attr_matrix")
    if labels is None and (choices.label or choices.saved is None):
        raise InputError(
            f"{path} has no array {choices.label or 'of labels'}; it has {some(list(arrays), 20)}. {_LAYOUTS}"
        )
    if (sparse := _csr(arrays, "attr")) is not None:
        require_room(4 * sparse.shape[0] * sparse.shape[1], f"Holding the features of {path}", "Keep fewer features.")
        features = sparse.astype(np.float32).toarray()
    weights = None
    if (adjacency := _csr(arrays, "adj")) is not None:
        entries, nodes = adjacency.tocoo(), adjacency.shape[0]
        edges, weights = np.stack([entries.row, entries.col]), entries.data.astype(np.float64)
    elif "edges" in arrays and (sized := labels if features is None else features) is not None:
        edges, nodes = arrays["edges"], len(sized)
        edges = edges.T if edges.shape[-1] == 2 else edges
    else:
        raise InputError(f"{path} has {some(list(arrays), 20)}. {_LAYOUTS}")
    origin, ids = str(path), names("node_names")
    texts = None if labels is None else _labels(labels, names("class_names"), origin)
    parts = _parts([first(f"{name}s", name) for name in SPLITS], nodes, seed, origin)
    matrix = None if features is None else _matrix(features, f"The features in {path}", nodes)
    source = _source(origin, nodes, edges, weights, bool(choices.directed), ids, labels=texts, parts=parts)
    return replace(source, array=matrix, notes=notes)


def read_npz(path: Path, choices: Choices, seed: int) -> Source:
    limits.require_readable(path)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(each.file_size for each in archive.infolist())
            require_room(2 * size, f"Unpacking {path}", "Give the features as a .npy file.")
        with np.load(path, allow_pickle=False) as arrays:
            return _from_archive(path, arrays, choices, seed)
    except (InputError, PermissionError):
        raise
    except Exception as error:  # zipfile, zlib, NumPy and SciPy each raise their own kinds
        raise InputError(
            f"{path} is damaged, or holds pickled objects, which are never read ({error}). {_LAYOUTS}"
        ) from error


def with_array_features(source: Source, path: Path) -> Source:
    """A row for each node, in the nodes' order. It stays on disk if it is float32."""
    limits.require_readable(path)
    try:
        values = np.lib.format.open_memmap(path, mode="c")
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is not a .npy array of numbers, or is cut short.") from error
    return replace(source, array=_matrix(values, str(path), len(source.ids)))


def from_pyg(data: Data, choices: Choices, seed: int) -> Source:
    def array(name: str) -> NDArray | None:
        value = data.get(name)
        return None if value is None else torch.as_tensor(value).detach().cpu().to_dense().numpy()

    origin, edges, labels, features = "The graph", array("edge_index"), array(choices.label or "y"), array("x")
    if edges is None or (labels is None and choices.saved is None):
        raise InputError(f"The graph needs `edge_index` and labels `{choices.label or 'y'}`.")
    nodes = len(labels) if features is None and labels is not None else data.num_nodes
    texts = None if labels is None else _labels(labels, data.get("class_names"), origin)
    parts = _parts([array(name) for name in SPLITS], nodes, seed, origin)
    matrix = None if features is None else _matrix(features, "x", nodes)
    weights, directed = array(choices.weight or "edge_weight"), choices.directed is not False
    source = _source(origin, nodes, edges, weights, directed, data.get("node_ids"), labels=texts, parts=parts)
    times = None if choices.time is None else array(choices.time)
    if choices.time is not None and (times is None or times.shape != edges.shape[1:] or not np.isfinite(times).all()):
        raise InputError(f"The graph's `{choices.time}` must hold a finite time for each of its edges.")
    return replace(source, array=matrix, name=data.get("name") or "pyg", times=times)
