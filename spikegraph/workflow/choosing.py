"""The `best` preset: choose among a few networks, on validation data."""

from functools import partial
from typing import Any, TypedDict

import torch

from spikegraph.nn.sight import Sight
from spikegraph.tasks import Task
from spikegraph.training.search import Trial, race


class Choice(TypedDict):
    name: str
    settings: dict[str, Any]  # those that differ from the default preset's
    variant: str | None  # how it reads the data, if not as given: "both ways" for the edges of a directed graph
    nodes: int  # that the candidates were tried on
    candidates: list[Trial]


def choose(task: Task, given: dict[str, Any], seed: int, device: torch.device, engine: str, progress: bool) -> Choice:
    """`given` are the user's settings, which every candidate keeps."""
    sample = task.past().sample(seed)
    readings: dict[Any, Task] = {None: sample, **sample.variants()}
    options = {
        ", ".join(filter(None, (name, variant))): (settings, variant)
        for name, settings in task.candidates(given).items()
        for variant in readings
    }

    def made(settings: dict[str, Any], variant: str | None) -> tuple[Sight, Task]:
        return sample.network("default", settings).to(device), readings[variant]

    trials = race({name: partial(made, *option) for name, option in options.items()}, seed, engine, progress)
    (settings, variant), nodes = options[name := trials[0]["name"]], sample.members[0].nodes
    return Choice(name=name, settings=settings, variant=variant, nodes=nodes, candidates=trials)
