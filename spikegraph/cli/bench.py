"""The `bench` commands."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from spikegraph.cli import bench_text, graphs, output
from spikegraph.cli.app import Device, Json, Overrides, Pictures, parse_overrides
from spikegraph.data.named import NAMES
from spikegraph.errors import require_choice
from spikegraph.settings import BACKBONES, PRESETS, from_preset

app = typer.Typer(no_args_is_help=True, help="Reproduce the published tables.")

Datasets = Annotated[list[str] | None, typer.Option("--dataset", metavar="NAME", help="Only this dataset. Repeatable.")]
Seeds = Annotated[int | None, typer.Option(min=1, help="How many runs of each method. Default: as published.")]
Cache = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="Where finished runs are kept, so that a rerun goes on. Default: your cache."),
]
Rows = list[dict[str, Any]]

_CITATIONS = ("cora", "citeseer", "pubmed")
_SEVEN = (*_CITATIONS, "photo", "computers", "cs", "physics")
_SHIFTED = (*_CITATIONS, "cbas", "twitch")
_METHODS = (
    *BACKBONES,
    "gcn-scaled",
    "label-propagation",
    *(f"sight-{word}" for word in (*PRESETS, *BACKBONES[1:], "bptt")),
)
# Each command's tables with their usual datasets. The first is the default.
_SPEED = {
    "engines": ("cora", "pubmed"),
    "growth": (),
    "limits": ("cora", "pubmed"),
    "memory": ("pubmed",),
    "scale": (),
    "reading": (),
}
_CALIBRATION = {
    "gcn": _SEVEN,
    "gat": _SEVEN,
    "sight": _CITATIONS,
    "heterophilous": ("chameleon", "squirrel", "actor", "texas", "wisconsin", "cornell"),
    "ablations": _CITATIONS,
    "self-training": _CITATIONS,
    "conformal": (*_CITATIONS, "digits"),
    "time": (),
}
_SHIFT = dict.fromkeys(("gcn", "gat", "calibrators", "ablations", "gat-ablations"), _SHIFTED) | {
    "sensitivity": ("cora", "cbas")
}
_OOD = {"detection": ("cora",), "mistakes": _CITATIONS, "explanations": ("cora",)}


def _table_option(tables: Mapping[str, Sequence[str]], default: str = "the first") -> Any:
    return typer.Option("--table", metavar="NAME", help=f"{', '.join(tables)}, or all. Repeatable. Default: {default}.")


def _chosen(what: str, given: list[str] | None, default: Sequence[str], allowed: Sequence[str]) -> list[str]:
    chosen = list(dict.fromkeys(name.lower() for name in given or default))
    for name in chosen:
        require_choice(what, name, allowed)
    return chosen


def _plan(
    known: Mapping[str, Sequence[str]],
    tables: list[str] | None,
    datasets: list[str] | None,
    allowed: Sequence[str] = NAMES,
) -> dict[str, list[str]]:
    chosen = _chosen("table", tables, list(known)[:1], [*known, "all"])
    return {
        table: _chosen("dataset", datasets, known[table], allowed) for table in (known if "all" in chosen else chosen)
    }


def _rows(plan: Mapping[str, list[str]], make: Callable[[str, list[str]], Rows]) -> Rows:
    return [{"table": table} | row for table, datasets in plan.items() for row in make(table, datasets)]


@app.command()
def accuracy(
    context: typer.Context,
    graph: Annotated[str | None, typer.Argument(help="Your own GraphML, GML or npz file.")] = None,
    datasets: Datasets = None,
    methods: Annotated[
        list[str] | None, typer.Option("--method", metavar="NAME", help=f"{', '.join(_METHODS)}. Repeatable.")
    ] = None,
    overrides: Overrides = None,
    nodes: graphs.Nodes = None,
    edges: graphs.Edges = None,
    features: graphs.Features = None,
    label: graphs.Label = None,
    id: graphs.Id = None,
    source: graphs.Source = None,
    target: graphs.Target = None,
    weight: graphs.Weight = None,
    ignore: graphs.Ignore = None,
    directed: graphs.Directed = None,
    seeds: Seeds = None,
    cache: Cache = None,
    as_json: Json = False,
) -> None:
    """Test accuracy and calibration of SIGHT beside plain methods, on named graphs or your own."""
    own = graphs.reading(context) | ({"graph": graph} if graph else {})
    usual = (
        ("gcn", "gcn-scaled", "label-propagation", "sight-default") if own else ("gcn", "sight-default", "sight-paper")
    )
    chosen, settings = _chosen("method", methods, usual, _METHODS), parse_overrides(overrides)
    from_preset("default", **settings)
    named = [{"graph": name} for name in _chosen("dataset", datasets, () if own else _CITATIONS, NAMES)]
    from spikegraph.benchmarks import accuracy, ledger

    rows = accuracy.run([*named, *([own] if own else [])], chosen, settings, seeds or 5, ledger.Ledger(cache))
    output.show({"rows": [{"table": "accuracy"} | row for row in rows]}, as_json, bench_text.describe)


@app.command()
def energy(
    datasets: Datasets = None, seeds: Seeds = None, cache: Cache = None, out: Pictures = Path(), as_json: Json = False
) -> None:
    """Draw accuracy against estimated energy over presets and settings, with both GCNs."""
    plan = _plan({"energy": ("cora",)}, None, datasets)
    from spikegraph.benchmarks import energy, ledger
    from spikegraph.report import benchmarks, canvas

    rows = _rows(plan, lambda _, names: energy.run(names, seeds or 5, ledger.Ledger(cache)))
    drawings = {
        f"energy-{name}": partial(benchmarks.accuracy_against_energy, [row for row in rows if row["dataset"] == name])
        for name in plan["energy"]
    }
    output.show({"rows": rows, "pictures": canvas.save_pictures(out or Path(), drawings)}, as_json, bench_text.describe)


@app.command()
def speed(
    tables: Annotated[list[str] | None, _table_option(_SPEED, "the first three")] = None,
    datasets: Datasets = None,
    seeds: Annotated[int, typer.Option(min=1, help="How many times each quick case is timed.")] = 7,
    preset: Annotated[str, typer.Option(help=f"One of: {', '.join(PRESETS)}.")] = "paper",
    device: Device = "cpu",
    out: Pictures = Path(),
    as_json: Json = False,
) -> None:
    """Time our engines, SpikingJelly and a PyG GCN side by side. Run it on an idle machine."""
    require_choice("preset", preset, PRESETS)
    plan = _plan(_SPEED, tables or list(_SPEED)[:3], datasets)
    from spikegraph.benchmarks import scale, speed
    from spikegraph.devices import find_device
    from spikegraph.report import benchmarks, canvas

    chosen = find_device(device)
    makers: dict[str, Callable[[list[str]], Rows]] = {
        "engines": lambda names: speed.engines(names, preset, seeds, chosen),
        "growth": lambda _: speed.growth(preset, seeds),
        "limits": lambda names: speed.limits(names, preset, seeds),
        "memory": lambda names: speed.memory(names, preset),
        "reading": lambda _: scale.reading(),
        "scale": lambda _: scale.training(seeds, chosen),
    }
    rows = _rows(plan, lambda table, names: makers[table](names))
    drawings = (
        {"growth": partial(benchmarks.growth, [row for row in rows if row["table"] == "growth"])}
        if "growth" in plan
        else {}
    )
    output.show({"rows": rows, "pictures": canvas.save_pictures(out or Path(), drawings)}, as_json, bench_text.describe)


@app.command()
def calibration(
    tables: Annotated[list[str] | None, _table_option(_CALIBRATION)] = None,
    datasets: Datasets = None,
    seeds: Seeds = None,
    cache: Cache = None,
    as_json: Json = False,
) -> None:
    """Every calibrator under the Simi-Mailbox paper's protocol, with the paper's figure in brackets."""
    plan = _plan(_CALIBRATION, tables, datasets)
    from spikegraph.benchmarks import calibration, ledger, scale

    kept = ledger.Ledger(cache)
    rows = _rows(
        plan,
        lambda table, names: scale.calibrators() if table == "time" else calibration.run(table, names, seeds, kept),
    )
    output.show({"rows": rows}, as_json, bench_text.describe)


@app.command()
def shift(
    tables: Annotated[list[str] | None, _table_option(_SHIFT)] = None,
    datasets: Datasets = None,
    seeds: Seeds = None,
    cache: Cache = None,
    as_json: Json = False,
) -> None:
    """Accuracy and calibration under distribution shift, with the SIGHT paper's figure in brackets."""
    plan = _plan(_SHIFT, tables, datasets, (*NAMES, "cbas"))
    from spikegraph.benchmarks import ledger, shift

    rows = _rows(plan, lambda table, names: shift.run(table, names, seeds, ledger.Ledger(cache)))
    output.show({"rows": rows}, as_json, bench_text.describe)


@app.command()
def ood(
    tables: Annotated[list[str] | None, _table_option(_OOD, "the first two")] = None,
    datasets: Datasets = None,
    seeds: Seeds = None,
    cache: Cache = None,
    as_json: Json = False,
) -> None:
    """How well the scores find unfamiliar nodes and mistakes, and how faithful the explanations are."""
    plan = _plan(_OOD, tables or list(_OOD)[:2], datasets, _CITATIONS)
    from spikegraph.benchmarks import ledger, ood

    rows = _rows(plan, lambda table, names: ood.run(table, names, seeds, ledger.Ledger(cache)))
    output.show({"rows": rows}, as_json, bench_text.describe)
