"""Print a command's result, for a person or as JSON."""

import json
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rich import box
from rich.table import Table

from spikegraph.terminal import plain_console, printable

Result = dict[str, Any]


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
        grid.add_column(header, justify="left" if position < text_columns else "right", overflow="fold")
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


def describe_run(result: Result) -> None:
    training, calibrator = result["training"], result["calibrator"]
    size = f"{result['nodes']:,} nodes, {result['edges']:,} edges, {result['features']:,} features"
    line("Graph", f"{result['graph'] or 'unnamed'}: {size}, {len(result['classes'])} classes")
    line(
        "Training",
        f"{training['preset']} preset, seed {result['seed']}; best of {training['epochs']} epochs was "
        f"{training['best_epoch']}; {training['seconds']:.1f} s, {training['engine']} engine on {training['device']}",
    )
    settings = ", ".join(f"{name} {value:.3g}" if isinstance(value, float) else f"{name} {value}" for name, value in calibrator["settings"].items())
    line("Calibrator", f"{calibrator['method']} ({settings})")
    if result["test"]:
        rows = {"uncalibrated": result["uncalibrated"], calibrator["method"]: result["test"]}
        score_table(f"{result['test']['nodes']:,} test nodes", rows)
    else:
        line("Test", "The graph has no test nodes to score.")
    if result.get("run"):
        line("Run", result["run"])


def _describe_fit(result: Result) -> None:
    chip, lost = result["chip"], result["quantisation"]
    line("Circuit", f"{chip['neurons']:,} neurons, {chip['synapses']:,} synapses, fan-in up to {chip['fan_in']:,}")
    failed = ", ".join(name for name, passed in chip["checks"].items() if not passed)
    verdict = f"fails {failed}" if failed else "passes every check"
    line("Loihi 2", f"at least {chip['cores']:,} cores on {chip['chips']:,} chip(s), an estimate; {verdict}")
    line(
        "Rounding",
        f"of {lost['weights']:,} weights {lost['weights_clipped']:,} clipped and {lost['weights_zeroed']:,} zeroed; "
        f"of {lost['edges']:,} edges {lost['edges_zeroed']:,} zeroed",
    )
    if lost["accuracy_before"] is not None:
        line("", f"test accuracy {percent(lost['accuracy_before'])} before, {percent(lost['accuracy_after'])} after")


def describe_export(result: Result) -> None:
    _describe_fit(result)
    line("Bundle", result["bundle"])


def describe_deployment(result: Result) -> None:
    _describe_fit(result)
    line("Lava", f"{result['lava_version']} simulator, {result['target']} target, {result['seconds']:.1f} s")
    line(
        "Spikes",
        f"{result['spikes_mismatched']:,} mismatched of {result['spikes_compared']:,} compared with the integer reference",
    )
    line("Classes", f"{result['same_class_as_float']:,} of {result['nodes']:,} nodes get the float model's class")
    if result["accuracy_lava"] is not None:
        line("Accuracy", f"{percent(result['accuracy_lava'])} in Lava, {percent(result['accuracy_float'])} in float")
    if result["predictions"]:
        table(
            ("node", "in Lava", "in float", "confidence"),
            ((row["node"], row["prediction"], row["float_prediction"], percent(row["confidence"])) for row in result["predictions"]),
            text_columns=3,
        )
    elif result["calibrated"]:
        score_table("Lava's readout", {result["calibrator"]: result["calibrated"]})
