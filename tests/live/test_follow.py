import io
import json
import subprocess
import sys
import time

import pandas as pd
import pytest

import spikegraph as sg
from graphs import people, trained
from spikegraph.live.graph import LiveGraph

TABLE = """change,source,target,id,age,site,name
,,,=new,31,north,Newcomer
add,=new,p0,,,,
,p1,p50,,,,
,,,p3,77,,
remove,p1,p50,,,,
remove,,,p4,,,
"""
UPDATES = [
    {"nodes": {"=new": {"age": 31, "site": "north"}}},
    {"add_edges": [["=new", "p0"]]},
    {"add_edges": [["p1", "p50"]]},
    {"nodes": {"p3": {"age": 77}}},
    {"remove_edges": [["p1", "p50"]]},
    {"remove_nodes": ["p4"]},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("follow")
    files = people(folder)
    trained(sg.load(**files, quiet=True), calibrator="temperature", cross_fit=False).save(folder / "run")
    trained(sg.load(**files, time="day", quiet=True), calibrator="temperature").save(folder / "timed")
    return folder


@pytest.fixture
def follow(cli, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(changes, *flags):
        if isinstance(changes, str):
            (tmp_path / "changes.csv").write_text(changes)
            return cli("follow", folder / "run", "changes.csv", *flags)
        lines = "".join(f"{each if isinstance(each, str) else json.dumps(each)}\n" for each in changes)
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(lines.encode())))
        return cli("follow", folder / "run", "-", *flags)

    return call


def after(folder, updates):
    live = sg.Live(folder / "run")
    return live, pd.concat([live.update(**each) for each in updates], ignore_index=True)


def assert_state(folder, updates):
    live, found = after(folder, updates)[0], sg.Live.load("state")
    pd.testing.assert_frame_equal(found.predict(), live.predict(), atol=1e-8)
    assert found.operations == live.operations


def test_a_table_and_json_lines_give_what_update_gives_in_their_own_forms(follow, folder):
    expected = after(folder, UPDATES)[1]
    table = follow(TABLE)
    rows = pd.read_csv(io.StringIO(table.out))
    assert "not used: 'name'" in table.err and set(rows["line"]) <= set(range(2, 8))
    pd.testing.assert_frame_equal(rows.drop(columns="line"), expected.replace({"=new": "'=new"}))
    flat = [{"id": "=new", "age": 31, "site": "north"}, {"op": "add_edge", "source": "=new", "target": "p0"}]
    for lines in (UPDATES, flat + UPDATES[2:]):
        rows = pd.DataFrame(map(json.loads, follow(lines).out.splitlines()))
        pd.testing.assert_frame_equal(rows.drop(columns="line"), expected)


def test_a_list_of_edges_needs_no_header_and_classes_only_is_a_subset(follow, folder):
    text = "".join(f"p0 p{number}\n" for number in range(1, 120, 3))
    every, flips = (pd.read_csv(io.StringIO(follow(text, *flags).out)) for flags in ((), ("--classes-only",)))
    known, expected = dict(sg.Live(folder / "run").predict()[["node", "prediction"]].to_numpy()), []
    for row in every.itertuples():
        expected += [(row.line, row.node)] * (known[row.node] != row.prediction)
        known[row.node] = row.prediction
    assert expected and expected == list(zip(flips["line"], flips["node"], strict=True))


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        ({"add_edges": [["p5", "p6"], ["p1", "nobody"]]}, "no node 'nobody'"),
        ({"remove_edges": [["p1", "p1"]]}, "no edge"),
        ('{"nodes": {"p1": {"age": NaN}}}', "'age' is nan"),
        ('{"add_edges": [["p1",', "not JSON"),
        ({"add_edges": [], "colour": 1}, "Unknown key 'colour'"),
        ({"op": "merge", "id": "p1"}, "'merge'"),
        ({"source": "p1"}, "both ends"),
    ],
)
def test_a_bad_change_is_named_with_its_line_and_the_mended_input_goes_on(follow, folder, bad, words):
    follow([*UPDATES[:3], bad, *UPDATES[3:]], "--state", "state").refuses("Standard input, line 4", words)
    assert_state(folder, UPDATES[:3])
    result = follow(UPDATES, "--state", "state", "--out", "rows.csv", "--json").json
    assert (result["already_applied"], result["changes"]) == (3, 3)
    assert_state(folder, UPDATES)


