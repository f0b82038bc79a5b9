"""Files that are written for the user. One is replaced unasked only if it is exactly as we wrote it.

A table or a picture has no place for a checksum, so the checksums are kept in the user's cache.
"""

from contextlib import suppress
from functools import partial
from pathlib import Path

from platformdirs import user_cache_path

from spikegraph.support import atomic
from spikegraph.support.errors import InputError
from spikegraph_hardware.archive import checksum


def _mark(digest: str) -> Path:
    return user_cache_path("spikegraph") / "written" / digest


def is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return _mark(checksum(iter(partial(file.read, 2**22), b""))).exists()


def require_replaceable(path: Path, force: bool) -> None:
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is {'a folder' if path.is_dir() else 'not an ordinary file'}. Name a file.")
    if path.exists() and path.stat().st_size and not (force or is_ours(path)):
        raise InputError(
            f"{path} holds something else, or was edited since it was written. Choose another name, or replace it "
            "with `force=True`."
        )


def write(path: Path, content: bytes, force: bool) -> None:
    with suppress(OSError):  # with no cache to write to, the next write needs `force`
        (mark := _mark(checksum([content]))).parent.mkdir(parents=True, exist_ok=True)
        mark.touch()
    require_replaceable(path, force)
    atomic.write_bytes(path, content)
