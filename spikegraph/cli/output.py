"""Print a command's result, for a person or as JSON."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from spikegraph.terminal import plain_console, printable

Result = dict[str, Any]
_PREFIXES = ((1e9, "G"), (1e6, "M"), (1e3, "k"), (1, ""), (1e-3, "m"), (1e-6, "µ"), (1e-9, "n"), (1e-12, "p"))


def show(result: Result, as_json: bool, describe: Callable[[Result], None]) -> None:
    if as_json:
        print(json.dumps(result, indent=2, allow_nan=False))
    else:
        describe(result)


def line(label: str, text: str) -> None:
    plain_console().print(printable(f"{label:<12}{text}"), soft_wrap=True)


def table(headers: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> None:
    grid = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for position, header in enumerate(headers):
        grid.add_column(printable(header), justify="left" if position < text_columns else "right", overflow="fold")
    for row in rows:
        grid.add_row(*(printable(str(cell)) for cell in row))
    console = plain_console()
    if not console.is_terminal:
        console.width = 160
    console.print(grid)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def score_table(title: str, rows: dict[str, dict[str, float]]) -> None:
    table(
        (title, "accuracy", "ECE", "ECE floor", "NLL", "Brier"),
        (
            (name, *(percent(row[key]) for key in ("accuracy", "ece", "ece_floor")), f"{row['nll']:.3f}", f"{row['brier']:.3f}")
            for name, row in rows.items()
        ),
    )


def with_unit(value: float, unit: str) -> str:
    """Three figures and a metric prefix, as in 16.4 µJ."""
    size, prefix = next((each for each in _PREFIXES if abs(value) >= 0.9995 * each[0]), _PREFIXES[-1])
    return f"{value / size:.3g} {prefix}{unit}"


def list_pictures(result: Result) -> None:
    for path in result.get("pictures", ()):
        line("Picture", path)
