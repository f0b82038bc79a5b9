"""A training's hold on its folder, and the checkpoints that it keeps there."""

import glob
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from spikegraph.store import folder
from spikegraph.support import atomic, locks
from spikegraph.support.errors import InputError
from spikegraph_hardware import archive


def _checkpoint_for(out: Path) -> Path:
    beside = Path(f"{out.resolve()}.checkpoint")
    return out / folder.CHECKPOINT if out.is_dir() and not os.access(beside.parent, os.W_OK) else beside


def _is_checkpoint(path: Path) -> bool:
    with suppress(ValueError, OSError):
        return "job" in archive.unpack(path.read_bytes())[0]
    return False


@contextmanager
def claimed(out: Path, may_find_checkpoint: bool) -> Iterator[Path]:
    """Keep any other `train` off this folder. Yields the checkpoint's path."""
    checkpoint = _checkpoint_for(out)
    if os.environ.get("RANK", "0") != "0":  # under torchrun only the first rank writes
        yield checkpoint
        return
    with locks.held(checkpoint, f"Another `train` is writing to {out}. Wait for it, or choose another folder."):
        if checkpoint.exists() and not _is_checkpoint(checkpoint):
            raise InputError(f"{checkpoint} is damaged, or is no checkpoint. Move it away, or choose another folder.")
        if checkpoint.exists() and not may_find_checkpoint:
            raise InputError(
                f"{checkpoint} holds a training that was stopped. Go on with --resume, or start afresh with --force."
            )
        yield checkpoint


def discard(checkpoint: Path) -> None:
    """It, and those of further rounds of self-training."""
    for path in (checkpoint, *checkpoint.parent.glob(f".{glob.escape(checkpoint.name)}.round-*")):
        if _is_checkpoint(path):
            path.unlink(missing_ok=True)
        atomic.remove_abandoned(path)
