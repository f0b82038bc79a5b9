"""The library's advice, in the words of the command line."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from spikegraph.support import terminal

_KEYWORD = re.compile(r"`([a-z_]+)=([^`]{0,40})`")
_OWN_NAMES = {"start_from": "--from", "directed=False": "--undirected"}
_SETTINGS = "hidden", "readout"  # those that advice names, and that have no flag of their own


def _flag(match: re.Match[str]) -> str:
    name, value = match[1], re.sub(r"[()' ]", "", match[2])
    if own := _OWN_NAMES.get(name) or _OWN_NAMES.get(f"{name}={value}"):
        return own
    if name in _SETTINGS:
        return f"--set {name}={value}"
    flag = f"--{'no-' * (value == 'False')}{name.replace('_', '-')}"
    return flag if value in ("", "True", "False") else f"{flag} {value}"


def as_flags(message: str) -> str:
    """`batch_size=1024` becomes --batch-size 1024."""
    return _KEYWORD.sub(_flag, message)


@contextmanager
def worded_as_flags() -> Iterator[None]:
    before, terminal.wording = terminal.wording, as_flags
    try:
        yield
    finally:
        terminal.wording = before
