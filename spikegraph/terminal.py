"""Progress and notices, on standard error."""

import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_LOG_SECONDS = 10


def printable(text: str) -> str:
    """Spell out control characters, so that a user's text cannot move the cursor or colour the terminal."""
    return "".join(
        ascii(character)[1:-1] if character != "\n" and unicodedata.category(character) in ("Cc", "Cs") else character
        for character in text
    )


def plain_console(*, stderr: bool = False) -> Console:
    """A console that reads no markup in what it prints."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def notice(message: str) -> None:
    plain_console(stderr=True).print(printable(message), soft_wrap=True)


@contextmanager
def progress(title: str, enabled: bool = True) -> Iterator[Callable[..., None]]:
    """Yields `update(share, note="")`. Off a terminal, the bar becomes a line every ten seconds."""
    console = plain_console(stderr=True)
    live = enabled and (console.is_terminal or console.is_jupyter)
    columns = TextColumn(title, markup=False), BarColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, TimeElapsedColumn(), console=console, transient=True, redirect_stdout=False)
    task, logged = bar.add_task("", total=1), monotonic()

    def update(share: float, note: str = "") -> None:
        nonlocal logged
        bar.update(task, completed=share, description=note)
        if enabled and not live and monotonic() - logged > _LOG_SECONDS:
            logged = monotonic()
            notice(f"{title}: {note or format(share, '.0%')}")

    if live:
        bar.start()
    try:
        yield update
    finally:
        if live:
            bar.stop()
