"""Know the changes that a saved state already holds, so that input which is given again is not applied twice."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice

from spikegraph.data.readers.changes import Entry
from spikegraph.errors import InputError


def _chained(digest: str, entry: Entry) -> str:
    return sha256(digest.encode() + entry.text).hexdigest()


@dataclass
class Stretch:
    """The changes that one command went through, as digests."""

    first: str = ""
    whole: str = ""
    count: int = 0

    def add(self, entry: Entry) -> None:
        self.whole, self.count = _chained(self.whole, entry), self.count + 1
        self.first = self.first or self.whole


def skip_applied(entries: Iterator[Entry], applied: list[Stretch]) -> tuple[list[Entry], int]:
    """Read past every stretch that the input repeats. Returns the first new change, if any, and how many were skipped.

    Input that starts as a stretch did, and then departs from it, was edited or cut. What is new in it cannot be told.
    """
    waiting, skipped = deque(applied), 0
    for entry in entries:
        start = _chained("", entry)
        while waiting and waiting[0].first != start:
            waiting.popleft()
        if not waiting:
            return [entry], skipped
        known, seen = waiting.popleft(), Stretch()
        seen.add(entry)
        for each in islice(entries, known.count - 1):
            seen.add(each)
        if seen != known:
            raise InputError(
                f"{entry.place}: the saved state holds {known.count:,} changes that began with this one, and those "
                "here are not the same. Give them as they were, with new ones at the end. If all of these are new, "
                "add --all-new."
            )
        skipped += known.count
    return [], skipped
