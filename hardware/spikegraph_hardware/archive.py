"""The one checksum scheme: a JSON manifest lists each file's SHA-256, and then its own. Also that as an npz archive."""

import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from typing import Any
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.typing import NDArray

Manifest = dict[str, Any]


def checksum(content: Iterable[bytes | memoryview]) -> str:
    digest = hashlib.sha256()
    for part in content:
        digest.update(part)
    return digest.hexdigest()


def sealed(manifest: Manifest, checksums: Mapping[str, str]) -> Manifest:
    """A manifest is intact if sealing it again changes nothing."""
    listed = {name: value for name, value in manifest.items() if name != "checksum"} | {"files": checksums}
    return listed | {"checksum": checksum([json.dumps(listed, sort_keys=True).encode()])}


def _npy(array: NDArray) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def pack(manifest: Manifest, arrays: Mapping[str, NDArray], compression: int = ZIP_STORED) -> bytes:
    files = {name: _npy(array) for name, array in arrays.items()}
    text = json.dumps(sealed(manifest, {name: checksum([content]) for name, content in files.items()}))
    with ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, content in (files | {"manifest": _npy(np.frombuffer(text.encode(), np.uint8))}).items():
            archive.writestr(ZipInfo(f"{name}.npy"), content, compression)
    return buffer.getvalue()


def unpack(content: bytes) -> tuple[Manifest, dict[str, NDArray], bool]:
    """The manifest, every member, and whether they are intact. Raises ValueError for what is no such archive."""
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            files = {name.removesuffix(".npy"): archive.read(name) for name in archive.namelist()}
        arrays = {name: np.lib.format.read_array(io.BytesIO(each), allow_pickle=False) for name, each in files.items()}
        manifest = dict(json.loads(arrays["manifest"].tobytes()))
    except Exception as error:  # zipfile, zlib, NumPy and json each raise their own kinds
        raise ValueError(error) from error
    checksums = {name: checksum([each]) for name, each in files.items() if name != "manifest"}
    return manifest, arrays, manifest == sealed(manifest, checksums)
