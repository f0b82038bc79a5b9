"""A folder of files that changes all at once.

Each file's name carries its checksum, and `run.json` lists them. New files land beside the old ones, and
one rename of `run.json` then switches from the old set to the new, so a kill at any moment leaves one whole.
"""

import json
import re
import shutil
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from spikegraph.support import atomic, outputs, terminal
from spikegraph.support.errors import InputError
from spikegraph_hardware import archive

MANIFEST = "run.json"
CHECKPOINT = ".checkpoint"  # where it cannot be kept beside the folder
REPORT = "report.html"
_MADE_FROM_A_RUN = ".npz", ".nir", ".html", ".state"
_LOCK = ".lock"
_REPLACEABLE = re.compile(rf"[a-z]+-[0-9a-f]{{12}}\.(safetensors|json|npy)|\..+\.[0-9a-f]{{8}}\{atomic.PARTIAL_SUFFIX}")


Content = Sequence[bytes | memoryview]  # in parts, so that a large array need not be copied


def check_writable(folder: Path, force: bool) -> None:
    """Refuse, before any work is done, a place where a run would destroy something."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir():
        raise InputError(f"{nearest} is a file, and a run needs a folder. Choose another place.")
    if nearest != folder:
        return
    names = {path.name for path in folder.iterdir() if not path.name.startswith((CHECKPOINT, f".{CHECKPOINT}"))} - {
        _LOCK
    }
    if MANIFEST in names and not force:
        raise InputError(f"{folder} already holds a run. Choose another folder, or replace it with `force=True`.")
    if MANIFEST not in names and not all(_REPLACEABLE.fullmatch(name) for name in names):
        raise InputError(f"{folder} holds other files and is not a run. Choose a new or empty folder.")


def write(
    folder: Path, manifest: dict[str, Any], files: Mapping[str, Content], force: bool, over: bytes | None = None
) -> None:
    """`over` is the `stamp` of the only run that may be replaced."""
    check_writable(folder, force)
    if not folder.exists():
        draft = atomic.partial_path(folder)
        try:
            _fill(draft, manifest, files)
            draft.rename(folder)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(folder)) from error  # name the folder that the user knows
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        return
    with FileLock(folder / _LOCK):
        check_writable(folder, force)  # another process may have just written here
        before = stamp(folder)
        if over not in (None, before):
            raise InputError(f"The run at {folder} was replaced meanwhile, and is left as it now is. Try again.")
        current = _fill(folder, manifest, files)
        for path in folder.iterdir():
            if _REPLACEABLE.fullmatch(path.name) and path.name not in current:
                path.unlink()
        if before and stamp(folder) != before:
            _outdated(folder)


def stamp(folder: Path) -> bytes:
    """Changes whenever the run does."""
    return (folder / MANIFEST).read_bytes() if (folder / MANIFEST).is_file() else b""


def _outdated(folder: Path) -> None:
    """Our report would now describe a run that is gone. What the user put here stays, and is named."""
    if (folder / REPORT).is_file() and outputs.is_ours(folder / REPORT):
        (folder / REPORT).unlink()
    if stale := sorted(path.name for path in folder.iterdir() if path.suffix.lower() in _MADE_FROM_A_RUN):
        terminal.notice(f"Warning: {folder} still holds {', '.join(stale)}, from before this run. Export it again.")


def _stored_name(name: str, checksum: str) -> str:
    return name.replace(".", f"-{checksum[:12]}.", 1)


def _fill(folder: Path, manifest: dict[str, Any], files: Mapping[str, Content]) -> set[str]:
    checksums = {name: archive.checksum(content) for name, content in files.items()}
    for name, content in files.items():
        atomic.write_bytes(folder / _stored_name(name, checksums[name]), *content)
    text = json.dumps(archive.sealed(manifest, checksums), indent=2)
    atomic.write_bytes(folder / MANIFEST, f"{text}\n".encode())
    return {_stored_name(*item) for item in checksums.items()}


def require_run(folder: Path) -> Path:
    """The path of its manifest."""
    if not (path := folder / MANIFEST).is_file():
        raise InputError(f"There is no run at {folder}: {MANIFEST} is missing. `spikegraph train` makes one.")
    return path


def read(folder: Path, newest_version: int) -> tuple[dict[str, Any], dict[str, Path]]:
    """The manifest, and where each file is. Every checksum has been verified."""
    path = require_run(folder)
    try:
        manifest = json.loads(path.read_bytes())
        newer = manifest["format_version"] > newest_version
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is damaged or cut short. Restore it from a copy, or train again.") from error
    if newer:
        raise InputError(
            f"{folder} has run format {manifest['format_version']}, which is newer than this spikegraph "
            f"reads ({newest_version}). Upgrade spikegraph."
        )
    if manifest != archive.sealed(manifest, manifest.get("files", {})):
        raise InputError(f"{path} is damaged or was edited: its checksum does not match.")
    files = {}
    for name, checksum in manifest["files"].items():
        stored = folder / _stored_name(name, checksum)
        if not stored.is_file():
            raise InputError(f"The run at {folder} is damaged: {stored.name} is missing.")
        with stored.open("rb") as file:
            if archive.checksum(iter(partial(file.read, 2**22), b"")) != checksum:
                raise InputError(f"{stored} is damaged, cut short or was edited: its checksum does not match.")
        files[name] = stored
    return manifest, files
