"""Results saved as they come, so that a sweep or a benchmark which was stopped goes on where it was."""

import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import mean, stdev
from time import monotonic
from typing import Any

import safetensors.torch
from platformdirs import user_cache_path
from torch import Tensor

import spikegraph
import spikegraph_hardware
from spikegraph.support import atomic
from spikegraph.support.terminal import notice
from spikegraph_hardware.archive import checksum

Row = dict[str, Any]
_SECONDS_BETWEEN_NOTICES = 2


def _default_folder() -> Path:
    """Named after the source code, so that no result outlives the code that gave it."""
    packages = (Path(each.__path__[0]) for each in (spikegraph, spikegraph_hardware))
    source = (path.read_bytes() for package in packages for path in sorted(package.rglob("*.py")))
    return user_cache_path("spikegraph") / "bench" / checksum(source)[:12]


class Ledger:
    def __init__(self, folder: Path | None = None, quiet: bool = False) -> None:
        self.folder, self._noticed = folder or _default_folder(), math.inf if quiet else -math.inf

    def _kept(self, job: Sequence[object], suffix: str, compute: Callable[[], bytes]) -> bytes:
        path = self.folder / f"{'_'.join(map(str, job))}.{suffix}"
        if not path.exists():
            if suffix != "json" or monotonic() - self._noticed > _SECONDS_BETWEEN_NOTICES:
                notice(" ".join(map(str, job)))
                self._noticed = monotonic()
            atomic.write_bytes(path, compute())
        return path.read_bytes()

    def result(self, job: Sequence[object], compute: Callable[[], Any]) -> Any:
        return json.loads(self._kept(job, "json", lambda: json.dumps(compute()).encode()))

    def record(self, table: str, names: Row, seed: int, compute: Callable[[], Row]) -> Row:
        """The names of one run, and its result."""
        return names | self.result((table, *names.values(), seed), compute)

    def tensors(self, job: Sequence[object], compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        return safetensors.torch.load(self._kept(job, "safetensors", lambda: safetensors.torch.save(compute())))


def summarise(records: Iterable[Row], by: Sequence[str]) -> list[Row]:
    """One row for each value of `by`: every other field's mean over the runs, and as NAME_sd its spread."""
    groups: dict[tuple[object, ...], list[Row]] = {}
    for record in records:
        groups.setdefault(tuple(record[name] for name in by), []).append(record)
    rows = []
    for key, runs in groups.items():
        row: Row = dict(zip(by, key, strict=True)) | {"runs": len(runs)}
        for name in [name for name in runs[0] if name not in by]:
            values = [run[name] for run in runs if run[name] is not None]
            row[name] = mean(values) if values else None
            row[f"{name}_sd"] = stdev(values) if len(values) > 1 else None
        rows.append(row)
    return rows


def words(settings: Mapping[str, object]) -> list[str]:
    """As `--set` takes them."""
    return [f"{name}={str(value).strip('(,)').replace(' ', '')}" for name, value in settings.items()]
