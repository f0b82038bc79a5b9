"""Refuse a wrong path or name at once, before the seconds that importing torch takes."""

from pathlib import Path

from spikegraph.data import named
from spikegraph.data.readers.limits import require_readable
from spikegraph.store import folder
from spikegraph.support.errors import InputError


def existing_run(path: Path | None) -> Path | None:
    if path is not None:
        folder.require_run(path)
    return path


def existing_run_or_bundle(path: Path) -> Path:
    if not path.exists():
        raise InputError(f"There is no run or bundle at {path}. `spikegraph train` makes a run.")
    return path if path.is_file() else existing_run(path) or path


def existing_file(path: Path | None) -> Path | None:
    if path is not None and str(path) != "-":
        require_readable(path)
    return path


def known_graph(graph: str | None) -> str | None:
    if graph is not None and not (graph.lower() in named.NAMES or named.is_set(graph) or Path(graph).exists()):
        raise named.unknown(graph)
    return graph


def fraction(value: float | None, name: str) -> None:
    if value is not None and not 0 < value <= 1:
        raise InputError(f"{name} must be between 0 and 1, as in 0.9, not {value!r}.")