def test_no_change_is_applied_twice(follow, folder):
    flags = "--state", "state", "--out", "rows.jsonl", "--json"
    counts = [
        follow(part, *flags).json["changes"] for part in (UPDATES[:2], UPDATES[2:4], UPDATES[:2], UPDATES, UPDATES)
    ]
    assert counts == [2, 2, 0, 2, 0]
    assert_state(folder, UPDATES)
    assert len(pd.read_json("rows.jsonl", lines=True)) == len(after(folder, UPDATES)[1])
    follow([UPDATES[0], UPDATES[2]], *flags).refuses("not the same", "--all-new")
    assert follow([UPDATES[0], UPDATES[2]], *flags, "--all-new").json["changes"] == 2


def test_bad_changes_can_be_skipped(follow, folder):
    outcome = follow(TABLE.replace("add,=new", "add,nobody"), "--skip-bad", "--state", "state")
    assert outcome.code == 0 and "Skipped: changes.csv, line 3: There is no node 'nobody'" in outcome.err
    assert_state(folder, UPDATES[:1] + UPDATES[2:])


def test_an_interrupt_within_a_change_saves_no_half_of_it(follow, folder, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    follow(UPDATES[:2], "--state", "state")
    with monkeypatch.context() as patch:
        patch.setattr(LiveGraph, "_propagate", interrupt)
        assert follow(UPDATES, "--state", "state").code == 130
    assert_state(folder, UPDATES[:2])


def test_a_users_file_and_another_models_state_are_left_alone(follow, cli, folder, tmp_path):
    (tmp_path / "mine").write_text("mine")
    follow(TABLE, "--out", "mine").refuses("something else")
    follow(TABLE, "--state", "mine").refuses("not the saved state")
    follow(TABLE, "--out", "changes.csv", "--force").refuses("different files")
    assert (tmp_path / "mine").read_text() == "mine"
    follow(TABLE, "--state", "state")
    cli("follow", folder / "timed", "--state", "state").refuses("another model")


def test_a_kill_loses_nothing_saved_and_the_output_has_each_row_once(follow, folder, tmp_path):
    flags = "--state", "state", "--out", "rows.csv"
    command = sys.executable, "-m", "spikegraph", "follow", folder / "run", "-", *flags
    with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as process:

        def send(updates, until):
            print(*map(json.dumps, updates), sep="\n", file=process.stdin, flush=True)
            while not until():
                assert process.poll() is None
                time.sleep(0.01)

        send(UPDATES[:2], lambda: (tmp_path / "state").exists())  # saved while it waits for more
        size = (tmp_path / "rows.csv").stat().st_size
        send(UPDATES[2:4], lambda: (tmp_path / "rows.csv").stat().st_size > size)
        process.kill()
    assert follow(UPDATES, *flags, "--json").json["already_applied"] >= 1
    assert_state(folder, UPDATES)
    expected = after(folder, UPDATES)[1].replace({"=new": "'=new"})
    pd.testing.assert_frame_equal(pd.read_csv("rows.csv").drop(columns="line"), expected, atol=1e-8)


def test_a_run_with_times_is_replayed_once(cli, folder, tmp_path):
    flags = "--out", tmp_path / "rows.csv", "--state", tmp_path / "state", "--window", 40, "--json"
    result = cli("follow", folder / "timed", *flags, "--pictures", tmp_path / "pictures").json
    edges = pd.read_csv(folder / "links.csv")
    assert sg.Live.load(tmp_path / "state").graph().num_edges == 2 * (edges["day"] > edges["day"].max() - 40).sum()
    assert result["test"]["accuracy"] > 0.5 and len(result["pictures"]) == 2
    assert pd.read_csv(tmp_path / "rows.csv")["time"].is_monotonic_increasing
    assert cli("follow", folder / "timed", *flags).json["changes"] == 0
