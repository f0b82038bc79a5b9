"""What every kind of bundle has in common: its steps, and its file."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import spikegraph as sg
from graphs import bundle_of
from spikegraph_hardware import archive, read_bundle, storage

RUNS = ["run", "graphs_run", "timed_run"]


def test_a_stateful_step_depends_on_its_input_and_state_alone(timed_run):
    wired, state, states = bundle_of(timed_run).wired(slice(3)), None, []
    for spikes in wired.inputs():
        states.append(state)
        _, state = wired.step(spikes, state)
    expected = [records[-1].prediction for records in wired.trace()]
    backwards = list(zip(wired.inputs(), states, expected, strict=True))[::-1]
    assert all((wired.step(spikes, before)[0][-1].prediction == fired).all() for spikes, before, fired in backwards)
    assert any((wired.step(spikes)[0][-1].prediction != fired).any() for spikes, _, fired in backwards)


@pytest.mark.parametrize("name", RUNS)
def test_a_file_gives_the_logits_of_the_bundle_that_it_was_written_from(name, request, tmp_path):
    sg.export_bundle(run := request.getfixturevalue(name), tmp_path / "bundle.npz")
    stored, logits = read_bundle(tmp_path / "bundle.npz"), bundle_of(run).simulated.logits
    np.testing.assert_array_equal(stored.simulated.logits, logits)
    np.testing.assert_array_equal(stored.on(replace(stored.examples, wired=None)).simulated.logits, logits)
    assert logits.shape == (len(stored.examples.ids), run.model.timing.windows, len(stored.class_names))


@pytest.mark.parametrize("name", ["graphs_run", "timed_run"])
def test_a_bundle_keeps_a_set_of_one_graph(name, request, tmp_path):
    run = request.getfixturevalue(name)
    sg.export_bundle(run, tmp_path / "bundle.npz", one := [run.data[0]])
    own, given = (sg.predict(tmp_path / "bundle.npz", graph, scores=False) for graph in (None, one))
    assert own["confidence"].tolist() == given["confidence"].tolist()


@pytest.mark.parametrize(
    ("fixture", "name"),
    [("format-2", "bundle"), ("format-2-sets", "graphs"), ("format-2-sets", "recordings"), ("format-3", "nodes")],
)
def test_a_stored_bundle_is_written_again_with_no_class_named(fixture, name, tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures" / f"{fixture}.zip", tmp_path)
    before = read_bundle(tmp_path / f"{name}.npz")
    (tmp_path / "again.npz").write_bytes(content := storage.to_bytes(before))
    np.testing.assert_array_equal(read_bundle(tmp_path / "again.npz").simulated.logits, before.simulated.logits)
    manifest = json.dumps(archive.unpack(content)[0])
    records = before, before.program, before.program.layers[0], before.readout, before.examples
    assert not [each for each in records if type(each).__name__ in manifest]
