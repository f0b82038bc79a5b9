"""The time and memory that recordings take."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch_geometric.data import Data

from spikegraph.benchmarks.stopwatch import in_fresh_process, seconds, side_by_side, threads, watched_memory
from spikegraph.data.loading import load
from spikegraph.data.sets.graphs import Graphs
from spikegraph.store.ledger import Row
from spikegraph.tasks import task_for
from spikegraph.training.loop import start
from spikegraph.workflow import models, predictions

_LENGTHS = 100, 400, 1600
_SCALE_EPOCHS = 3


def speed(run: Any) -> list[Row]:
    """From input spikes to each window's counts, on one thread."""
    model, rows = run.model, []
    test = [model.prepared(run.data.members[row]) for row in run.data.rows("test")]
    for count in (1, 32, len(test)):
        passes = {engine: model.simulate_in_time(model.batch(test[:count]), engine) for engine in ("snntorch", "fused")}
        with threads(1), torch.no_grad():
            times = side_by_side({engine: each.counts for engine, each in passes.items()}, 15)
            spikes = [torch.cat([chunk.trains[-1].prediction for chunk in each.chunks()]) for each in passes.values()]
        row: Row = {"recordings": count} | {f"{engine}_seconds": time for engine, time in times.items()}
        rows.append(
            row | {"ratio": times["snntorch"] / times["fused"], "spikes_unlike": int((spikes[0] != spikes[1]).sum())}
        )
    return rows


def _one_epoch(rule: str, steps: int) -> int:
    generator, ring = torch.Generator().manual_seed(0), torch.stack([torch.arange(39), torch.arange(39).roll(1)])
    noise = (torch.rand(39, 2, steps, generator=generator) < 0.1 for _ in range(40))
    graphs = load([Data(x, ring, y=number % 2, split="train") for number, x in enumerate(noise)], quiet=True)
    model = task_for(graphs).network("default", {"rule": rule, "most_steps": steps})
    with torch.no_grad():
        state = start(model, task_for(graphs, model), 0)
        with watched_memory() as seen:
            state.run_epoch(0)
    return seen["peak_bytes"]


def memory() -> list[Row]:
    """The process's peak in one update on 32 recordings, with every step kept."""
    return [
        {"steps": steps} | {f"{rule}_bytes": in_fresh_process(_one_epoch, rule, steps) for rule in ("local", "bptt")}
        for steps in _LENGTHS
    ]


def _whole_job(folder: Path) -> Row:
    found: list[Any] = []
    files: Any = {key: folder / f"{key}.parquet" for key in ("graphs", "events", "edges")}
    with threads(1), watched_memory() as seen:
        row = {"read_seconds": seconds(lambda: found.append(load(**files, step=1, quiet=True)))}
        row["train_seconds"] = seconds(
            lambda: found.append(models.train(found[0], epochs=_SCALE_EPOCHS, progress=False))
        )
        row["predict_seconds"] = seconds(partial(predictions.predict, found[1], stop_at=0.9))
    return row | {"added_bytes": seen["added_bytes"]}


def scale(graphs: Graphs) -> list[Row]:
    """As a table of events, once and ten times over: read, trained on for three epochs, and predicted."""
    recording, node, channel, time = np.nonzero(np.stack([each.x.numpy() for each in graphs.members]))
    rows = []
    for more, longer in ((1, 1), (10, 1), (1, 10)):
        copies, steps = range(more * longer), int(graphs.lengths().max())
        events = pd.DataFrame({"node": np.tile(node, len(copies)), "channel": np.tile(channel, len(copies))})
        events["recording"] = np.concatenate([recording + copy % more * len(graphs) for copy in copies])
        events["time"] = np.concatenate([time + copy % longer * steps for copy in copies])
        tables = {
            "events": events,
            "edges": pd.DataFrame(graphs.members[0].edge_index.t().numpy(), columns=["source", "target"]),
        }
        tables["graphs"] = pd.DataFrame(
            {"recording": range(more * len(graphs)), "label": graphs.labels.repeat(more).numpy()}
        )
        with TemporaryDirectory() as folder:
            for key, table in tables.items():
                table.to_parquet(Path(folder) / f"{key}.parquet")
            size = {"recordings": more * len(graphs), "steps": longer * steps, "events": len(events)}
            rows.append(size | in_fresh_process(_whole_job, Path(folder)))
    return rows
