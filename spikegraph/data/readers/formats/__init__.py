"""The graph files, a module for each syntax. Values stay as they were written, and are then read as a table's cells."""

from collections.abc import Callable
from pathlib import Path

from spikegraph.data.readers import files
from spikegraph.data.readers.formats import gml, json_graphs, pajek, xml_graphs
from spikegraph.data.readers.networks import GraphFile

READERS: dict[str, Callable[[Path], GraphFile]] = {
    ".graphml": xml_graphs.read_graphml,
    ".gexf": xml_graphs.read_gexf,
    ".gml": gml.read,
    **dict.fromkeys((".net", ".pajek", ".paj"), pajek.read),
    **dict.fromkeys((".json", ".cyjs"), json_graphs.read),
}


def read_network(path: Path) -> GraphFile:
    with files.parsing(path):
        return READERS[files.kind_of(path)](path)
