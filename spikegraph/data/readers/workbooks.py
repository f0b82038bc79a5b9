"""A sheet of an Excel workbook, as rows of text."""

import warnings
from collections.abc import Iterator, Sequence
from datetime import datetime, time
from pathlib import Path
from typing import Any

from spikegraph.data.readers import files, limits
from spikegraph.data.readers.source import plain_name, some
from spikegraph.support.errors import InputError

KINDS = (".xlsx", ".xlsm")
NODE_SHEETS, EDGE_SHEETS = ("nodes", "vertices", "node", "elements"), ("edges", "links", "edge", "connections")


def _text(value: Any) -> str:
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return "" if value is None else str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _rows(path: Path, sheet: Any) -> Iterator[tuple[int, list[str]]]:
    sheet.reset_dimensions()  # which some programs write wrongly
    cells = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), start=1):
        if not number % 2**10:  # one cell far to the right stands for all before it
            limits.require_room_to_read(path, cells * limits.BYTES_A_TEXT_BYTE)
        row, cells = [_text(value) for value in values], cells + len(values)
        while row and not row[-1].strip():
            row.pop()
        if row:
            yield number, row


def read_sheet(path: Path, usual: Sequence[str]) -> tuple[str, list[tuple[int, list[str]]], list[str]]:
    """The sheet with one of the `usual` names, or else the first: its name, its numbered rows, and any notice."""
    from openpyxl import load_workbook  # slow to import

    with files.parsing(path), files.opened(path, 0) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and extensions, which hold no values
        limits.require_room_to_unzip(path, file, limits.BYTES_A_TEXT_BYTE)
        book = load_workbook(file, read_only=True, data_only=True)
        sheets = [each for each in book.worksheets if each.sheet_state == "visible" and any(_rows(path, each))]
        if not sheets:
            raise InputError(f"{path} is empty.")
        named = [each for each in sheets if plain_name(each.title) in usual]
        rows = list(_rows(path, sheet := (named or sheets)[0]))
    width, others = max(len(row) for _, row in rows), [] if named else [each.title for each in sheets[1:]]
    limits.require_room_to_read(path, width * len(rows) * limits.BYTES_A_TEXT_BYTE)
    notes = [f"Of {path.name}, the sheet {sheet.title!r} was read, and not {some(others)}."] if others else []
    return sheet.title, [(number, row + [""] * (width - len(row))) for number, row in rows], notes
