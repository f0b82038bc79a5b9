"""From the values that a change gives a node to its features, by the run's schema."""

import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spikegraph.data.columns import Column, Number
from spikegraph.data.readers.numbers import numbers
from spikegraph.data.readers.source import Table, plain_name, some
from spikegraph.data.schema import Schema
from spikegraph.data.structure import Structure
from spikegraph.support.errors import InputError
from spikegraph_hardware.columns import model_features


def _table(column: str, cells: list[str], nodes: list[str]) -> Table:
    places = np.array([repr(node[:80]) for node in nodes], object)
    return Table("In nodes", {column: pd.Series(cells, dtype=object)}, places, "node")


def _cell(node: str, name: str, value: Any, numeric: bool) -> str:
    """As a table would hold it. None is an empty cell, and a NaN is taken for a mistake."""
    value = value.tolist() if hasattr(value, "tolist") else value
    finite = math.isfinite(value) if isinstance(value, float) else isinstance(value, Real | str | None)
    if not finite or (numeric and isinstance(value, str) and plain_name(value) == "nan"):
        raise InputError(
            f"Node {node[:80]!r}: {name!r} is {repr(value)[:40]}. Give one finite value, or for a missing one None "
            "(null in JSON, NA in a table)."
        )
    if (isinstance(value, bool) and numeric) or (isinstance(value, float) and value.is_integer()):
        return str(int(value))
    return "" if value is None else str(value)


class FeatureReader:
    def __init__(self, schema: Schema, feature_names: list[str]) -> None:
        self.schema, self._names = schema, feature_names
        self._places: dict[str, tuple[Column | None, slice]] = {}  # None for a feature that is given as it is
        start = 0
        for column in schema.columns:
            self._places[column.name] = column, slice(start, start := start + len(column.feature_names()))
        if schema.landmarks is None:
            rest = enumerate(feature_names[start:], start)
            self._places = {name: (None, slice(place, place + 1)) for place, name in rest} | self._places
        self._spellings = {plain_name(name): name for name in self._places}
        self._no_features = {plain_name(schema.roles[role]) for role in ("id", "label") if role in schema.roles}

    def find(self, name: str) -> str | None:
        return name if name in self._places else self._spellings.get(plain_name(name))

    def is_id_or_label(self, name: str) -> bool:
        return plain_name(name) in self._no_features

    @cached_property
    def blank(self) -> NDArray:
        """A new node's features until it is given some: those of an empty row, or of a node with no edges."""
        row = np.zeros(len(self._names), np.float32)
        if self.schema.landmarks is not None:
            roles = Structure(np.zeros((2, 0), int), 1).roles()[0]
            row[: len(roles)] = roles
        for column in self.schema.columns:
            row[self._places[column.name][1]] = column.encode(_table(column.name, [""], [""]), column.name, [])[0]
        return row

    def _vector(self, node: str, values: Any) -> NDArray:
        try:
            vector = np.asarray(values.tolist() if hasattr(values, "detach") else values)
        except ValueError:  # ragged
            vector = np.array(None)
        if vector.dtype.kind not in "biuf" or vector.shape != (len(self._names),):
            raise InputError(
                f"Node {node[:80]!r} needs its values by name, or a list of all {len(self._names)} features."
            )
        if not hasattr(values, "detach"):  # a tensor is a row of `data.x`, and any other has the file's own numbers
            vector = model_features(vector[None], self._names, [*map(vars, self.schema.columns)])[0]
        if not (finite := np.abs(vector.astype(np.float64)) <= np.finfo(np.float32).max).all():
            place = int(finite.argmin())
            raise InputError(f"Node {node[:80]!r}: {self._names[place]!r} is {vector[place]}. Give a finite number.")
        return vector

    def write(self, x: NDArray, nodes: Mapping[str, Any], notes: list[str]) -> None:
        """Put each node's values into its row of `x`. What it is not given stays."""
        ids, by_column = list(nodes), dict[str | None, list[tuple[int, str, str]]]()
        for row, (node, values) in enumerate(nodes.items()):
            if not isinstance(values, Mapping | pd.Series | None):
                x[row] = self._vector(node, values)
                continue
            for given, value in () if values is None else values.items():
                if (name := self.find(str(given))) is not None:
                    column = self._places[name][0]
                    cell = _cell(node, name, value, isinstance(column, Number | None))
                    by_column.setdefault(name if column else None, []).append((row, name, cell))
                elif not self.is_id_or_label(str(given)):
                    known = f"It has {some(list(self._places), 10)}." if self._places else "It takes none."
                    raise InputError(f"Node {node[:80]!r}: the model has no feature {str(given)[:80]!r}. {known}")
        for entries in by_column.values():
            rows, names, cells = map(list, zip(*entries, strict=True))
            column, place = self._places[names[0]]
            table = _table(name := names[0] if column else "a value", cells, [ids[row] for row in rows])
            if column:
                x[rows, place] = column.encode(table, name, notes)
            else:
                values = numbers(table, name, required=True)
                assert values is not None
                x[rows, [self._places[each][1].start for each in names]] = np.nan_to_num(values)
