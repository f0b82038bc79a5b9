"""Share independent jobs among as many threads as `torch.set_num_threads` allows.

Plain threads around kernels that release the GIL, rather than Numba's own threading layers: those
change torch's thread count when they start, and abort after a fork or when two threads call at once.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import torch


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Keyed by process, because a forked child inherits a pool but none of its threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="spikegraph")


def run_parallel(work: Callable[..., None], jobs: Iterable[tuple[Any, ...]]) -> None:
    """Call `work(*job)` for each job."""
    listed = list(jobs)
    queue = iter(listed)

    def drain() -> None:
        for job in queue:
            work(*job)

    helpers = min(torch.get_num_threads(), len(listed)) - 1
    running = [_pool(os.getpid(), torch.get_num_threads()).submit(drain) for _ in range(helpers)]
    drain()
    for future in running:
        future.result()


def spans(length: int, size: int) -> list[tuple[int, int]]:
    return [(start, min(start + size, length)) for start in range(0, length, size)]
