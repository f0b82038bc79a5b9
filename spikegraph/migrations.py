"""What earlier releases stored, brought up to today's form. It works on plain data, and nothing else knows of it.

A bundle must open without this package, so its migrations are in `spikegraph_hardware`.
"""

import json
from typing import Any

from spikegraph import state_records
from spikegraph.settings import applicable
from spikegraph_hardware.migrations import set_schema

RUN_VERSION = 3
Stored = dict[str, Any]  # a run's manifest, with what each of its files holds as "NAME file"

# What a setting means in a run or a state_dict that does not record it. Never change a value here.
# A new setting goes in with the value that leaves the released results as they are.
_FIRST_DEFAULT: dict[str, Any] = (
    {"steps": 12, "encoding": "stratified", "peak_rate": 0.8, "range_sd": 2.0}
    | {"hidden": (128, 64), "backbone": "gcn", "heads": 4}
    | {"spiking": True, "predictive_coding": True, "fixed_attention_errors": False}
    | {"iterations": 15, "emit": "count", "beta": 0.9, "threshold": 1.0, "gamma": 0.5}
    | {"rule": "local", "input_dropout": 0.7, "hidden_dropout": 0.6, "label_smoothing": 0.0}
    | {"learning_rate": 0.004, "weight_decay": 0.004, "rate_penalty": 0.0}
    | {"epochs": 300, "patience": 60, "batch_size": 0, "neighbours": 10}
    | {"keyed_by": "row", "readout_hops": 0, "error_neuron": "leaky", "alpha": 1.0}
    | {"input_decay": 3.0, "drive_gain": 1.0, "decay_falloff": 1.0, "least_progress": 0.0}
    | {"readout": "auto", "readout_dropout": 0.0, "time_constants": ()}
    | {"learn_time_constants": False, "most_steps": 50, "windows": 1, "early_weight": 0.0}
    | {"class_weights": "none", "normalise": False, "residual": False}
)
RELEASED = {
    "default": _FIRST_DEFAULT,
    "paper": _FIRST_DEFAULT
    | {"steps": 25, "encoding": "bernoulli", "peak_rate": 0.4, "range_sd": 0, "hidden": (128, 128, 64)}
    | {"iterations": 20, "emit": "last", "learning_rate": 0.003, "weight_decay": 0.003},
    "lean": _FIRST_DEFAULT
    | {"steps": 1, "peak_rate": 1.0, "hidden": (64, 32), "iterations": 3, "input_dropout": 0.8}
    | {"hidden_dropout": 0.0, "label_smoothing": 0.2, "learning_rate": 0.03, "rate_penalty": 6.0},
}
_RELEASED_CELL = {"gamma": 0.5, "iterations": 20, "emit": "count"}  # of a SightConv by itself


def _run_1_to_2(run: Stored) -> Stored:
    """Its weights record no dropout scale, and its calibrator was fitted on PC errors that skipped the attention."""
    training = {"choice": None, "cross_fitted": False} | run["training"]
    settings = run["settings"] | {"fixed_attention_errors": True}
    return run | {"settings": settings, "training": training, "scorers file": {}, "measure_dropout_scale": True}


def _run_2_to_3(run: Stored) -> Stored:
    """Only a set named its task, and all that was known of the edges' clock was whether it gave dates."""
    names, graph, scorers = (dict(run[f"{name} file"]) for name in ("names", "graph", "scorers"))
    if "task" not in run:
        names |= {"name": run["graph"], "features": run["features"]}
    else:
        names["schema"] = set_schema(names["schema"])
    if (dated := graph.pop("timeline_dated", None)) is not None:
        names["schema"] = json.dumps(json.loads(names["schema"]) | {"time_format": "date" if dated else "number"})
    if "mistake_weights" in scorers:
        scorers["fitted"] = scorers["mistake_weights"].new_ones(())
    described = {"row": "graph" if "task" in run else "node", "stateful": run.get("task") == "recordings"}
    settings = applicable(RELEASED["default"] | run["settings"], run.get("task", "nodes"))
    described |= {"layout": run.get("layout"), "settings": settings}
    described |= {"training": {"choice": None, "cross_fitted": False} | run["training"]}
    return run | described | {"names file": names, "graph file": graph, "scorers file": scorers}


def current_run(run: Stored) -> Stored:
    for migrate in (_run_1_to_2, _run_2_to_3)[run["format_version"] - 1 :]:
        run = migrate(run)
    return run


def _record(state: dict[str, Any], prefix: str) -> dict[str, Any]:
    return state_records.decode(state[key]) if (key := prefix + state_records.KEY) in state else {}


def update_cell(state: dict[str, Any], prefix: str, unrecorded: dict[str, Any] = _RELEASED_CELL) -> None:
    """Complete, in place, the record of the cell at `prefix` of a state_dict. The first release wrote none."""
    if f"{prefix}error.beta" in state:  # or the state_dict holds only some weights
        record = {name: unrecorded[name] for name in _RELEASED_CELL} | _record(state, prefix)
        state[prefix + state_records.KEY] = state_records.encode(record)


def update_model(state: dict[str, Any], prefix: str, preset: str, kind: str) -> None:
    """The same for a model. What it does not record is as the first release's `preset` had it."""
    released = RELEASED.get(preset, _FIRST_DEFAULT)
    cells = [key.removesuffix("error.beta") for key in state if key.startswith(prefix) and key.endswith(".error.beta")]
    for cell in cells:
        update_cell(state, cell, released)
    if (record := _record(state, prefix)) or cells:
        settings = applicable(released | record.get("settings", {}), kind)
        state[prefix + state_records.KEY] = state_records.encode({"sturdiness": 1.0} | record | {"settings": settings})
