import random

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Data

import spikegraph as sg
from graphs import communities, trained


def club(order=range(34), name="m{}".format, sizes=True):
    original, graph = nx.karate_club_graph(), nx.Graph()
    graph.add_nodes_from(
        (name(node), {"club": original.nodes[node]["club"]} | ({"size": node / 2} if sizes else {})) for node in order
    )
    graph.add_weighted_edges_from(
        (name(one), name(other), weight) for one, other, weight in original.edges(data="weight")
    )
    return graph


def through(form, graph, folder):
    if form == "networkx":
        return sg.load(graph, label="club")
    if form == "npz":
        adjacency, nodes = nx.to_scipy_sparse_array(graph), graph.nodes.values()
        parts = {f"adj_{part}": getattr(adjacency, part) for part in ("data", "indices", "indptr", "shape")}
        np.savez(
            folder / "g.npz",
            **parts,
            attr_matrix=[[each["size"]] for each in nodes],
            labels=[each["club"] for each in nodes],
            node_names=list(graph),
        )
        return sg.load(folder / "g.npz")
    getattr(nx, f"write_{form}")(graph, folder / f"g.{form}")
    return sg.load(folder / f"g.{form}", label="club")


@pytest.mark.parametrize("form", ["networkx", "graphml", "gml", "npz"])
@given(seed=st.integers(0, 999))
def test_every_form_gives_the_graph_whatever_its_names_and_order(form, seed, tmp_path):
    def name(node):
        return f"é <{node * 7919 % (1009 + 34 * seed)}> & {node}"

    data = through(form, club(random.Random(seed).sample(range(34), 34), name), tmp_path)
    rows = [data.node_ids.index(name(node)) for node in range(34)]
    assert data.x[rows].flatten().tolist() == [node / 2 for node in range(34)]
    assert [data.class_names[data.y[rows[node]]] for node in (0, 33)] == ["Mr. Hi", "Officer"]
    found = torch.sparse_coo_tensor(data.edge_index, data.edge_weight, check_invariants=True).to_dense()[rows][:, rows]
    assert found.tolist() == nx.to_numpy_array(nx.karate_club_graph()).tolist()


def test_a_directed_file_stays_directed_and_vectors_become_columns():
    graph = nx.DiGraph([(0, 1), (1, 2), (2, 3)])
    nx.set_node_attributes(graph, {node: {"y": node % 2, "x": np.array([node, 1.0])} for node in graph})
    data = sg.load(graph)
    assert (data.num_edges, data.feature_names) == (3, ["x[0]", "x[1]"])
    assert sg.load(graph, directed=False).num_edges == 6


def test_platonovs_layout_picks_a_split_by_seed(tmp_path):
    masks = {
        f"{name}_masks": np.stack([np.arange(6) % 3 == (part + split) % 3 for split in range(2)])
        for part, name in enumerate(("train", "val", "test"))
    }
    np.savez(
        tmp_path / "g.npz",
        node_features=np.eye(6),
        node_labels=[0, 0, 0, 1, 1, 1],
        edges=[[0, 1], [1, 2], [4, 5]],
        **masks,
    )
    data = sg.load(tmp_path / "g.npz", seed=1)
    assert (data.num_edges, data.train_mask.nonzero().flatten().tolist()) == (6, [1, 4])


