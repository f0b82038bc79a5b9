"""Every format gives the graph that two clean tables give, and holds to the same limits."""

import bz2
import gzip
import json
import lzma
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st

import spikegraph as sg
from spikegraph.support import memory


def nodes_of(graph):
    return pd.DataFrame([{"id": node} | record for node, record in graph.nodes.items()])


def with_table(save, name):
    """For a format that holds only the edges."""

    def write(graph, folder):
        nodes_of(graph).to_csv(folder / "nodes.csv", index=False)
        save(graph, folder / name)
        return {"nodes": folder / "nodes.csv", "edges": folder / name}

    return write


def alone(save, name):
    return lambda graph, folder: [save(graph, folder / name), {"graph": folder / name}][1]


def workbook(graph, path):
    with pd.ExcelWriter(path) as book:
        nx.to_pandas_edgelist(graph).to_excel(book, sheet_name="Edges", index=False)
        nodes_of(graph).to_excel(book, sheet_name="Nodes", index=False)


def pajek(graph, path):
    texts = graph.copy()  # NetworkX writes no other attributes
    nx.set_node_attributes(texts, {node: repr(score) for node, score in graph.nodes(data="score")}, "score")
    nx.write_pajek(texts, path)


def as_json(convert):
    return lambda graph, path: path.write_text(json.dumps(convert(graph)))


def cytoscape(graph):
    whole = nx.cytoscape_data(graph)
    for node in whole["elements"]["nodes"]:
        del node["data"]["value"], node["data"]["name"]
    return whole


WRITERS = {
    "csv": with_table(lambda graph, path: nx.to_pandas_edgelist(graph).to_csv(path, index=False), "e.csv"),
    "parquet": with_table(lambda graph, path: nx.to_pandas_edgelist(graph).to_parquet(path), "e.parquet"),
    "named matrix": with_table(lambda graph, path: nx.to_pandas_adjacency(graph).to_csv(path), "e.csv"),
    "bare matrix": with_table(lambda graph, path: np.savetxt(path, nx.to_numpy_array(graph)), "e.txt"),
    "npy": with_table(lambda graph, path: np.save(path, nx.to_numpy_array(graph)), "e.npy"),
    "npz": with_table(lambda graph, path: scipy.sparse.save_npz(path, nx.to_scipy_sparse_array(graph)), "e.npz"),
    "mtx": with_table(lambda graph, path: scipy.io.mmwrite(path, nx.to_scipy_sparse_array(graph)), "e.mtx"),
    "xlsx": alone(workbook, "g.xlsx"),
    "graphml": alone(nx.write_graphml, "g.graphml"),
    "gexf": alone(nx.write_gexf, "g.gexf"),
    "gml": alone(nx.write_gml, "g.gml"),
    "pajek": alone(pajek, "g.net"),
    "node-link": alone(as_json(nx.node_link_data), "g.json"),
    "cytoscape": alone(as_json(cytoscape), "g.cyjs"),
}
NO_DIRECTION = ("csv", "parquet", "xlsx")


def packed(path, suffix):
    target = path.with_name(path.name + suffix)
    if suffix == ".zip":
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(path, path.name)
    elif suffix:
        target.write_bytes({".gz": gzip, ".bz2": bz2, ".xz": lzma}[suffix].compress(path.read_bytes()))
    return target


def random_graph(seed, directed):
    random = np.random.default_rng(seed)
    count, graph = int(random.integers(6, 12)), nx.DiGraph() if directed else nx.Graph()
    names = [f"{random.choice(['Zoë ', 'a&b', '<n>', '00', '東京', 'x,'])}{node}" for node in random.permutation(count)]
    for row, name in enumerate(names):
        graph.add_node(name, kind=["cat", "dog"][row % 2], score=float(f"{random.integers(1, 10)}e-05"))
    for one, other in [(0, 1), *random.integers(2, count, (2 * count, 2))]:
        graph.add_edge(names[one], names[other], weight=float(random.integers(5, 12) / 4))
    return graph


