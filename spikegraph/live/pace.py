"""The times that a stream has had, against which the next is checked.

Under a window, one time far ahead would expire every edge and make every later change too early.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from spikegraph.data.readers.numbers import as_number
from spikegraph.data.readers.times import DATE, NUMBER, Clock
from spikegraph.support.errors import InputError

_ENOUGH_TIMES = 10  # to tell a stream's pace
_SINCE_1970 = 1e8  # a time as large has a size to compare with, even if it is the first


@dataclass(frozen=True)
class Pace:
    format: str | None = None  # of a `Clock`; None until something has shown it
    time: float | None = None  # of the last change that had one
    earliest: float = math.inf
    latest: float = -math.inf
    longest_pause: float = 0.0
    count: int = 0  # of distinct times

    @classmethod
    def of(cls, times: NDArray, format: str | None) -> "Pace":
        times = np.unique(times)
        if not len(times):
            return cls(format)
        first, last = float(times[0]), float(times[-1])
        return cls(format, last, first, last, float(np.diff(times).max(initial=0)), len(times))

    @property
    def clock(self) -> Clock:
        return Clock(self.format or NUMBER)

    def in_format(self, format: str | None) -> "Pace":
        """The same kind of times may come written in another way."""
        if format and self.format and Clock(format).kind != self.clock.kind:
            raise InputError(
                f"`time_format={format!r}` is for {Clock(format).kind}, and the times so far are {self.clock.kind}."
            )
        return replace(self, format=format or self.format)

    def settled_by(self, texts: pd.Series) -> "Pace":
        """These times may show what was not known: their kind, or the order of day and month."""
        found = Clock.of(texts)
        settles = len(texts) and (self.format is None or (self.format == DATE and found.kind == "dates"))
        return replace(self, format=found.format) if settles else self

    def settled_by_length(self, length: Any) -> "Pace":
        """A length of time has a unit just if the times have."""
        return self if self.format else replace(self, format=DATE if math.isnan(as_number(length)) else NUMBER)

    def at(self, time: float) -> "Pace":
        pause = max(self.longest_pause, time - self.latest) if self.count else 0.0
        count = self.count + (not self.earliest <= time <= self.latest)
        return Pace(self.format, time, min(self.earliest, time), max(self.latest, time), pause, count)

    def _furthest_jump(self, window: float | None) -> float:
        is_known = self.count >= _ENOUGH_TIMES
        if window:
            return max(10 * self.longest_pause, (3 if is_known else 10) * window)
        if is_known or abs(self.latest) > _SINCE_1970:  # nothing expires, so only another magnitude is suspect
            return max(100 * (self.latest - self.earliest), abs(self.latest) / 2)
        return math.inf

    def checked(self, value: Any, window: float | None, longest_pause: Any) -> "Pace":
        """The pace after a change with this time, as a user wrote it."""
        pace = self if self.format else self.settled_by(pd.Series([str(value)]))
        time, shown = pace.clock.time(value), str(value)[:40]
        if self.time is None:
            return pace.at(time)
        before = pace.clock.written(self.time)
        if window and time < self.time:
            raise InputError(f"The time {shown} is earlier than {before}. With a window, changes must come in order.")
        allowed = 0.0 if longest_pause is None else pace.clock.span(longest_pause, "`longest_pause=`")
        if (jump := max(time - self.latest, self.earliest - time)) > max(allowed, self._furthest_jump(window)):
            length = f"{math.ceil(jump / 86400)}days" if pace.clock.dated else math.ceil(jump)
            raise InputError(
                f"The time {shown} is far from the one before, {before}. Check it for a typo or another unit. If it "
                f"is right, allow it with `longest_pause={length!r}`."
            )
        return pace.at(time)
