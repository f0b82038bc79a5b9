"""Refuse a job that cannot fit, before the system kills it."""

from contextlib import suppress
from pathlib import Path

import psutil

from spikegraph.support.errors import InputError

_CONTAINER_LIMITS = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def total_bytes() -> int:
    limits = [psutil.virtual_memory().total]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # absent, or "max"
            limits.append(int(path.read_bytes()))
    return min(limits)


def require_room(size: float, what: str, advice: str, room: int | None = None) -> None:
    room = total_bytes() if room is None else room
    if size > room:
        raise InputError(
            f"{what} needs about {size / 2**30:,.1f} GiB of memory, and there is {room / 2**30:,.1f} GiB. {advice}"
        )
