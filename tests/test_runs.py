import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import spikegraph as sg
from graphs import communities, trained
from spikegraph.calibration.base import from_json
from spikegraph_hardware import BundleError, read_bundle, reference

FIXTURES = Path(__file__).parent / "fixtures"


@given(
    st.integers(0, 99),
    st.sampled_from(["gcn", "sage", "gat"]),
    st.sampled_from(["words", "dense", "sparse"]),
    st.booleans(),
)
def test_save_move_and_load_changes_no_prediction(tmp_path, seed, backbone, features, weighted):
    data = communities(60, seed)
    data.x = {"words": data.x * (torch.arange(24) % 2), "dense": data.x - 0.5, "sparse": data.x.to_sparse()}[features]
    data.edge_weight = torch.linspace(0.1, 2, data.num_edges) if weighted else None
    run = trained(data, seed=seed, backbone=backbone, epochs=2)
    run.save(tmp_path / "run")
    shutil.rmtree(tmp_path / "moved", ignore_errors=True)
    (tmp_path / "run").rename(tmp_path / "moved")
    ours, theirs = (sg.predict(each, scores=False) for each in (run, sg.load_run(tmp_path / "moved")))
    assert ours.equals(theirs)


def damage(path, how, place):
    content = bytearray(path.read_bytes())
    place = int(place * (len(content) - 2))
    content[place] ^= 0x15
    path.unlink() if how == "delete" else path.write_bytes(content[:place] if how == "cut" else content)


@given(st.integers(0, 5), st.sampled_from(["cut", "edit", "delete"]), st.floats(0, 1))
def test_a_damaged_run_is_refused_by_name(saved, tmp_path, number, how, place):
    copy = shutil.copytree(saved, tmp_path / "copy", dirs_exist_ok=True)
    path = sorted(copy.iterdir())[number]
    damage(path, how, place)
    with pytest.raises(sg.InputError, match=path.name):
        sg.load_run(copy)


@given(st.sampled_from(["cut", "edit", "delete"]), st.floats(0, 1))
def test_a_damaged_bundle_is_refused_by_name_or_reads_the_same(tmp_path, how, place):
    path = Path(shutil.copy(FIXTURES / "bundle-v1.npz", tmp_path / "bundle.npz"))
    damage(path, how, place)
    try:
        found = reference.output_counts(read_bundle(path).wired_nodes().network)
    except BundleError as error:
        assert "bundle.npz" in str(error)
    else:  # the byte was one of the archive's own, such as a date
        assert (found == reference.output_counts(read_bundle(FIXTURES / "bundle-v1.npz").wired_nodes().network)).all()


def test_a_newer_format_asks_for_an_upgrade(run, saved, tmp_path, monkeypatch):
    (saved / "run.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(sg.InputError, match=r"run format 4.*Upgrade"):
        sg.load_run(saved)
    with monkeypatch.context() as patch:
        patch.setattr("spikegraph_hardware.storage.FORMAT_VERSION", 4)
        sg.export_bundle(run, tmp_path / "bundle.npz")
    with pytest.raises(BundleError, match=r"bundle format 4.*Upgrade"):
        read_bundle(tmp_path / "bundle.npz")


def test_format_1_opens_whole():
    expected, run = json.loads((FIXTURES / "expected-v1.json").read_bytes()), sg.load_run(FIXTURES / "run-v1")
    table = sg.predict(run, nodes=FIXTURES / "nodes.csv", edges=FIXTURES / "edges.csv", coverage=0.8, scores=False)
    assert table["confidence"].tolist() == pytest.approx(expected["confidence"], abs=0.01)
    assert (
        sg.predict(run, scores=False)["prediction"].tolist() == table["prediction"].tolist() == expected["prediction"]
    )
    assert (
        reference.output_counts(read_bundle(FIXTURES / "bundle-v1.npz").wired_nodes().network).sum(1).tolist()
        == expected["counts"]
    )
    for saved in expected["calibrators"]:
        found = from_json(saved).predict_proba(torch.tensor(expected["logits"]), run.data.edge_index)
        assert found[:5].flatten().tolist() == pytest.approx(saved["probabilities"], abs=1e-5)


def test_only_a_run_is_replaced_and_only_with_force(run, saved, tmp_path):
    with pytest.raises(sg.InputError, match="`force="):
        run.save(saved)
    (saved / "notes.txt").write_text("mine")
    sg.calibrate(run, "vector").save(saved, force=True)
    assert (saved / "notes.txt").read_text() == "mine"
    assert len(list(saved.glob("calibrator-*"))) == 1
    with pytest.raises(sg.InputError, match="not a run"):
        run.save(tmp_path, force=True)


@pytest.mark.parametrize(
    "failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=["full disk", "Ctrl-C"]
)
@pytest.mark.parametrize("writes", range(6))
def test_a_failure_at_any_write_leaves_the_earlier_run_and_bundle(failure, writes, run, saved, tmp_path, monkeypatch):
    def fsync(descriptor):
        if next(allowed, None) is None:
            raise failure

    allowed, bundle = iter(range(writes)), tmp_path / "bundle.npz"
    bundle.write_bytes(b"earlier")
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(type(failure)):
        sg.calibrate(run, "vector").save(saved, force=True)
    with pytest.raises(type(failure)):
        sg.export_bundle(run, bundle, force=True)
    assert sg.load_run(saved).calibrator.name == "auto"
    assert bundle.read_bytes() == b"earlier"
    assert not list(tmp_path.rglob("*.partial"))


SAVER = """
import itertools, os, sys
import spikegraph as sg
runs = [sg.load_run(path) for path in sys.argv[2:]]
for _ in sys.stdin:
    if (child := os.fork()) == 0:
        for number, run in enumerate(itertools.cycle(runs)):
            run.save(sys.argv[1], force=True)
            if number == 0:
                print(os.getpid(), flush=True)
    os.waitpid(child, 0)
    print("gone", flush=True)
"""


def test_fifty_kills_while_saving_each_leave_a_whole_run(run, saved, tmp_path):
    other = trained(communities(60), seed=1, epochs=2)
    other.save(tmp_path / "other")
    command = [sys.executable, "-c", SAVER, tmp_path / "target", saved, tmp_path / "other"]
    moments = random.Random(0)
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    ) as saver:
        for _ in range(50):
            print(file=saver.stdin, flush=True)
            child = int(saver.stdout.readline())
            time.sleep(moments.uniform(0, 0.1))
            os.kill(child, signal.SIGKILL)
            assert saver.stdout.readline() == "gone\n"
            found = sg.load_run(tmp_path / "target")
            assert sg.evaluate(found).scores == (run, other)[found.seed].scores
