"""Write a file so that a kill or a full disk leaves the old one, or the new one, whole."""

import os
import re
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

import psutil

from spikegraph.support.errors import InputError

PARTIAL_SUFFIX = ".partial"


def partial_path(path: Path) -> Path:
    """A hidden neighbour of `path`, on the same file system, to be renamed once it is complete."""
    remove_abandoned(path)
    return path.with_name(f".{path.name[:100]}.{os.getpid()}.{secrets.token_hex(4)}{PARTIAL_SUFFIX}")


def remove_abandoned(path: Path) -> None:
    """What a process that was killed had written towards `path`."""
    ours = re.compile(rf"\.{re.escape(path.name[:100])}\.(\d{{1,9}})\.[0-9a-f]{{8}}\{PARTIAL_SUFFIX}")
    with suppress(OSError):  # it is only tidying
        for each in path.parent.iterdir():
            if (match := ours.fullmatch(each.name)) and not psutil.pid_exists(int(match[1])):
                shutil.rmtree(each) if each.is_dir() else each.unlink()


def require_replaceable(path: Path, signatures: tuple[bytes, ...], force: bool) -> None:
    """A file that starts with one of `signatures` is an earlier output of that kind. Any other is the user's."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is not an ordinary file. Name one.")
    if path.exists() and not force:
        with path.open("rb") as file:
            if (start := file.read(max(map(len, signatures)))) and not start.startswith(signatures):
                raise InputError(f"{path} holds something else. Choose another name, or replace it with `force=True`.")


def write_bytes(path: Path, *parts: bytes | memoryview) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_path(path)
    try:
        with partial.open("wb") as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error  # name the file that the user knows
    finally:
        partial.unlink(missing_ok=True)
