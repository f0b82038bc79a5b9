"""From rows that have a time to arrays that have steps. Times may be on any clock, in any unit and in any order."""

import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy.stats import kruskal
from torch import Tensor

from spikegraph.data.readers.numbers import is_number
from spikegraph.data.readers.source import Choices, some
from spikegraph.data.readers.times import Clock
from spikegraph.data.sets.graphs import MAX_STEPS, compact
from spikegraph.support.errors import InputError
from spikegraph.support.memory import require_room

MAX_EVENTS = 200_000_000
FIRST = "first"  # as the start: each recording's first row
_MOST_CHOSEN_STEPS = 256  # for events, where no step is given
_UNLIKE = 8  # times the usual length of a recording, for a gap or for other recordings to be a mistake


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
    clock: Clock
    place: Callable[[int], str]  # of a row, for messages

    @cached_property
    def members(self) -> dict[int, NDArray]:
        return pd.Series(self.time).groupby(self.recording).indices

    @cached_property
    def ends(self) -> NDArray:
        """[2, recordings]: each one's first and last time, or NaN if it has no rows."""
        return pd.Series(self.time).groupby(self.recording).agg(["min", "max"]).reindex(range(len(self.ids))).values.T


@dataclass(frozen=True)
class Steps:
    """How times become steps. A run keeps it, so that a recording's steps depend on no other recording."""

    step: float | None = None
    start: float | None = 0.0  # None for each recording's first row
    early: float = 1e-3  # the fraction of a step by which a rounded time may fall short of its own
    lengths: list[float] | None = None  # in steps, of a short and of a long training recording


def _tick(rows: Rows, elapsed: NDArray) -> float:
    """The usual gap between a channel's readings, or the least common one between events. A mean undoes rounding."""
    in_order = np.lexsort((elapsed, rows.channel, rows.node, rows.recording)) if rows.sampled else None
    gaps = np.diff(np.unique(elapsed) if in_order is None else elapsed[in_order])
    if not len(gaps := gaps[gaps > 8 * np.spacing(np.abs(rows.time).max()) + 1e-6 * elapsed.max()]):
        return float(elapsed.max()) or 1.0
    usual = np.quantile(gaps, 0.5 if rows.sampled else 0.1, method="lower")
    return float(gaps[(gaps > 0.6 * usual) & (gaps < 1.6 * usual)].mean())


def _chosen_start(rows: Rows, training_labels: NDArray) -> float | None:
    """The first row, which gives the same steps on any clock, unless that loses a delay which tells the class."""
    known = (training_labels >= 0) & ~np.isnan(rows.ends[0])
    (first, last), labels = rows.ends[:, known], training_labels[known]
    delays = [first[labels == label] for label in np.unique(labels)]
    on_one_clock = (np.sort(first)[1:] >= np.sort(last)[:-1]).all()  # each begins after the one before has ended
    if len(delays) < 2 or on_one_clock or np.ptp([*map(np.median, delays)]) <= 0.1 * np.median(last - first):
        return None
    if not kruskal(*delays).pvalue < 0.01:
        return None
    if np.nanmin(rows.ends) >= 0 and np.nanmax(rows.ends) <= 2 * _UNLIKE * (last - first).max():
        return 0.0
    raise InputError(
        "The classes' recordings begin at different times. If that delay is a signal, give the time from which all "
        f"count, as in `start=0`. If it is only the clock, give `start={FIRST!r}`."
    )


def _refuse_stray_times(rows: Rows, usual: float) -> None:
    for recording in np.flatnonzero(np.diff(rows.ends, axis=0)[0] > _UNLIKE * usual).tolist():
        own = rows.members[recording][rows.time[rows.members[recording]].argsort()]
        before = int((gaps := np.diff(rows.time[own])).argmax())
        if gaps[before] > max(_UNLIKE * usual, gaps.sum() / 2):
            row = own[before + (2 * (before + 1) >= len(own))]
            raise InputError(
                f"{rows.place(row)}: the time {rows.clock.written(float(rows.time[row]))} is {gaps[before]:g} from the "
                f"rest of {rows.ids[recording]!r}, and a recording lasts about {usual:g}. Mend it, or give `step=`."
            )


def _require_like_training(rows: Rows, steps: Steps, own_step: bool) -> None:
    assert steps.step and steps.lengths
    (first, last), (short, long) = rows.ends, np.multiply(steps.lengths, steps.step)
    if steps.start is not None and np.nanmax(first) - steps.start > 2 * long:
        raise InputError(
            f"The recording {rows.ids[np.nanargmax(first)]!r} begins at {np.nanmax(first):g}. The run counts time from "
            f"{steps.start:g}, and its recordings ended by about {steps.start + long:g}. Count each one's times from "
            f"its onset, or give `start=` with that time or with {FIRST}. For another unit, give `step=` in it."
        )
    usual = float(np.nanmedian(last - (first if steps.start is None else steps.start)))
    if not own_step and usual and not (short - steps.step) / _UNLIKE < usual < long * _UNLIKE:
        raise InputError(
            f"These recordings last about {usual:g}, which is {2 * usual / (short + long):.3g} times as long as the "
            f"training ones. Give `step=`: {steps.step:g} if that is so, or the same length in another unit."
        )


