"""Columns that say how a graph was drawn. As features they are noise, or the class's colour."""

from spikegraph.data.readers.source import Table, plain_name

_PREFIXES = ("graphics.", "labelgraphics.", "viz.")
# Each is a drawing's only beside another, since x and y may be places on a map, and a size a real one.
_ASPECTS = (
    [{"x", "y"}, {"x", "y", "z"}],
    [{"size"}],
    [{"r", "g", "b"}, {"color"}, {"colour"}],
    [{"vx", "vy"}, {"vx", "vy", "index"}, {"px", "py"}, {"px", "py", "index"}],  # D3's simulation
)


def is_always_drawing(column: str) -> bool:
    return plain_name(column).startswith(_PREFIXES)


def drawing_columns(table: Table, free: list[str]) -> list[str]:
    """Two aspects of a drawing tell one in a graph file. A table is seldom an editor's export, and needs three."""
    present = set(map(plain_name, free))
    aspects = [set().union(*(names for names in forms if names <= present)) for forms in _ASPECTS]
    enough = sum(map(bool, aspects)) >= (2 if table.drawn else 3) and (aspects[0] or {"r", "g", "b"} <= aspects[2])
    found = set().union(*aspects) if enough else set()
    found |= {"suid", "selected"} if "suid" in present else set()  # Cytoscape's
    return [column for column in free if plain_name(column) in found or is_always_drawing(column)]
