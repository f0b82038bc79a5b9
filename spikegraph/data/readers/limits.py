"""How large an input may be. docs/graphs.md states the same figures."""

from pathlib import Path
from typing import IO
from zipfile import ZipFile

from spikegraph.support.errors import InputError
from spikegraph.support.memory import require_room

MAX_COLUMNS = 100_000
MAX_CLASSES = 10_000
MAX_NESTING = 64
BYTES_A_TEXT_BYTE = 20  # once each cell is a Python string


def require_readable(path: Path, bytes_a_byte: float = 0) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a graph file in it, or its tables with `nodes=` and `edges=`.")
    if not path.exists():
        raise InputError(f"There is no file {path}.")
    require_room_to_read(path, path.stat().st_size * bytes_a_byte)


def require_room_to_read(path: Path, size: float) -> None:
    advice = "Save the tables as Parquet, and numeric features as a .npy file for `features=`."
    require_room(size, f"Reading {path}", advice)


def require_room_to_unzip(path: Path, file: IO[bytes], bytes_a_byte: float) -> None:
    """For a format that is a zip archive. No member is read beyond the size that it declares."""
    with ZipFile(file) as archive:
        require_room_to_read(path, bytes_a_byte * sum(each.file_size for each in archive.infolist()))
    file.seek(0)


def require_shallow(depth: int, place: str) -> None:
    if depth > MAX_NESTING:
        raise InputError(f"{place}: nested more than {MAX_NESTING} deep. Export the graph with flat attributes.")