def _steps(rows: Rows, choices: Choices, schema: dict[str, Any], training_labels: NDArray | None) -> Steps:
    """The run's, or with labels to train on new ones. Either way the user's `start` and `step` overrule."""
    steps, (first, last) = Steps(**schema.get("steps", {})), rows.ends
    if choices.start is not None:
        steps = replace(steps, start=None if choices.start == FIRST else rows.clock.time(choices.start, "`start=`"))
    if choices.step is not None:  # beside dates, a bare number is of seconds
        steps = replace(
            steps, step=(Clock() if is_number(str(choices.step)) else rows.clock).span(choices.step, "`step=`")
        )
    elif usual := steps.step * steps.lengths[1] if steps.step and steps.lengths else float(np.nanmedian(last - first)):
        _refuse_stray_times(rows, usual)
    if choices.start is None and training_labels is not None:
        steps = replace(steps, start=_chosen_start(rows, training_labels))
    if steps.start is not None and rows.time[row := int(rows.time.argmin())] < steps.start:
        raise InputError(f"{rows.place(row)}: steps count from the later time {steps.start:g}. Give `start=`.")
    if steps.step is None or training_labels is not None or rows.sampled:
        tick = _tick(rows, elapsed := rows.time - (first[rows.recording] if steps.start is None else steps.start))
        ticks = 1 if rows.sampled else math.ceil(round(elapsed.max() / tick) / _MOST_CHOSEN_STEPS)
        step = steps.step or tick * max(1, ticks)
        step = tick if abs(step / tick - 1) < 0.02 else step  # or a long recording would drift off its samples
        early = steps.early if "steps" in schema else min(tick / step, 1) / 2
        steps = replace(steps, step=step, early=early)
    if steps.lengths:
        _require_like_training(rows, steps, choices.step is not None)
    return steps


def _counted(rows: Rows, own: NDArray, steps: NDArray, length: int) -> Tensor:
    cells = (rows.node[own] * len(rows.channels) + rows.channel[own]) * length + steps[own]
    weights = None if rows.value is None else rows.value[own]
    sums = np.bincount(cells, weights, len(rows.nodes) * len(rows.channels) * length)
    return torch.from_numpy(sums).view(len(rows.nodes), len(rows.channels), length)


def _held(rows: Rows, own: NDArray, steps: NDArray, length: int) -> Tensor:
    """Each step's mean reading. A step with none holds the one before."""
    samples = _counted(replace(rows, value=None), own, steps, length)
    for node, channel in (samples.sum(2) == 0).nonzero()[:1].tolist():
        name, lacking = rows.ids[rows.recording[own[0]]], f"{rows.channels[channel]!r} at node {rows.nodes[node]!r}"
        raise InputError(f"The recording {name!r} has no reading of {lacking}.")
    means = pd.DataFrame((_counted(rows, own, steps, length) / samples).flatten(0, 1).numpy().T).ffill().bfill()
    return torch.tensor(means.to_numpy().T).reshape(samples.shape)


def in_steps(
    rows: Rows, choices: Choices, schema: dict[str, Any], training_labels: NDArray | None, notes: list[str]
) -> list[Tensor]:
    """Each recording as [nodes, channels, steps]. With `training_labels`, -1 for the others, `schema` learns how."""
    if not 0 < len(rows.time) <= MAX_EVENTS:
        raise InputError(f"There are {len(rows.time):,} rows with a time, and there may be 1 to {MAX_EVENTS:,}.")
    steps = _steps(rows, choices, schema, training_labels)
    step, starts = steps.step or 1.0, rows.ends[0] if steps.start is None else np.full(len(rows.ids), steps.start)
    lengths = np.floor((spans := rows.ends[1] - starts) / step + steps.early) + 1
    if (longest := np.nanmax(lengths)) > MAX_STEPS:
        raise InputError(
            f"At a step of {step:g}, the recording {rows.ids[np.nanargmax(spans)]!r} has {longest:,.0f} steps, and the "
            f"limit is {MAX_STEPS:,}. Give `step=` in the unit of the times, which span {np.nanmax(spans):g}."
        )
    if training_labels is not None:
        if longest == 1 and np.nanmax(spans) > 0:
            raise InputError(
                f"A step of {step:g} holds the whole of every recording: the longest lasts {np.nanmax(spans):g}. "
                "Give `step=` in the unit of the times."
            )
        schema["steps"] = asdict(replace(steps, lengths=np.nanquantile(lengths, [0.1, 0.9]).tolist()))
    if empty := [rows.ids[row] for row in np.flatnonzero(np.isnan(lengths))]:
        if rows.sampled:
            raise InputError(f"The recording {empty[0]!r} is empty: it has no readings. Add them, or delete its row.")
        notes.append(f"Warning: {len(empty):,} recording(s) have no events, and are read as silence: {some(empty)}.")
    lengths = np.nan_to_num(lengths, nan=schema.get("typical_steps", np.nanmedian(lengths))).astype(np.int64)
    cells = len(rows.nodes) * len(rows.channels) * (lengths.sum() * (4 if rows.sampled else 1) + 16.0 * lengths.max())
    require_room(cells, f"Holding {lengths.sum():,} steps of {len(rows.nodes):,} nodes", "Give a longer `step=`.")
    start = "each one's first row (see `start=`)" if steps.start is None else f"time {rows.clock.written(steps.start)}"
    notes.append(f"Time: steps of {step:.6g} from {start}; {lengths.min():,} to {lengths.max():,} steps a recording.")
    places = ((rows.time - starts[rows.recording]) / step + steps.early).astype(np.int64)
    binned, none = _held if rows.sampled else _counted, np.zeros(0, np.int64)
    return [compact(binned(rows, rows.members.get(row, none), places, length)) for row, length in enumerate(lengths)]
