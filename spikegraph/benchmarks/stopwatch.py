"""Time and peak memory. Timings are never cached: those that are compared come from one run."""

import multiprocessing
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from statistics import median
from time import perf_counter, sleep
from typing import Any, TypeVar

import psutil
import torch

Key = TypeVar("Key")
_LONG_SECONDS = 2.0  # work that takes longer is timed once


def seconds(work: Callable[[], object]) -> float:
    started = perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return perf_counter() - started


def side_by_side(works: Mapping[Key, Callable[[], object]], repeats: int) -> dict[Key, float]:
    """Each one's median time. They take turns, so that a busy moment slows all alike."""
    first = {name: seconds(work) for name, work in works.items()}  # which also compiles, and fills the caches
    quick = [name for name in works if first[name] < _LONG_SECONDS]
    rounds = [{name: seconds(works[name]) for name in quick} for _ in range(repeats)]
    return first | {name: median(each[name] for each in rounds) for name in quick}


@contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def watched_memory() -> Iterator[dict[str, int]]:
    """Resident bytes: `peak_bytes` of the whole process, and `added_bytes` since the block began."""
    process, done = psutil.Process(), threading.Event()
    before = process.memory_info().rss
    seen = {"peak_bytes": before}

    def watch() -> None:
        while not done.is_set():
            seen["peak_bytes"] = max(seen["peak_bytes"], process.memory_info().rss)
            sleep(0.002)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield seen
    finally:
        done.set()
        watcher.join()
        seen["added_bytes"] = seen["peak_bytes"] - before


def in_fresh_process(work: Callable[..., Any], *arguments: object) -> Any:
    """Memory that earlier work freed would hide what this work takes."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()
