"""Times as numbers. A date becomes seconds since 1970, in UTC unless it names its zone."""

import math
from datetime import date, timedelta
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spikegraph.data.readers.numbers import is_number, numbers
from spikegraph.data.readers.source import Table
from spikegraph.errors import InputError

_TIMES = "Write a number, or a date such as 2024-03-31 or 2024-03-31 14:05."


def _seconds(texts: pd.Series) -> NDArray:
    texts = texts.str.strip()
    dates = pd.to_datetime(texts.where(texts.str[:1].str.isdigit()), format="ISO8601", utc=True, errors="coerce")
    return (dates - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy(np.float64, na_value=np.nan)


def read_times(table: Table, column: str) -> tuple[NDArray, bool]:
    """The column, and whether it holds dates. Its first row decides that."""
    texts = table.texts(column)
    dated = not all(map(is_number, texts[:1]))
    times = _seconds(texts) if dated else numbers(table, column, required=True)
    assert times is not None
    if np.isnan(times).any():
        row = int(np.isnan(times).argmax())
        raise InputError(f"{table.place(row)}: the time, in column {column!r}, is {texts.iloc[row][:40]!r}. {_TIMES}")
    return times, dated


def as_number(value: Any) -> float:
    """NaN if it is none."""
    if isinstance(value, str) and is_number(value):
        return float(value.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def as_time(value: Any, name: str = "The time") -> float:
    time = as_number(value)
    if math.isnan(time) and isinstance(value, str | date | np.datetime64):
        time = float(_seconds(pd.Series([str(value)], dtype=object))[0])
    if not math.isfinite(time):
        raise InputError(f"{name} is {value!r}. {_TIMES}")
    return time


def as_window(value: Any) -> float:
    length = as_number(value)
    if math.isnan(length) and isinstance(value, str | timedelta):
        length = pd.to_timedelta(value, errors="coerce").total_seconds()
    if not 0 < length < math.inf:
        raise InputError(
            f"The window is {value!r}. Write a number above 0 in the unit of the times, or for dates one such as 12h "
            "or 30days."
        )
    return length


def written(time: float, dated: bool) -> str | float:
    if dated:
        return pd.Timestamp(time, unit="s").round("us").isoformat()
    return int(time) if time.is_integer() else time
