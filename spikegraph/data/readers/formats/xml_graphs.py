"""GraphML and GEXF, through Python's XML parser.

NetworkX, igraph and rustworkx each lose or refuse some of: nested groups, undeclared keys, and edges of both kinds.
"""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from spikegraph.data.readers import files, limits
from spikegraph.data.readers.drawing import is_always_drawing
from spikegraph.data.readers.networks import BYTES_A_BYTE, Edge, GraphFile, Node
from spikegraph.support.errors import InputError

_LINE = "(line)"
_BOOLEANS = {"true": "True", "1": "True", "false": "False", "0": "False"}


def _parsed(path: Path) -> Element:
    """Tags lose their prefixes, and each element gains its line."""
    parser, builder, depth = expat.ParserCreate(), TreeBuilder(), 0

    def enter(tag: str, attributes: dict[str, str]) -> None:
        nonlocal depth
        limits.require_shallow(depth := depth + 1, f"{path}, line {parser.CurrentLineNumber}")
        builder.start(tag.rpartition(":")[2], attributes | {_LINE: str(parser.CurrentLineNumber)})

    def leave(tag: str) -> None:
        nonlocal depth
        depth -= 1
        builder.end(tag.rpartition(":")[2])

    def refuse_entity(*_: object) -> None:
        raise InputError(f"{path}, line {parser.CurrentLineNumber}: XML entities are not read. Export plain XML.")

    parser.StartElementHandler, parser.EndElementHandler, parser.EntityDeclHandler = enter, leave, refuse_entity
    parser.CharacterDataHandler = builder.data
    with files.opened(path, BYTES_A_BYTE) as file:
        parser.ParseFile(file)
    if (root := builder.close()).find("graph") is None:
        raise InputError(f"{path} has no <graph> element.")
    return root


def _line(element: Element) -> int:
    return int(element.attrib[_LINE])


def _ends(edge: Element) -> tuple[str, str]:
    return edge.get("source", ""), edge.get("target", "")


class _Keys:
    """The attributes that a file declares for its nodes, or for its edges. One that it does not is known by its id."""

    def __init__(self, declared: list[Element], name: str, kind: str) -> None:
        self._names = {each.get("id"): each.get(name) for each in declared}
        self._kinds = {each.get("id"): each.get(kind, "string") for each in declared}
        defaults = ((each.get("id", ""), each.findtext("default")) for each in declared)
        self.defaults = dict(self.named(key, value) for key, value in defaults if value)

    def named(self, key: str, value: str) -> tuple[str, str]:
        kind = self._kinds.get(key, "string")
        value = value if kind == "string" else value.strip()
        return self._names.get(key) or key, _BOOLEANS.get(value.lower(), value) if kind == "boolean" else value


def _graphml_values(element: Element, keys: _Keys) -> Iterator[tuple[str, str]]:
    yield from keys.defaults.items()
    for data in element.iterfind("data"):
        if not len(data) and data.text:
            yield keys.named(data.get("key", ""), data.text)
        # yEd keeps a name and a place in elements of its own.
        if label := data.findtext(".//NodeLabel") or data.findtext(".//EdgeLabel"):
            yield "label", label.strip()
        for geometry in data.iterfind(".//Geometry"):
            yield from ((f"graphics.{axis}", geometry.get(axis, "")) for axis in "xy")


def read_graphml(path: Path) -> GraphFile:
    root, edges = _parsed(path), list[Edge]()
    top, *others = root.findall("graph")
    for hyperedge in top.iter("hyperedge"):
        raise InputError(f"{path}, line {_line(hyperedge)}: hyperedges are not read. Give each as edges of two ends.")
    of_nodes, of_edges = (
        _Keys([key for key in root.iterfind("key") if key.get("for", "all") in (kind, "all")], "attr.name", "attr.type")
        for kind in ("node", "edge")
    )
    for graph in top.iter("graph"):
        for edge in graph.iterfind("edge"):
            usually = graph.get("edgedefault", top.get("edgedefault")) == "directed"
            one_way = _BOOLEANS.get(edge.get("directed", str(usually)).strip().lower()) == "True"
            edges.append(Edge(_line(edge), _ends(edge), one_way, dict(_graphml_values(edge, of_edges))))
    nodes, joined = [], {end for edge in edges for end in edge.ends}
    for element in top.iter("node"):
        node = Node(_line(element), element.get("id", ""), dict(_graphml_values(element, of_nodes)))
        own = node.attributes.keys() - of_nodes.defaults.keys() - {"label"}
        if element.find("graph") is None or node.key in joined or not all(map(is_always_drawing, own)):
            nodes.append(node)  # a group that only holds others is no node
    notes = [f"Warning: {path} holds {1 + len(others)} graphs, and only the first was read."] if others else []
    return GraphFile(str(path), nodes, edges, top.get("edgedefault") == "directed", notes=notes)


def _gexf_values(path: Path, element: Element, keys: _Keys, own: tuple[str, ...]) -> dict[str, str]:
    listed = element.iterfind("attvalues/attvalue")
    given = {keys.named(each.get("for") or each.get("id", ""), each.get("value", "")) for each in listed}
    if len(dict(given)) < len(given):
        raise InputError(f"{path}, line {_line(element)}: an attribute changes over time. Export one time's values.")
    values = {name: element.attrib[name] for name in own if name in element.attrib}
    for part in (each for each in element if each.tag in ("color", "size", "position") and element.tag == "node"):
        values |= {f"viz.{part.tag}.{name}": value for name, value in part.attrib.items() if name != _LINE}
    return keys.defaults | values | dict(sorted(given))


def read_gexf(path: Path) -> GraphFile:
    graph = _parsed(path).findall("graph")[0]
    of_nodes, of_edges = (
        _Keys(graph.findall(f"attributes[@class='{kind}']/attribute"), "title", "type") for kind in ("node", "edge")
    )
    usual, own = graph.get("defaultedgetype"), ("weight", "label", "start", "end", "timestamp")
    nodes = [
        Node(_line(each), each.get("id", ""), _gexf_values(path, each, of_nodes, ("label",)))
        for each in graph.iter("node")
    ]
    edges = [
        Edge(_line(each), _ends(each), each.get("type", usual) == "directed", _gexf_values(path, each, of_edges, own))
        for each in graph.iter("edge")
    ]
    return GraphFile(str(path), nodes, edges, usual == "directed")
