"""When structural features are recomputed. It depends on the changes alone, so a resumed stream gives the same rows."""

from dataclasses import dataclass

_STALE_FRACTION = 0.01  # of the graph's edges


@dataclass
class Refreshing:
    every: int | None = None  # so many changes, or 0 for never, in place of the default rule
    changes: int = 0  # since the last refresh
    edges: int = 0  # added or removed since then

    @property
    def behind(self) -> bool:
        """Whether the default rule owes a refresh when the changes end."""
        return self.every is None and self.edges > 0

    def is_due(self, edges_in_graph: int) -> bool:
        if self.every is None:
            return self.edges > _STALE_FRACTION * edges_in_graph
        return 0 < self.every <= self.changes
