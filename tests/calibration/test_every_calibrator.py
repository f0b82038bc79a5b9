"""One suite, run over every calibrator."""

import json

import pytest
import torch

import spikegraph as sg
from graphs import NO_EDGES
from spikegraph.calibration.base import from_json, to_json


@pytest.fixture(params=sg.calibration.names())
def calibrator(request):
    return sg.calibration.create(request.param)


def problem(nodes=1200, seed=0):
    """Logits that are calibrated as they are, random edges, and labels."""
    generator = torch.Generator().manual_seed(seed)
    logits = 1.5 * torch.randn(nodes, 4, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator).flatten()
    return logits, torch.randint(nodes, (2, 3 * nodes), generator=generator), labels


def assert_probabilities(values):
    assert (values >= 0).all()
    torch.testing.assert_close(values.sum(1), torch.ones(len(values)))


def test_it_undoes_a_known_temperature_on_a_new_graph(calibrator):
    logits, edges, labels = problem()
    calibrator.fit(3 * logits, edges, torch.arange(1200), labels, train_index=torch.arange(20))
    assert calibrator.temperature == pytest.approx(3, rel=0.1)
    logits, edges, _ = problem(500, seed=1)
    probabilities = calibrator.predict_proba(3 * logits, edges)
    assert (probabilities - logits.softmax(1)).abs().mean() < 0.04
    assert calibrator.can_change_class or probabilities.argmax(1).equal(logits.argmax(1))


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_its_own_fit_has_no_higher_nll_than_the_temperature_that_it_starts_from(calibrator, scale):
    logits, edges, labels = problem(200)
    logits = scale * logits
    calibrator.fit(logits, edges, torch.arange(200), labels)
    assert "fell_back_to_temperature" not in calibrator.settings  # which would hide a broken method
    tempered = sg.metrics.nll((logits / calibrator.temperature).softmax(1), labels)
    assert sg.metrics.nll(calibrator.predict_proba(logits, edges), labels) <= tempered + 1e-3


def test_a_method_that_ends_worse_than_no_calibration_falls_back_and_says_so(monkeypatch):
    logits, edges, labels = problem(200)
    calibrator = sg.calibration.create("vector")
    monkeypatch.setattr(calibrator, "_fit", lambda *_: {"weight": -torch.ones(4), "bias": torch.zeros(4)})
    assert calibrator.fit(logits, edges, torch.arange(200), labels).settings["fell_back_to_temperature"]
    torch.testing.assert_close(calibrator.predict_proba(logits, edges), (logits / calibrator.temperature).softmax(1))


def test_use_before_fit_raises(calibrator):
    with pytest.raises(RuntimeError, match="not fitted"):
        calibrator.predict_proba(*problem(9)[:2])


def test_a_missing_class_equal_logits_and_an_isolated_node_give_probabilities(calibrator):
    logits, edges, labels = problem(200)
    logits[:5] = 0
    index, edges = (labels != 2).nonzero().flatten(), edges[:, (edges != 199).all(0)]
    assert_probabilities(calibrator.fit(3 * logits, edges, index, labels[index]).predict_proba(3 * logits, edges))
    assert_probabilities(calibrator.predict_proba(logits[7:8], NO_EDGES))
    assert_probabilities(calibrator.predict_proba(1e4 * logits, edges))


@pytest.mark.parametrize(
    "logits",
    [torch.tensor([[1.0, 0.0]]), torch.zeros(60, 2), torch.tensor([[9.0, 0.0]]).repeat(60, 1)],
    ids=["one node", "all equal", "flawless"],
)
def test_degenerate_calibration_sets_give_probabilities(calibrator, logits):
    nodes = torch.arange(len(logits))
    assert_probabilities(calibrator.fit(logits, NO_EDGES, nodes, 0 * nodes).predict_proba(logits, NO_EDGES))


def test_it_is_repeatable_in_any_grad_mode_and_survives_json(calibrator):
    logits, edges, labels = problem(200)
    mask, before = torch.arange(200) < 150, torch.random.get_rng_state()
    expected = calibrator.fit(2 * logits, edges, mask, labels[mask], ~mask).predict_proba(2 * logits, edges)
    with torch.inference_mode():
        again = sg.calibration.create(calibrator.name).fit(
            2 * logits, edges.clone(), mask.nonzero().flatten(), labels[mask], ~mask
        )
    assert (
        from_json(json.loads(json.dumps(to_json(again), allow_nan=False)))
        .predict_proba(2 * logits, edges)
        .equal(expected)
    )
    assert torch.random.get_rng_state().equal(before)


def test_it_is_kept_in_a_run(calibrator, run, tmp_path):
    calibrated = sg.calibrate(run, calibrator.name)
    calibrated.save(tmp_path / "run")
    assert sg.evaluate(sg.load_run(tmp_path / "run")).scores == calibrated.scores


def test_bad_input_is_named(calibrator):
    logits, edges, labels = problem(60)
    with pytest.raises(sg.InputError, match=r"y\[index\]"):
        calibrator.fit(logits, edges, torch.arange(5), labels)
    with pytest.raises(sg.InputError, match="node 3 are not finite"):
        calibrator.fit(logits.index_fill(0, torch.tensor(3), torch.nan), edges, torch.arange(60), labels)
    with pytest.raises(sg.InputError, match="fitted on 4 classes"):
        calibrator.fit(logits, edges, torch.arange(60), labels).predict_proba(logits[:, :3], edges)
