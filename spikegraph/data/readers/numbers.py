"""Cells as numbers, or a message that names the cell which is none."""

import math
import re
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spikegraph.data.readers.source import Table
from spikegraph.support.errors import InputError

MISSING = frozenset(("", "na", "n/a", "#n/a", "nan", "null", "none", "-", "–", "—", "?", "."))
_PLAIN = re.compile(r"[+-]?(?:(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?|inf(?:inity)?)", re.ASCII)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")
# With a currency, a percent sign, brackets or marks between the thousands.
_DRESSED = re.compile(r"[(+\-$€£¥'\s]*\d[\d.,'’\s]*[)%$€£¥\-\s]*")
_DOT_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_WITH_UNIT = re.compile(
    r"[+-]?\d[\d.,]*(\s*(?:°|[^\W\d_])[^\W\d_]{0,11}[23²³.]?(?:/\w{1,4})?)|(usd|eur|gbp|chf)\s*\d[\d.,]*"
)
_MOST_UNITS = 3


def _cleaned(cell: str) -> str:
    return cell.strip().casefold().replace("\N{MINUS SIGN}", "-")


def is_number(cell: str) -> bool:
    return bool(_PLAIN.fullmatch(_cleaned(cell)))


def as_number(value: Any) -> float:
    """NaN if it is none."""
    if isinstance(value, str) and is_number(value):
        return float(_cleaned(value).replace(",", "."))
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan


def numbers(table: Table, column: str, *, required: bool = False) -> NDArray | None:
    """The column in float64 with NaN where missing, or None if it is mostly not numbers and need not be."""
    series = table.columns[column]
    if pd.api.types.is_numeric_dtype(series):
        values = series.to_numpy(np.float64, na_value=np.nan)
    else:
        codes, distinct = pd.factorize(table.texts(column))
        parsed = _parse(table, column, codes, [_cleaned(cell) for cell in distinct], required)
        if parsed is None:
            return None
        values = parsed[codes]
    if (beyond := np.abs(values) > np.finfo(np.float32).max).any():
        row = int(beyond.argmax())
        raise InputError(f"{table.place(row)}: {column!r} is {values[row]}. Give a finite number, or leave it empty.")
    return values


def _have_units(cells: list[str]) -> NDArray:
    """Numbers with one unit, or with a few that stand apart. "1st", "2nd" and "3a", "3b" are categories."""
    units = [match and (match[1] or f" {match[2]}") for match in map(_WITH_UNIT.fullmatch, cells)]
    distinct = {unit for unit in units if unit}
    few = len(distinct) <= (_MOST_UNITS if all(unit[0].isspace() for unit in distinct) else 1)
    return np.array([bool(unit) for unit in units], bool) & (few and sum(map(bool, units)) > len(distinct))


def _dots_may_group(table: Table, cells: list[str]) -> bool:
    """As in 980, 1.250 and 45.000, saved where the comma marks decimals."""
    dotted = [cell for cell in cells if "." in cell]
    if not (table.separator and dotted and all(map(_DOT_GROUPED.fullmatch, dotted))):
        return False
    return (table.separator == ";" and len(dotted) < len(cells)) or table.has_decimal_commas


def _parse(table: Table, column: str, codes: NDArray, cells: list[str], required: bool) -> NDArray | None:
    def refuse(faulty: NDArray, reason: str) -> InputError:
        row = int(faulty[codes].argmax())
        return InputError(f"{table.place(row)}: {column!r} is {table.texts(column).iloc[row][:40]!r}, {reason}")

    missing = np.array([cell in MISSING for cell in cells], bool)
    plain = np.array([bool(_PLAIN.fullmatch(cell)) for cell in cells], bool)
    if (other := ~plain & ~missing).any():
        numeric = plain | np.array([bool(_DRESSED.fullmatch(cell)) for cell in cells], bool) | _have_units(cells)
        if not required and 2 * numeric[codes].sum() <= (~missing)[codes].sum():
            return None
        raise refuse(
            other, "in a column of numbers. Write plain numbers, with no units or thousands marks, or use `ignore=`."
        )
    commas = np.array(["," in cell for cell in cells], bool)
    if commas.any() and any("." in cell for cell in cells if cell not in MISSING):
        raise refuse(commas, "and other rows have a decimal point. Write all one way, with no thousands marks.")
    if commas.any() and all(_GROUPED.fullmatch(cell) for cell in cells if "," in cell):
        raise refuse(commas, "where the comma could mark decimals or thousands. Write a decimal point, or no mark.")
    if _dots_may_group(table, [cell for cell in cells if cell not in MISSING]):
        dotted = np.array(["." in cell for cell in cells], bool) & ~missing
        raise refuse(dotted, "where the point could mark decimals or thousands. Write a decimal comma, or no mark.")
    return np.array([np.nan if cell in MISSING else float(cell.replace(",", ".")) for cell in cells], np.float64)
