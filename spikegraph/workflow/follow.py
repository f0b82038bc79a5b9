"""Follow a stream of changes, write the predictions that change, and keep a state to go on from."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

import pandas as pd
import torch
from torch_geometric.data import Data

from spikegraph import metrics, terminal
from spikegraph.data.loading import GraphLike
from spikegraph.data.readers import changes as readers
from spikegraph.data.readers.changes import Entry
from spikegraph.data.readers.files import kind_of, opened
from spikegraph.data.readers.numbers import is_number
from spikegraph.data.readers.times import DATE, NUMBER, Clock
from spikegraph.data.records import Names
from spikegraph.data.schema import Schema
from spikegraph.data.timeline import Timeline
from spikegraph.errors import InputError
from spikegraph.live import saved
from spikegraph.live.changes import Change, changes_after
from spikegraph.live.graph import LiveGraph, Moved
from spikegraph.live.resuming import Stretch, skip_applied
from spikegraph.profiling.costs import COST_MODELS, HEADLINE
from spikegraph.report.row_writer import RowWriter
from spikegraph.workflow.live import network_and_graph, start_of
from spikegraph_hardware import archive, storage

_SECONDS_BETWEEN = 1.0
_FRACTION_OF_TIME = 0.1  # the most that saving may take


@dataclass(frozen=True)
class Options:
    """As `spikegraph follow --help` describes them."""

    out: Path | None = None
    state: Path | None = None
    window: str | float | None = None
    refresh_every: int | None = None
    classes_only: bool = False
    skip_bad: bool = False
    all_new: bool = False
    force: bool = False


class Follower:
    """The state on disk is always that after some whole change, and the output is cut back to it on resuming."""

    def __init__(
        self, run: Path, changes: Path | None, graph: GraphLike | None, reading: dict[str, Any], options: Options
    ) -> None:
        self.options, self._changes = options, changes
        self._require_distinct(run)
        bundle, self._data = network_and_graph(run, graph, reading)
        self._timeline = None if self._data is None or changes else Timeline.of(self._data)
        window = (
            None
            if options.window is None
            else Clock(NUMBER if is_number(str(options.window)) else DATE).span(options.window)
        )
        self._model = archive.checksum([storage.to_bytes((bundle.blueprint,)), repr(bundle.calibrator).encode()])
        self._before: dict[str, Any] = {}
        if options.state and options.state.exists():
            self.graph, self._before = saved.read(options.state)
            if self._before.get("model", self._model) != self._model:
                raise InputError(f"{options.state} is the state of another model. Name a new file for --state.")
            if window not in (None, self.graph.window):
                raise InputError(f"{options.state} was saved with another --window. Leave it out to keep that one.")
        else:
            start = start_of(bundle, self._data, self._timeline is not None, reading.get("directed"))
            self.graph = LiveGraph(bundle, start, window)
        self._applied, self._stretch = [Stretch(**each) for each in self._before.get("applied", [])], Stretch()
        self._lock, self._due, self._saved, self._whole = threading.Lock(), monotonic() + _SECONDS_BETWEEN, -1, True
        self.counts = dict.fromkeys(("changes", "already_applied", "skipped", "rows"), 0)

    def _require_distinct(self, run: Path) -> None:
        paths = [path.resolve() for path in (run, self._changes, self.options.out, self.options.state) if path]
        if len(set(paths)) < len(paths):
            raise InputError("The model, the changes, --out and --state must be different files.")

    def _replayed(self) -> tuple[Iterator[Entry], int]:
        assert self._data is not None and self._timeline is not None
        now, times = self._timeline.until if self.graph.time is None else self.graph.time, self._timeline.times
        later = changes_after(self._data, now, self.graph.reader.schema.landmarks is None)
        # The state's own time says where a replay goes on, so its entries need no text.
        entries = (
            Entry(f"At time {self._when(each.time)}", 0, b"", partial(lambda same: same, each)) for each in later
        )
        return entries, len(pd.unique(times[times > now]))

    def _when(self, time: float | None) -> str | float:
        assert self._timeline is not None and time is not None
        return (Schema.of(self._data).clock or Clock()).written(time)

    def _entries(self, files: ExitStack) -> tuple[Iterator[Entry], int | None, bool]:
        """The changes, how many if that is known, and whether they are JSON."""
        if self._timeline is not None:
            return *self._replayed(), False
        reader = readers.RowReader(self.graph.reader.schema.roles, self.graph.reader.find)
        if self._changes is None or str(self._changes) == "-":
            if sys.stdin.isatty():
                terminal.notice("Reading a change from each line of standard input, as JSON. Ctrl-D ends it.")
            return readers.from_json_lines(sys.stdin.buffer, "Standard input", reader), None, True
        if kind_of(self._changes) in readers.JSON_SUFFIXES:
            lines = files.enter_context(opened(self._changes, 0))
            return readers.from_json_lines(lines, str(self._changes), reader), None, True
        return *readers.from_table(self._changes, reader), False

    def follow(self) -> None:
        with ExitStack() as stack:
            entries, count, as_json = self._entries(stack)
            if self._timeline is None and not self.options.all_new:
                first, self.counts["already_applied"] = skip_applied(entries, self._applied)
                entries = chain(first, entries)
            key, classes = "line" if self._timeline is None else "time", self.graph.bundle.class_names
            self._writer = RowWriter(
                key, classes, self.options.out, as_json, self._before.get("out"), self.options.force
            )
            stack.callback(self._writer.close)
            stack.enter_context(self._saving())
            # A bar would tear the rows that share its terminal.
            shown = self.options.out is not None or not sys.stdout.isatty()
            progress = stack.enter_context(terminal.progress("Following", shown))
            for entry in entries:
                with self._lock:
                    self._take(entry)
                    self._save_if_due()
                done = self._stretch.count + self.counts["already_applied"]
                progress(done / count if count else 0, f"{done:,} changes" + (f" of {count:,}" if count else ""))

    def _take(self, entry: Entry) -> None:
        try:
            given = entry.read()
            make = self.graph.checked(given if isinstance(given, Change) else Change.checked(**given))
        except InputError as error:
            if not self.options.skip_bad:
                raise InputError(f"{entry.place}: {error} Nothing of this change was made.") from error
            terminal.notice(f"Skipped: {entry.place}: {error}")
            self.counts["skipped"] += 1
            self._stretch.add(entry)
            return
        self._whole = False
        self._write(entry, make())
        self.counts["changes"] += 1
        self._stretch.add(entry)
        every = self.options.refresh_every
        if every and (self._stretch.count + sum(each.count for each in self._applied)) % every == 0:
            self._write(entry, self.graph.refresh())
        self._whole = True

    def _write(self, entry: Entry, moved: Moved) -> None:
        kept = (moved.probabilities.argmax(1) != moved.classes_before) | (not self.options.classes_only)
        ids = [node for node, keep in zip(moved.ids, kept, strict=True) if keep]
        self._writer.write(entry.line or self._when(self.graph.time), ids, moved.probabilities[kept])
        self.counts["rows"] += len(ids)

    def _save_if_due(self) -> None:
        if (started := monotonic()) >= self._due:
            self._save()
            self._due = monotonic() + max(_SECONDS_BETWEEN, (monotonic() - started) / _FRACTION_OF_TIME)

    def _save(self) -> None:
        if self.options.state and self._whole and self._saved != self._stretch.count:
            applied = [asdict(each) for each in (*self._applied, self._stretch) if each.count]
            following = {"model": self._model, "applied": applied, "out": self._writer.on_disk()}
            saved.write(self.options.state, self.graph, following)
            self._saved = self._stretch.count

    @contextmanager
    def _saving(self) -> Iterator[None]:
        """At the end, whatever ends it, and also while the input keeps us waiting."""
        ended = threading.Event()

        def while_waiting() -> None:
            while not ended.wait(_SECONDS_BETWEEN):
                with self._lock:
                    self._save_if_due()

        saver = threading.Thread(target=while_waiting, daemon=True)
        saver.start()
        try:
            yield
        finally:
            ended.set()
            saver.join()
            self._save()

    def summary(self) -> dict[str, Any]:
        ids, probabilities = self.graph.probabilities()
        result: dict[str, Any] = self.counts | {"nodes": len(ids), "operations": self.graph.work.operations}
        result |= {"operations_of_a_pass": self.graph.history.first_pass}
        result |= {"energy_joules": self.graph.work.joules(COST_MODELS[HEADLINE])}
        result |= {
            name: path and str(path) for name, path in (("out", self.options.out), ("state", self.options.state))
        }
        return result | {"test": None if self._data is None else score_on_test(self._data, ids, probabilities)}


def score_on_test(data: Data, ids: list[str], probabilities: Any) -> dict[str, float] | None:
    """Of those test nodes of `data` that are among these."""
    if "test_mask" not in data or data.y is None:
        return None
    rows = torch.from_numpy(pd.Index(ids, dtype=object).get_indexer(pd.Index(Names.of(data).nodes, dtype=object)))
    tested = data.test_mask & (rows >= 0)
    if not tested.any():
        return None
    scores = metrics.summary(torch.tensor(probabilities)[rows[tested]], data.y.flatten()[tested])
    return scores | {"nodes": int(tested.sum())}
