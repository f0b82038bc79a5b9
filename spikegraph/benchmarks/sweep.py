"""`spikegraph sweep`: a grid of settings over seeds on the user's own data, beside plain networks."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from spikegraph import outputs, terminal
from spikegraph.benchmarks import energy
from spikegraph.benchmarks.ledger import Ledger, Row, summarise, words
from spikegraph.benchmarks.methods import logits_of, scores_on, trained
from spikegraph.benchmarks.plain_sets import Gin, RecurrentGnn, fit_plain
from spikegraph.data.records import Graph
from spikegraph.data.sets.graphs import Graphs
from spikegraph.errors import DivergenceError, InputError
from spikegraph.profiling.costs import COST_MODELS, HEADLINE
from spikegraph.profiling.set_profile import RECURRENT_WIDTH
from spikegraph.report import benchmarks, canvas
from spikegraph.report.spreadsheet import as_text
from spikegraph.tasks import Task, task_for
from spikegraph.training.checkpoint import fingerprint
from spikegraph.training.search import RUNGS, race, validation_losses
from spikegraph.workflow import chips, models
from spikegraph_hardware.archive import checksum
from spikegraph_hardware.errors import BundleError

_PLAIN: tuple[tuple[str, dict[str, Any]], ...] = ("linear", {}), ("gcn", {"hidden": (16,)}), ("gcn", {})
_FIGURES = "validation_loss", "accuracy", "auroc", "ece", "energy_joules"


def _made(data: Any, preset: str, settings: dict[str, Any]) -> tuple[Any, Task]:
    return (task := task_for(data)).network(preset, settings), task.past()


def _ours(data: Any, preset: str, settings: dict[str, Any], seed: int, device: torch.device) -> Row:
    row: Row = dict.fromkeys(_FIGURES)
    try:
        run = models.train(data, preset=preset, seed=seed, device=device, cross_fit=False, progress=False, **settings)
        output, test = run.output(), run.scores["test"] or {}
        rows, labels = output.task.split("validation")
        row |= {"validation_loss": validation_losses(output.logits[rows], labels).mean().item()}
        row |= {"accuracy": test["accuracy"], "auroc": test["auc"], "ece": test["ece"]}
        row["energy_joules"] = chips.profile(run).summary()["energy_joules"] if run.model.settings.spiking else None
    except (DivergenceError, BundleError) as error:  # the rest of the grid still stands
        terminal.notice(f"Warning: {' '.join(words(settings))}, seed {seed}: {error}")
    return row


def _plain_on_nodes(data: Any, seed: int) -> Iterator[Row]:
    for method, settings in _PLAIN:
        model: Any = trained(method, data, seed, **settings)
        accuracy = scores_on(data.test_mask, logits_of(model, data, seed).softmax(1), data)["accuracy"]
        name = " ".join([method, *words({"hidden": model.settings.hidden} if method == "gcn" else {})])
        (operations,) = energy.plain_operations(model, Graph.of(data), name).values()
        yield {"method": name, "accuracy": accuracy, "energy_joules": COST_MODELS[HEADLINE].joules(operations)}


def _plain_on_a_set(graphs: Graphs, preset: str, seed: int) -> Iterator[Row]:
    """One epoch of SIGHT gives the binned input, and `profile` then counts the plain network under our readout."""
    run: Any = models.train(graphs, preset=preset, epochs=1, progress=False)
    model, counted = run.model, chips.profile(run).summary()
    make: Callable[[], Any] = partial(Gin, graphs, model.settings.hidden)
    if graphs.kind == "recordings":
        if not graphs.share_a_graph:
            terminal.notice("The plain recurrent network needs recordings on one graph, so it is left out.")
            return
        steps = [model.prepared(each).x.float().transpose(0, 1) for each in graphs.members]
        inputs = torch.nn.utils.rnn.pad_sequence(steps, batch_first=True).transpose(1, 2)
        shape = RECURRENT_WIDTH, model.timing.windows, len(graphs.class_names)
        make = partial(RecurrentGnn, inputs, *shape, graphs.members[0].edge_index)
    (key,) = counted["baselines"]
    accuracy = fit_plain(make, graphs, task_for(graphs).network(preset, {}).settings, seed, 10)[1]
    yield {"method": key.replace("_", "-"), "accuracy": accuracy, "energy_joules": counted[f"{key}_joules"]}


def _plain(data: Any, preset: str, seed: int) -> list[Row]:
    rows = _plain_on_a_set(data, preset, seed) if isinstance(data, Graphs) else _plain_on_nodes(data, seed)
    return [dict.fromkeys(_FIGURES) | row for row in rows]


def sweep(
    data: Any,
    preset: str,
    grid: Mapping[str, Sequence[Any]],
    seeds: int,
    drop_poor: bool,
    device: torch.device,
    out: Path,
    force: bool,
) -> dict[str, Any]:
    """All seeds share one split. Each finished run is kept in `out`, by its data and settings."""
    varied = [name for name, values in grid.items() if len(values) > 1]
    cases = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
    named = {" ".join(["sight", *words({name: case[name] for name in varied})]): case for case in cases}
    models_made = [_made(data, preset, case)[0] for case in named.values()]  # a bad setting is refused before any run
    data = (task := task_for(data, models_made[0]).hold_out(0)).data
    if not len(task.split("test").rows):
        raise InputError(f"A sweep scores its runs on test {task.unit}, and there are none.")
    ledger, key = (
        Ledger(out / "finished", quiet=True),
        fingerprint(task, "test") + fingerprint(task.past(), "train", "validation"),
    )

    def kept(compute: Callable[[], Any], *job: Any) -> Any:
        return ledger.result([checksum([json.dumps([key, preset, *job], sort_keys=True).encode()])[:16]], compute)

    dropped: list[str] = []
    if drop_poor:
        candidates = {name: partial(_made, data, preset, case) for name, case in named.items()}
        trials = kept(partial(race, candidates, 0, "auto", True, RUNGS[:-1]), "race", named)
        dropped = [trial["name"] for trial in trials if not trial["kept"]]
    records, jobs = [], list(product([*(name for name in named if name not in dropped), None], range(seeds)))
    with terminal.progress("Sweeping") as update:
        for number, (name, seed) in enumerate(jobs):
            update(number / len(jobs), f"{name or 'plain networks'}, seed {seed}")
            if name is None:
                records += kept(partial(_plain, data, preset, seed), "plain", seed)
            else:
                records.append(
                    {"method": name} | kept(partial(_ours, data, preset, named[name], seed, device), named[name], seed)
                )
    rows, title = summarise(records, by=("method",)), str(getattr(data, "name", "the graph"))
    return _written(rows, title, task.unit, out, force) | {"dropped": dropped}


def _written(rows: list[Row], name: str, unit: str, out: Path, force: bool) -> dict[str, Any]:
    table = pd.DataFrame(rows)
    outputs.write(
        out / "sweep.csv", table.assign(method=table["method"].map(as_text)).to_csv(index=False).encode(), force
    )
    drawn = [row | {"dataset": name} for row in rows if row["energy_joules"] is not None]
    pictures = canvas.save_pictures(
        out,
        {"sweep": partial(benchmarks.accuracy_against_energy, drawn, of_set=unit != "nodes")} if drawn else {},
        force,
    )
    chosen = min(
        (row for row in rows if row["validation_loss"] is not None), key=lambda row: row["validation_loss"], default={}
    )
    found = {"rows": [{"table": "sweep"} | row for row in rows], "chosen": chosen.get("method")}
    return found | {"out": str(out / "sweep.csv"), "pictures": pictures}
