"""What earlier releases stored, brought up to today's form. It works on plain data, and nothing else knows of it.

A bundle must open without this package, so its migrations are in `spikegraph_hardware`.
"""

import json
from typing import Any

from spikegraph.settings import RELEASED

RUN_VERSION = 3
Stored = dict[str, Any]  # a run's manifest, with what each of its files holds as "NAME file"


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
    if (dated := graph.pop("timeline_dated", None)) is not None:
        names["schema"] = json.dumps(json.loads(names["schema"]) | {"time_format": "date" if dated else "number"})
    if "mistake_weights" in scorers:
        scorers["fitted"] = scorers["mistake_weights"].new_ones(())
    described = {"row": "graph" if "task" in run else "node", "stateful": run.get("task") == "recordings"}
    described |= {"layout": run.get("layout"), "settings": RELEASED["default"] | run["settings"]}
    described |= {"training": {"choice": None, "cross_fitted": False} | run["training"]}
    return run | described | {"names file": names, "graph file": graph, "scorers file": scorers}


def current_run(run: Stored) -> Stored:
    for migrate in (_run_1_to_2, _run_2_to_3)[run["format_version"] - 1 :]:
        run = migrate(run)
    return run