def test_a_pickle_in_an_npz_is_never_opened(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    trap, matrix = np.array([Trap()]), scipy.sparse.csr_matrix(np.eye(4))
    arrays = {
        f"{name}_{part}": getattr(matrix, part)
        for name in ("adj", "attr")
        for part in ("data", "indices", "indptr", "shape")
    }
    np.savez(tmp_path / "names.npz", **arrays, labels=[0, 0, 1, 1], class_names=trap)
    assert sg.load(tmp_path / "names.npz").x.equal(torch.eye(4))
    np.savez(tmp_path / "labels.npz", **arrays, labels=trap)
    with pytest.raises(sg.InputError, match="pickled"):
        sg.load(tmp_path / "labels.npz")
    assert not (tmp_path / "sprung").exists()


GRAPHML = """<graphml xmlns="http://graphml.graphdrawing.org/xmlns">
<graph edgedefault="undirected">
<node id="a"/>
{}</graph></graphml>"""


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("g.graphml", GRAPHML.format('<node id="a"/>'), "line 4: duplicate id 'a'"),
        ("g.graphml", GRAPHML.format('<edge source="a" target="b"/>'), "line 4: an edge names the unknown node 'b'"),
        ("g.graphml", GRAPHML.format("<data>" * 70), "nested more than 64"),
        ("g.graphml", '<!DOCTYPE g [<!ENTITY a "b">]>' + GRAPHML.format(""), "entities"),
        ("g.graphml", GRAPHML[:90], "could not be read"),
        ("g.gml", "graph [ node [ id 1 ] edge [ source 1 target 2 ] ]", "unknown node '2'"),
        ("g.gml", "graph [ " + "a [ " * 70, "nested more than 64"),
        ("g.npz", "PK", "damaged"),
        ("g.csv", "a,b", "`nodes="),
    ],
)
def test_a_faulty_file_is_refused_by_name(name, content, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(sg.InputError, match=f"{name}.*{message}"):
        sg.load(tmp_path / name)


def test_a_pyg_graph_gets_a_split_and_keeps_the_rest():
    original = communities()
    data = sg.load(Data(original.x, original.edge_index, y=original.y))
    assert (data.x.equal(original.x), data.edge_index.equal(original.edge_index), int(data.train_mask.sum())) == (
        True,
        True,
        144,
    )


@pytest.mark.parametrize("by", ["place", "role"])
def test_structural_features_tell_place_and_role(by):
    graph = (
        nx.planted_partition_graph(3, 50, 0.15, 0.005, seed=0)
        if by == "place"
        else nx.barabasi_albert_graph(150, 2, seed=0)
    )
    labels = {node: node // 50 if by == "place" else min(graph.degree[node], 4) for node in graph}
    bare = nx.Graph(graph.edges)
    nx.set_node_attributes(bare, labels, "label")
    assert (
        trained(sg.load(bare), epochs=80, backbone="gcn" if by == "place" else "sage").scores["test"]["accuracy"] > 0.85
    )


def test_structural_features_do_not_depend_on_the_order_of_the_nodes():
    def by_name(data):
        return {
            (node, name): round(value, 3)
            for node, row in zip(data.node_ids, data.x.tolist(), strict=True)
            for name, value in zip(data.feature_names, row, strict=True)
        }

    one, other = (sg.load(club(order, sizes=False), label="club") for order in (range(34), range(33, -1, -1)))
    assert by_name(one) == pytest.approx(by_name(other), abs=0.002)


def edges_of(data):
    weights = [1] * data.num_edges if data.edge_weight is None else data.edge_weight.tolist()
    return {
        (data.node_ids[one], data.node_ids[other]): w
        for (one, other), w in zip(data.edge_index.t(), weights, strict=True)
    }


@pytest.mark.parametrize(
    "modes, body, expected",
    [
        (" 2", "*Matrix\n1 0\n0 0.5\n", {("O'Neil", "c"): 1, ("c", "O'Neil"): 1, ("b b", "d"): 0.5, ("d", "b b"): 0.5}),
        ("", "*Matrix\n0 1.5 0 0\n0 0 0 0\n0 0 0 0\n0 0 2.000 0\n", {("O'Neil", "b b"): 1.5, ("d", "c"): 2}),
        ("", '*Arcs :1 "likes"\n*Arcs\n1: 1 2 3\n1: 3 4\n', {("O'Neil", "b b"): 3, ("c", "d"): 1}),
    ],
)
def test_pajeks_two_modes_decimals_relations_and_apostrophes(modes, body, expected, tmp_path):
    classes = "*Partition kind\n*Vertices 4\n1\n2\n1\n2\n"
    (tmp_path / "g.net").write_text(f'*Vertices 4{modes}\n1 O\'Neil\n2 "b b"\n3 c\n4 d\n{body}{classes}')
    assert edges_of(sg.load(tmp_path / "g.net", label="kind", quiet=True)) == expected


def test_a_pajek_matrix_of_the_wrong_size_is_refused(tmp_path):
    (tmp_path / "g.net").write_text("*Vertices 6\n*Matrix\n1 0 0 1\n0 1 1 0\n")
    with pytest.raises(sg.InputError, match="6 x 6 cells"):
        sg.load(tmp_path / "g.net")


def test_gml_nodes_with_no_id_and_gml_in_another_encoding(tmp_path):
    nodes = 'node [ id 0 kind "é" ] node [ id 1 kind "b" ] node [ kind "é" ] node [ kind "b" ]'
    (path := tmp_path / "g.gml").write_text(text := f"graph [ {nodes} edge [ source 0 target 1 ] ]", "utf-8")
    assert sg.load(path, label="kind", quiet=True).y.tolist() == [1, 0, 1, 0]
    path.write_text(text, "latin-1")
    with pytest.raises(sg.InputError, match=r"Save it as UTF-8\.$"):
        sg.load(path, label="kind")


def test_an_edge_with_no_weight_has_1_however_the_others_spell_it(tmp_path):
    graph = nx.DiGraph([("a", "b", {"Weight": 2.0}), ("c", "d", {})])
    nx.set_node_attributes(graph, dict(zip("abcd", "xyxy", strict=True)), "kind")
    nx.write_graphml(graph, tmp_path / "g.graphml")
    assert edges_of(sg.load(tmp_path / "g.graphml", label="kind", quiet=True)) == {("a", "b"): 2, ("c", "d"): 1}


def test_a_pyg_graph_is_directed_only_if_it_is_not_symmetric(data):
    assert any(f"{data.num_edges // 2}, undirected" in note for note in sg.load(data, quiet=True).notes)
    data.edge_index = data.edge_index[:, 1:]
    assert any(f"{data.num_edges}, directed" in note for note in sg.load(data, quiet=True).notes)
