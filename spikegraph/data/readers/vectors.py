"""A vector in each cell of a column, as a column for each of its places."""

import re
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import pandas as pd

from spikegraph.data.readers.source import Table, plain_name
from spikegraph.support.errors import InputError

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_VECTOR = re.compile(rf"[\[(]\s*{_NUMBER}([,;\s]+{_NUMBER})*\s*[\])]|{_NUMBER}([,;\s]+{_NUMBER})+")
# With a decimal comma, or with marks between its thousands.
_ONE_NUMBER = re.compile(r"[+-]?(\d+,\d+([eE][+-]?\d+)?|[1-9]\d{0,2}([,.\s]\d\d\d?)*[,.\s]\d{3}([.,]\d+)?)")
_NAMES = ("feat", "feats", "feature", "features", "embedding", "vector")


def _flat(values: list[Any]) -> pd.Series:
    return pd.Series(["" if value is None or value != value else str(value) for value in values], dtype=object)


def spread_out(name: str, values: list[Any]) -> dict[str, pd.Series]:
    """Vectors of one length become a column for each place. Anything else that is nested becomes text."""
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    values = [None if isinstance(value, float) and value != value else value for value in values]
    lengths = {len(value) if isinstance(value, list | tuple) else 0 for value in values if value is not None}
    if len(lengths) == 1 and (length := lengths.pop()):
        places = zip(*([None] * length if value is None else value for value in values), strict=True)
        return {f"{name}[{place}]": _flat(list(column)) for place, column in enumerate(places)}
    return {name: _flat(values)}


def _holds_vectors(table: Table, name: str) -> bool:
    """In a file with commas between its cells, "0,1" may be a vector of DGL's or a decimal."""
    if pd.api.types.is_numeric_dtype(table.columns[name]):
        return False
    if not all(_VECTOR.fullmatch(cell.strip()) for cell in table.texts(name) if cell):
        return False
    cells = [cell.strip() for cell in table.texts(name).unique() if cell]
    if not all(map(_ONE_NUMBER.fullmatch, cells)) or (table.separator == "," and plain_name(name) in _NAMES):
        return bool(cells)
    decimals = {cell.rpartition(",")[2] for cell in cells}
    padded_unevenly = len({*map(len, decimals)}) > 1 and any(re.fullmatch(r"\d+0", each) for each in decimals)
    if table.separator == "," and padded_unevenly and all(cell.count(",") == 1 for cell in cells):
        raise InputError(
            f"{table.origin}: {name!r} has cells such as {cells[0]!r}, which could be a decimal or a vector. Write a "
            "decimal point, or a vector in brackets."
        )
    return False


def with_vectors(table: Table, features: Collection[str] | None = None) -> Table:
    """`features` are a run's columns, which settle whether one holds vectors."""
    columns: dict[str, pd.Series] = {}
    for name, cells in table.columns.items():
        spread = {}
        if _holds_vectors(table, name) if features is None else f"{name}[0]" in features:
            spread = spread_out(name, [re.findall(r"[^][(),;\s]+", cell) or None for cell in table.texts(name)])
        columns |= spread if spread and name not in spread else {name: cells}
    return replace(table, columns=columns)
