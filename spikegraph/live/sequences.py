"""The numbered changes that have been applied, so that each is applied once however often it is sent."""

from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from spikegraph.live.changes import Change
from spikegraph.support.errors import InputError

_MOST_KEPT = 2**16


class ReusedNumberError(InputError):
    """The numbering cannot be trusted, so to skip this change and go on might drop later ones."""


@dataclass
class Sequences:
    """A change is known by its number and its digest, since the changes of one transaction may share a number.

    Only the first and the latest numbers keep their digests. The first shows up a log that starts its count again.
    """

    first: tuple[int, set[str]] | None = None
    latest: OrderedDict[int, set[str]] = field(default_factory=OrderedDict)
    forgotten: int | None = None  # every number from the first to this one counts as applied
    incomplete: set[int] = field(default_factory=set)  # of which a change was skipped, and may come again mended
    current: int | None = None  # of the change before, which the next may share

    def _digests(self, number: int) -> set[str] | None:
        return self.first[1] if self.first and self.first[0] == number else self.latest.get(number)

    def holds(self, change: Change) -> bool:
        """Whether it was applied. Raises if its number was used for something else."""
        if (number := change.sequence) is None:
            return False
        if (digests := self._digests(number)) is None:
            old = self.first is not None and self.forgotten is not None and self.first[0] < number <= self.forgotten
            return old and number not in self.incomplete
        if change.digest not in digests and number != self.current and number not in self.incomplete:
            raise ReusedNumberError(
                f"Another change was applied with the sequence number {number}. Give this one a new number. If the "
                "numbering has started again, `follow --all-new` forgets the old numbers."
            )
        self.current = number
        return change.digest in digests

    def add(self, change: Change) -> None:
        if (number := change.sequence) is None:
            return
        self.first, self.current = self.first or (number, set()), number
        digests = self._digests(number)
        (self.latest.setdefault(number, set()) if digests is None else digests).add(change.digest)
        if len(self.latest) > _MOST_KEPT:
            oldest = self.latest.popitem(last=False)[0]
            self.forgotten = oldest if self.forgotten is None else max(self.forgotten, oldest)
            self.incomplete.discard(oldest)

    def expect_again(self, number: int | None) -> None:
        """A change was skipped. If it was too bad to show its number, it may belong with the one before."""
        if (number := self.current if number is None else number) is not None:
            self.incomplete.add(number)

    def as_json(self) -> dict[str, Any]:
        kept = [self.first, *self.latest.items()] if self.first else []
        held = {"forgotten": self.forgotten, "incomplete": sorted(self.incomplete), "current": self.current}
        return held | {"digests": [(number, sorted(each)) for number, each in kept]}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Sequences":
        kept = [(number, set(each)) for number, each in saved["digests"]]
        first, latest = kept[0] if kept else None, OrderedDict(kept[1:])
        return cls(first, latest, saved["forgotten"], set(saved["incomplete"]), saved["current"])
