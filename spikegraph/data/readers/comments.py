"""The comment lines above a table, of which the last may be its header."""

import re

from spikegraph.data.readers.links import END_NAMES, WEIGHTS
from spikegraph.data.readers.numbers import is_number
from spikegraph.data.readers.roles import IDS, LABELS
from spikegraph.data.readers.source import plain_name
from spikegraph.data.readers.times import TIMES

_USUAL = {*IDS, *LABELS, *END_NAMES, *WEIGHTS, *TIMES, "graph", "recording", "year", "i", "u", "fromnodeid"}
# A hashtag has no space after its sign, and is a cell unless it is a usual name of a column.
_LEADING = re.compile(rf"(?:[#%](?:(?:[ %\t]|(?i:{'|'.join(map(re.escape, _USUAL))})\b)[^\r\n]*)?(?:\r\n|\r|\n))*")


def apart(text: str) -> tuple[list[str], str]:
    """The comments, and the text with empty lines in their place."""
    lines = re.findall(r"([^\r\n]*)(?:\r\n|\r|\n)", leading := next(_LEADING.finditer(text))[0])
    return [line.lstrip("#% \t") for line in lines], "\n" * len(lines) + text[len(leading) :]


def header(comments: list[str], first_row: list[str], separator: str) -> list[str] | None:
    """As NumPy and SNAP write one: a name for each column. Words that only spaces part must have a usual name."""
    last = next(filter(None, reversed(comments)), "")
    names = [name.strip(' "') for name in re.split(r"[,;\t|]" if re.search(r"[,;\t|]", last) else r"\s+", last.strip())]
    usual, usual_below = (sum(plain_name(cell) in _USUAL for cell in row) for row in (names, first_row))
    above_values = separator != " " and separator in last and any(map(is_number, first_row))
    is_one = len(names) == len(first_row) and not any(map(is_number, names)) and (usual > usual_below or above_values)
    return names if is_one else None
