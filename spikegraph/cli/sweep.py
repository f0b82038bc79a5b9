"""The command that tries a grid of settings."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from spikegraph.cli import bench_text, graphs, output
from spikegraph.cli.app import Device, Force, Json, parse_overrides
from spikegraph.settings import NAMES, PRESETS
from spikegraph.support import outputs
from spikegraph.support.errors import InputError, require_choice

_VALUE = re.compile(r"\[[^]]*]|[^,]+")


def parse_grid(pairs: list[str]) -> dict[str, list[Any]]:
    """Commas part the values, so one with several numbers is written 64x32 or [64,32]."""
    grid = {}
    for pair in pairs:
        name, _, text = pair.partition("=")
        if not (values := _VALUE.findall(text)):
            raise InputError(f"--set takes NAME=A,B,C, not {pair!r}.")
        name = require_choice("setting", name.replace("-", "_"), NAMES)
        grid[name] = [parse_overrides([f"{name}={re.sub(r'(?<=[0-9])x', ',', each.strip())}"])[name] for each in values]
    return grid


def _describe(result: output.Result) -> None:
    bench_text.describe(result)
    output.line("Chosen", f"{result['chosen']}, by its validation loss. The other scores are on the test data.")
    if result["dropped"]:
        output.line("Dropped", "; ".join(result["dropped"]))
    output.line("File", result["out"])


@graphs.with_options
def sweep(
    reading: dict[str, Any],
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="For the table, the picture and the finished runs.")],
    overrides: Annotated[
        list[str],
        typer.Option("--set", metavar="NAME=A,B,C", help="A setting's values, as in hidden=16,64x32. Repeatable."),
    ],
    graph: Annotated[str | None, typer.Argument(help=graphs.GRAPHS)] = None,
    preset: Annotated[str, typer.Option(help=f"What the settings change. One of: {', '.join(PRESETS)}.")] = "default",
    seeds: Annotated[int, typer.Option(min=1, help="How many runs of each. They share one split.")] = 3,
    drop_poor: Annotated[
        bool, typer.Option("--drop-poor", help="First race them for some epochs, as the best preset does.")
    ] = False,
    device: Device = "cpu",
    force: Force = False,
    as_json: Json = False,
) -> None:
    """Train every combination of some settings, and draw accuracy against energy. The same command goes on."""
    require_choice("preset", preset, PRESETS)
    grid = parse_grid(overrides)
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file, and a sweep needs a folder.")
    for name in ("sweep.csv", "sweep.png"):
        outputs.require_replaceable(out / name, force)
    from spikegraph.data.loading import load
    from spikegraph.support.devices import find_device
    from spikegraph.workflow import sweep

    result = sweep.sweep(load(graph, **reading), preset, grid, seeds, drop_poor, find_device(device), out, force)
    output.show(result, as_json, _describe)
