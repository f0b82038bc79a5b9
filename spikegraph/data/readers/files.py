"""A user's file, from inside its compression if it has one."""

import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO, Any
from zipfile import BadZipFile, ZipFile

from fsspec.compression import compr
from fsspec.utils import infer_compression

from spikegraph.data.readers import limits
from spikegraph.data.readers.source import some
from spikegraph.support.errors import InputError

_PACKED = ".gz", ".bz2", ".xz", ".zip"
_BLOCK = 2**22


@dataclass(frozen=True, eq=False)
class Frame:
    """A DataFrame, where a table's path could stand."""

    name: str
    table: Any

    def __str__(self) -> str:
        return f"The DataFrame of {self.name}"


def is_packed(path: Path) -> bool:
    return path.suffix.lower() in _PACKED


@contextmanager
def _unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, EOFError, BadZipFile, lzma.LZMAError, zlib.error, RuntimeError) as error:
        if getattr(error, "errno", None):  # the machine's fault, not the file's
            raise
        raise InputError(f"{path} could not be unpacked. It may be damaged or cut short ({error}).") from error


def _only_member(path: Path) -> str:
    """Not counting what macOS adds, or notes that come with a graph."""
    with _unpacking(path), ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not name.endswith("/") and PurePosixPath(name).name[0] != "."]
    names = [name for name in names if PurePosixPath(name).suffix.lower() not in ("", ".txt", ".md")] or names
    if len(names) != 1:
        raise InputError(f"{path} holds {some(names) or 'no file'}. Unpack it, and name each file that is wanted.")
    return names[0]


def kind_of(path: Path | Frame) -> str:
    """The suffix that says how the file is read: ".csv" for people.CSV.gz."""
    if isinstance(path, Frame):
        return ""
    limits.require_readable(path)
    name = path.stem if is_packed(path) else path.name
    if path.suffix.lower() == ".zip":
        name = _only_member(path)
    if (kind := PurePosixPath(name).suffix.lower()) in (*_PACKED, ".tar", ".tgz"):
        raise InputError(f"{path} is an archive of a kind that is not read. Unpack it first.")
    return kind


@contextmanager
def stream(path: Path) -> Iterator[IO[bytes]]:
    limits.require_readable(path)
    member = {"filename": _only_member(path)} if path.suffix.lower() == ".zip" else {}
    # Not fsspec.open, which would take a name such as data[1].csv for a pattern, and another for an address.
    unpacked = compr[infer_compression(path.name.lower()) if is_packed(path) else None]
    with _unpacking(path), path.open("rb") as packed, unpacked(packed, mode="rb", **member) as file:
        yield file


def opened(path: Path, bytes_a_byte: float) -> IO[bytes]:
    """Refused if what it unpacks to would not fit, at so many bytes of memory for each. None of that is kept first."""
    limits.require_readable(path, bytes_a_byte)
    if not is_packed(path):
        return path.open("rb")
    size = 0
    with stream(path) as file:
        while block := file.read(_BLOCK):
            limits.require_room_to_read(path, (size := size + len(block)) * max(2, bytes_a_byte))
    with stream(path) as file:
        return io.BytesIO(file.read())


def read_text(path: Path, bytes_a_byte: float, how: str = "") -> str:
    try:
        with opened(path, bytes_a_byte) as file:
            return file.read().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: this is not UTF-8 text. Save it as UTF-8{how}.") from error


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Around a library's reader, each of which raises its own kinds of error."""
    try:
        yield
    except (InputError, PermissionError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} could not be read: {str(error)[:300] or 'it may be cut short'}") from error
