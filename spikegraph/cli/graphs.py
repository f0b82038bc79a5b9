"""The options that say which graph to read."""

from pathlib import Path
from typing import Annotated, Any

import typer

from spikegraph.data.named import NAMES


def _option(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, rich_help_panel="Your own graph")


GRAPHS = f"A GraphML, GML or npz file, or a dataset: {', '.join(NAMES)}."
Nodes = Annotated[Path | None, _option("FILE", "A table with a row for each node: CSV, TSV, plain text or Parquet.")]
Edges = Annotated[Path | None, _option("FILE", "A table with a row for each edge.")]
Features = Annotated[Path | None, _option("FILE", "Rows of (node, feature, value), or a .npy array.")]
Label = Annotated[str | None, _option("COLUMN", "The column or attribute of classes. Empty marks a node to predict.")]
Id = Annotated[str | None, _option("COLUMN", "The column of node ids.", "--id")]
Source = Annotated[str | None, _option("COLUMN", "The column of an edge's first end.")]
Target = Annotated[str | None, _option("COLUMN", "The column of its second end.")]
Weight = Annotated[str | None, _option("COLUMN", "The column of edge weights.")]
Ignore = Annotated[list[str] | None, _option("COLUMN", "A column to leave out. Repeatable.")]
Directed = Annotated[
    bool | None, _option("", "Whether messages flow only from source to target.", "--directed/--undirected")
]


def reading(context: typer.Context) -> dict[str, Any]:
    """Those of the options above that were given, as keywords of `load`."""
    names = ("nodes", "edges", "features", "label", "id", "source", "target", "weight", "ignore", "directed")
    return {name: context.params[name] for name in names if context.params.get(name) not in (None, (), [])}
