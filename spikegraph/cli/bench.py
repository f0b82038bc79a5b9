"""The `bench` commands."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from spikegraph.cli import output
from spikegraph.cli.app import Json
from spikegraph.data.named import NAMES
from spikegraph.errors import require_choice
from spikegraph.settings import BACKBONES, PRESETS

app = typer.Typer(no_args_is_help=True, help="Reproduce the published tables.")

Datasets = Annotated[list[str] | None, typer.Option("--dataset", metavar="NAME", help="Only this dataset. Repeatable.")]
Seeds = Annotated[int, typer.Option(min=1, help="How many runs of each method.")]
Cache = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where finished runs are kept, so that a rerun goes on. Default: your cache."),
]
_CITATIONS = ("cora", "citeseer", "pubmed")


def _chosen(what: str, given: list[str] | None, default: Sequence[str], allowed: Sequence[str]) -> list[str]:
    chosen = list(dict.fromkeys(name.lower() for name in given or default))
    for name in chosen:
        require_choice(what, name, allowed)
    return chosen


def accuracy(
    datasets: Datasets = None,
    methods: Annotated[
        list[str] | None, typer.Option("--method", metavar="NAME", help="gcn, or sight-PRESET. Repeatable.")
    ] = None,
    seeds: Seeds = 5,
    cache: Cache = None,
    as_json: Json = False,
) -> None:
    """Test accuracy and calibration of SIGHT's presets beside a plain GCN, after temperature scaling."""
    allowed = [*BACKBONES, *(f"sight-{preset}" for preset in PRESETS)]
    methods = _chosen("method", methods, ("gcn", "sight-default", "sight-paper"), allowed)
    datasets = _chosen("dataset", datasets, _CITATIONS, NAMES)
    from spikegraph.benchmarks import accuracy, ledger

    rows = accuracy.run(datasets, methods, seeds, ledger.Ledger(cache))
    output.show({"rows": rows}, as_json, print)


app.command()(accuracy)