@pytest.mark.parametrize("form", WRITERS)
@settings(max_examples=10)
@given(seed=st.integers(0, 9999), directed=st.booleans(), suffix=st.sampled_from(["", ".gz", ".zip", ".bz2", ".xz"]))
def test_a_random_graph_comes_back_from_every_format(form, seed, directed, suffix, tmp_path):
    graph = random_graph(seed, directed)
    paths = {role: packed(path, suffix) for role, path in WRITERS[form](graph, tmp_path).items()}
    data = sg.load(**paths, label="kind", directed=directed if form in NO_DIRECTION else None)
    assert (data.node_ids, data.feature_names) == (list(graph), ["score"])
    assert [data.class_names[label] for label in data.y] == [kind for _, kind in graph.nodes(data="kind")]
    assert data.x.flatten().tolist() == pytest.approx([score for _, score in graph.nodes(data="score")])
    found = scipy.sparse.coo_matrix((data.edge_weight, tuple(data.edge_index)), (len(graph),) * 2)
    assert found.toarray().tolist() == nx.to_numpy_array(graph).tolist()


@pytest.mark.parametrize(
    "form", [form for form in WRITERS if form not in ("csv", "pajek", "bare matrix", "named matrix")]
)
def test_a_file_cut_short_is_refused_by_name(form, tmp_path):
    paths = WRITERS[form](random_graph(0, True), tmp_path)
    path = paths.get("edges") or paths["graph"]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(sg.InputError, match=path.name):
        sg.load(**paths, label="kind")


@pytest.mark.parametrize("suffix", [".gz", ".zip", ".bz2", ".xz"])
def test_a_compressed_file_cut_short_is_refused(suffix, tmp_path):
    paths = WRITERS["csv"](random_graph(0, False), tmp_path)
    (path := packed(paths["edges"], suffix)).write_bytes(path.read_bytes()[:-12])
    with pytest.raises(sg.InputError, match="cut short"):
        sg.load(nodes=paths["nodes"], edges=path, label="kind")


@pytest.mark.parametrize("name", ["g.graphml", "g.gexf", "g.gml", "g.net", "g.json", "e.csv", "e.mtx"])
@pytest.mark.parametrize("suffix", [".gz", ".zip"])
def test_the_limit_on_size_is_of_what_a_file_unpacks_to(name, suffix, tmp_path, monkeypatch):
    nodes_of(random_graph(0, False)).to_csv(tmp_path / "nodes.csv", index=False)
    (tmp_path / name).write_bytes(b" " * 10**6)
    monkeypatch.setattr(memory, "total_bytes", lambda: 10**6)
    with pytest.raises(sg.InputError, match=f"Reading .*{name}"):
        sg.load(nodes=tmp_path / "nodes.csv", edges=packed(tmp_path / name, suffix), label="kind")


@pytest.mark.parametrize(
    ("name", "content"),
    [("g.gexf", "<a>" * 70), ("g.graphml", "<a>" * 70), ("g.gml", "a [ " * 70), ("g.json", '{"a": [' * 40)],
)
def test_the_limit_on_nesting_holds_after_unpacking(name, content, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(sg.InputError, match="nested more than 64"):
        sg.load(packed(tmp_path / name, ".gz"))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("g.net", "*Vertices 9999999999999\n*Edges\n"),
        ("e.mtx", "%%MatrixMarket matrix coordinate real general\n9 9 9999999999999\n"),
    ],
)
def test_a_declared_size_is_checked_before_it_is_believed(name, content, tmp_path):
    nodes_of(random_graph(0, False)).to_csv(tmp_path / "nodes.csv", index=False)
    (tmp_path / name).write_text(content)
    with pytest.raises(sg.InputError, match=f"Reading .*{name}"):
        sg.load(nodes=tmp_path / "nodes.csv", edges=tmp_path / name, label="kind")
