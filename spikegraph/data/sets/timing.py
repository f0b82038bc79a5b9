"""From rows that have a time to arrays that have steps. Times may be in any unit and any order."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from spikegraph.data.readers.source import some
from spikegraph.data.sets.graphs import MAX_STEPS, compact
from spikegraph.errors import InputError
from spikegraph.memory import require_room
from spikegraph.settings import require_positive

MAX_EVENTS = 200_000_000
_MOST_CHOSEN_STEPS = 256  # for events, where no step is given
_ON_THE_EDGE = 1e-3  # of a step. A time that a float leaves this far short of a step's start belongs to that step.
_FROM_ZERO = 4  # recordings share a zero if the last ends within so many times the longest
_ANOTHER_UNIT = 200  # times longer or shorter than the training recordings


@dataclass(frozen=True)
class Rows:
    """Events, which are counted, or sampled readings, which are averaged. Each array has an entry for each row."""

    recording: NDArray
    time: NDArray
    node: NDArray
    channel: NDArray
    value: NDArray | None  # of a reading, or an event's count where it is not 1
    sampled: bool
    ids: list[str]
    nodes: list[str]
    channels: list[str]


def _resolution(gaps: NDArray, longest: float) -> float:
    """The usual gap, adjusted so that a whole number make the longest recording. That undoes a float's error."""
    gaps = gaps[gaps > longest * 1e-6]
    return longest / round(longest / float(np.median(gaps))) if len(gaps) else longest or 1.0


def _chosen_step(rows: Rows, elapsed: NDArray) -> float:
    longest = float(elapsed.max())
    if rows.sampled:
        order = np.lexsort((elapsed, rows.channel, rows.node, rows.recording))
        return _resolution(np.diff(elapsed[order]), longest)
    resolution = _resolution(np.diff(np.unique(elapsed)), longest)
    return resolution * max(1, math.ceil(longest / resolution / _MOST_CHOSEN_STEPS))


def _require_like_training(spans: NDArray, step: float, typical: int | None) -> None:
    usual = float(np.median(spans[spans > 0])) if (spans > 0).any() else None
    if typical and usual and not typical / _ANOTHER_UNIT < usual / step < typical * _ANOTHER_UNIT:
        raise InputError(
            f"These recordings last about {usual:g}, and the training ones about {typical * step:g}. If their "
            "times are in another unit, such as seconds for microseconds, give the step in that unit with --step."
        )


def _counted(rows: Rows, own: NDArray, steps: NDArray, length: int) -> Tensor:
    cells = (rows.node[own] * len(rows.channels) + rows.channel[own]) * length + steps[own]
    weights = None if rows.value is None else rows.value[own]
    sums = np.bincount(cells, weights, len(rows.nodes) * len(rows.channels) * length)
    return torch.from_numpy(sums).view(len(rows.nodes), len(rows.channels), length)


def _held(rows: Rows, own: NDArray, steps: NDArray, length: int, name: str) -> Tensor:
    """Each step's mean reading. A step with none holds the one before."""
    samples = _counted(replace(rows, value=None), own, steps, length)
    for node, channel in (samples.sum(2) == 0).nonzero()[:1].tolist():
        raise InputError(
            f"The recording {name!r} has no reading of {rows.channels[channel]!r} at node {rows.nodes[node]!r}."
        )
    means = pd.DataFrame((_counted(rows, own, steps, length) / samples).flatten(0, 1).numpy().T).ffill().bfill()
    return torch.tensor(means.to_numpy().T).reshape(samples.shape)


def in_steps(rows: Rows, step: float | None, schema: dict[str, Any], notes: list[str]) -> list[Tensor]:
    """Each recording as [nodes, channels, steps]. What `schema` lacks of how time is read is chosen and added to it."""
    if not 0 < len(rows.time) <= MAX_EVENTS:
        raise InputError(f"There are {len(rows.time):,} rows with a time, and there may be 1 to {MAX_EVENTS:,}.")
    grouped = pd.Series(rows.time).groupby(rows.recording)
    first, last = (each.reindex(range(len(rows.ids))).to_numpy() for each in (grouped.min(), grouped.max()))
    from_zero = np.nanmin(first) >= 0 and np.nanmax(last) <= _FROM_ZERO * np.nanmax(last - first)
    # A run that counted from zero meets a clock that does not start there, such as the time of day.
    late = np.nanmin(first) < 0 or np.nanmin(first) > _ANOTHER_UNIT * np.nanmax(last - first) > 0
    from_zero = schema.setdefault("from_zero", bool(from_zero)) and not late
    elapsed = rows.time if from_zero else rows.time - first[rows.recording]
    spans = last if from_zero else last - first
    if step is not None:
        step = require_positive("step", step)
    elif "step" in schema:
        _require_like_training(spans, step := schema["step"], schema.get("typical_steps"))
    step = float(step or _chosen_step(rows, elapsed))
    schema.setdefault("step", step)
    if (longest := np.nanmax(spans) / step + 1) > MAX_STEPS + 0.5:
        raise InputError(
            f"At a step of {step:g}, the recording {rows.ids[np.nanargmax(spans)]!r} has {longest:,.0f} steps, and the "
            f"limit is {MAX_STEPS:,}. Give --step in the unit of the times, which span {np.nanmax(spans):g}."
        )
    lengths, steps = np.floor(spans / step + _ON_THE_EDGE) + 1, (elapsed / step + _ON_THE_EDGE).astype(np.int64)
    if np.nanmax(lengths) == 1 and np.nanmax(last - first) > 0 and "typical_steps" not in schema:
        raise InputError(
            f"A step of {step:g} holds the whole of every recording: the longest lasts {np.nanmax(spans):g}. "
            "Give --step in the unit of the times."
        )
    empty = [rows.ids[row] for row in np.flatnonzero(np.isnan(lengths))]
    if empty and rows.sampled:
        raise InputError(f"The recording {empty[0]!r} is empty: it has no readings. Add them, or delete its row.")
    if empty:
        notes.append(f"Warning: {len(empty):,} recording(s) have no events, and are read as silence: {some(empty)}.")
    lengths = np.nan_to_num(lengths, nan=schema.get("typical_steps", np.nanmedian(lengths))).astype(np.int64)
    cells = len(rows.nodes) * len(rows.channels) * (lengths.sum() * (4 if rows.sampled else 1) + 16.0 * lengths.max())
    require_room(cells, f"Holding {lengths.sum():,} steps of {len(rows.nodes):,} nodes", "Give a longer --step.")
    start = "time 0" if from_zero else "each one's first row"
    notes.append(f"Time: steps of {step:.6g} from {start}; {lengths.min():,} to {lengths.max():,} steps a recording.")
    members, none = grouped.indices, np.zeros(0, np.int64)
    return [
        compact(
            _held(rows, members[row], steps, length, rows.ids[row])
            if rows.sampled
            else _counted(rows, members.get(row, none), steps, length)
        )
        for row, length in enumerate(lengths.tolist())
    ]
