"""The split that a user's own columns or masks give: each row's place in SPLITS, or -1."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spikegraph.data.checks import SPLITS
from spikegraph.data.readers.numbers import MISSING
from spikegraph.data.readers.source import Table, plain_name
from spikegraph.support.errors import InputError

PARTS = {"train": 0, "training": 0, "val": 1, "valid": 1, "validation": 1, "dev": 1, "test": 2, "testing": 2, "": -1}
_MARKS = dict.fromkeys(("true", "t", "yes", "y", "x", "1", "1.0", "1,0"), 1)
_MARKS |= dict.fromkeys(("false", "f", "no", "n", "0", "0.0", "0,0", *MISSING), 0)


def mask_names(part: int) -> list[str]:
    words = [word for word, number in PARTS.items() if number == part]
    return [f"{word}{joint}{mask}" for word in words for joint in ("_", " ", "-", "") for mask in ("mask", "masks")]


def from_masks(masks: Mapping[int, NDArray], notes: list[str]) -> NDArray | None:
    """A row in two masks takes the later, so that nothing marked for testing is learnt from."""
    if not masks:
        return None
    if overlap := int((np.sum(list(masks.values()), axis=0) > 1).sum()):
        notes.append(f"Warning: {overlap:,} row(s) are in more than one of {', '.join(SPLITS)}. The last holds.")
    return np.max([np.where(mask, part, -1) for part, mask in masks.items()], axis=0)


def _read(table: Table, column: str, meanings: Mapping[str, int], advice: str) -> NDArray:
    codes, distinct = pd.factorize(table.texts(column))
    for place, cell in enumerate(distinct):
        if plain_name(cell) not in meanings:
            row = int((codes == place).argmax())
            raise InputError(f"{table.place(row)}: {column!r} is {cell[:40]!r}. Write {advice}, or use `ignore=`.")
    return np.array([meanings[plain_name(cell)] for cell in distinct], int)[codes]


def given_parts(table: Table, free: list[str], notes: list[str]) -> tuple[list[str], NDArray | None]:
    """The columns that give a split, and that split."""
    found = {part: column for part in range(3) if (column := table.find(*mask_names(part))) and column in free}
    masks = {part: _read(table, column, _MARKS, "true or false") == 1 for part, column in found.items()}
    if (split := table.find("split")) is None or split not in free:
        return list(found.values()), from_masks(masks, notes)
    parts = _read(table, split, PARTS, "train, val, test or nothing")
    return [split, *found.values()], from_masks(
        {part: masks.get(part, False) | (parts == part) for part in range(3)}, notes
    )
