"""Comment lines, vectors in cells, DataFrames, and columns that copy the label."""

import numpy as np
import pandas as pd
import pytest

import spikegraph as sg

NODES = "id,label,age\n0,a,20\n1,b,23\n2,a,26\n3,b,29\n"


@pytest.fixture
def load(tmp_path):
    def call(nodes=NODES, edges="0 1\n1 2\n", **keywords):
        (tmp_path / "nodes.txt").write_text(nodes)
        (tmp_path / "edges.txt").write_text(edges)
        return sg.load(nodes=tmp_path / "nodes.txt", edges=tmp_path / "edges.txt", quiet=True, **keywords)

    return call


@pytest.mark.parametrize(
    "comment", ["# id,label,age,floor", "# Made on Monday\n#id,label,age,floor", "% id label age floor"]
)
def test_a_header_behind_a_comment_sign(load, comment):
    data = load(f"{comment}\n0,0,20,0\n1,1,23,1\n2,0,26,2\n3,1,29,0\n")
    assert (data.class_names, data.feature_names) == (["0", "1"], ["age", "floor"])


@pytest.mark.parametrize(
    "edges, expected, weights",
    [
        ("# weighted edge list\n0 1 5\n", [[0, 1], [1, 0]], [5, 5]),
        ("# u v year\n0 1 2020\n", [[0, 1], [1, 0]], None),
        ("# t i j\n3 0 1\n", [[0, 1], [1, 0]], None),
        ("# Directed graph: mail.txt\n# FromNodeId\tToNodeId\n0\t1\n", [[0, 1]], None),
        ("# Undirected graph: mail.txt\n0\t1\n", [[0, 1], [1, 0]], None),
        ("% asym positive\n% 1 4 4\n0 1 2\n", [[0, 1]], [2]),
    ],
)
def test_a_comment_that_says_what_an_edge_list_means(load, edges, expected, weights):
    data = load(edges=edges)
    assert data.edge_index.t().tolist() == expected
    assert (None if data.edge_weight is None else data.edge_weight.tolist()) == weights


def test_a_bipartite_edge_list_is_refused(load):
    with pytest.raises(sg.InputError, match="bipartite"):
        load(edges="% bip unweighted\n1 1\n")


def with_cells(name, cells, separator=","):
    return pd.DataFrame({"id": range(4), "label": [*"abab"], name: cells}).to_csv(index=False, sep=separator)


@pytest.mark.parametrize(
    "name, cells, expected",
    [
        ("feat", ["0,1", "1,10", "2,2", "0,20"], [[0, 1], [1, 10], [2, 2], [0, 20]]),
        ("v", ["0.5,1,2", "1,0,-1", "2,2,2", "0,3,1e0"], [[0.5, 1, 2], [1, 0, -1], [2, 2, 2], [0, 3, 1]]),
        ("v", ["[0, 1]", "[1. 0.]", "(2, 2)", "[3;1]"], [[0, 1], [1, 0], [2, 2], [3, 1]]),
        ("price", ["0,5", "1,25", "2,0", "3,5"], [[0.5], [1.25], [2], [3.5]]),
    ],
)
def test_a_vector_in_a_cell_is_features_and_a_decimal_comma_is_not(load, name, cells, expected):
    own = load(with_cells(name, cells))
    assert own.x.tolist() == load(with_cells(name, cells), like=own).x.tolist() == expected


@pytest.mark.parametrize(
    "cells", [["0,1", "1,10", "2,2", "0,20"], ["1,200,000", "2,500,000", "1,000,000", "3,000,000"]]
)
def test_what_could_be_a_vector_or_one_number_is_refused(load, cells):
    with pytest.raises(sg.InputError, match="'v'"):
        load(with_cells("v", cells))


@pytest.mark.parametrize("index", ["id", None])
def test_dataframes_give_what_their_files_do(index, load):
    nodes = pd.DataFrame({"id": range(4), "label": pd.Categorical([*"abab"]), "age": [20, None, 26, 29]})
    nodes["v"], edges = list(np.eye(4)[:, :2]), pd.DataFrame({"source": [0, 1], "target": [1, 2]}, index=[7, 9])
    expected = load(nodes.to_csv(index=False))
    found = sg.load(nodes=nodes.set_index(index) if index else nodes, edges=edges, quiet=True)
    assert found.feature_names == expected.feature_names == ["age", "age is missing", "v[0]", "v[1]"]
    assert all(found[name].equal(expected[name]) for name in ("x", "y", "edge_index", "train_mask"))
    assert not any("Unnamed" in note for note in found.notes)
    with pytest.raises(sg.InputError, match="DataFrame of edges, row 2: unknown node '8'"):
        sg.load(nodes=nodes, edges=edges.replace(2, 8))


def test_a_one_hot_copy_of_the_label_gives_it_away(load):
    random = np.random.default_rng(0)
    nodes = pd.DataFrame(
        {"id": range(90), "label": random.permutation([*"abc"] * 30), "coin": random.integers(2, size=90)}
    )
    notes = load(nodes.join(pd.get_dummies(nodes["label"], prefix="is", dtype=int)).to_csv(index=False)).notes
    assert [note.split("'")[1] for note in notes if "gives the label away" in note] == ["is_a", "is_b", "is_c"]
