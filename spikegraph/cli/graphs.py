"""The options that say which graph to read."""

from collections.abc import Callable
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any

import typer

from spikegraph.data.named import NAMES


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Your own graph")


GRAPHS = f"A GraphML, GML or npz file, or a dataset: {', '.join(NAMES)}."
_FILES = {
    "nodes": "A table with a row for each node: CSV, TSV, plain text or Parquet.",
    "edges": "A table with a row for each edge.",
    "features": "Rows of (node, feature, value), or a .npy array.",
}
_COLUMNS = {
    "label": "The column or attribute of classes. Empty marks a node to predict.",
    "id": "The column of node ids.",
    "source": "The column of an edge's first end.",
    "target": "The column of its second end.",
    "weight": "The column of edge weights.",
}
_DIRECTED = _option("", "Whether messages flow only from source to target.", "--directed/--undirected")
_OPTIONS: dict[str, Any] = {
    **{name: Annotated[Path | None, _option("FILE", text)] for name, text in _FILES.items()},
    **{name: Annotated[str | None, _option("COLUMN", text, f"--{name}")] for name, text in _COLUMNS.items()},
    "ignore": Annotated[list[str] | None, _option("COLUMN", "A column to leave out. Repeatable.")],
    "directed": Annotated[bool | None, _DIRECTED],
}


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add those options to a command. Its first parameter receives the ones given, as keywords of `load`."""

    @wraps(command)
    def wrapped(**given: Any) -> None:
        command({name: value for name in _OPTIONS if (value := given.pop(name)) not in (None, (), [])}, **given)

    added = (Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=kind) for name, kind in _OPTIONS.items())
    vars(wrapped)["__signature__"] = Signature([*list(signature(command).parameters.values())[1:], *added])
    return wrapped
