"""When each edge was last seen, so that it can expire."""

from collections import OrderedDict
from collections.abc import Iterable
from itertools import takewhile

Pair = tuple[int, int]


class Expiry:
    def __init__(self, window: float | None, directed: bool) -> None:
        """With no window it keeps nothing."""
        self.window, self._directed = window, directed
        self.seen: OrderedDict[Pair, float] = OrderedDict()  # the oldest first

    def _key(self, source: int, target: int) -> Pair:
        return (source, target) if self._directed or source <= target else (target, source)

    def see(self, pairs: Iterable[Pair], times: Iterable[float]) -> None:
        for pair, time in zip(pairs, times, strict=False) if self.window else ():
            self.seen[key := self._key(*pair)] = time
            self.seen.move_to_end(key)

    def forget(self, pairs: Iterable[Pair]) -> None:
        for pair in pairs if self.seen else ():
            self.seen.pop(self._key(*pair), None)

    def due(self, now: float | None) -> list[Pair]:
        """Those last seen a whole window ago or more."""
        if self.window is None or now is None:
            return []
        cutoff = now - self.window
        return [pair for pair, _ in takewhile(lambda entry: entry[1] <= cutoff, self.seen.items())]
