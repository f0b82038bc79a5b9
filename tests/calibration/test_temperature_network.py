"""How the calibrators that are networks are trained and tuned."""

import json
from pathlib import Path

import pytest
import torch

import spikegraph as sg
from graphs import NO_EDGES
from spikegraph.calibration import temperature_network
from spikegraph.calibration.base import from_json
from spikegraph.calibration.cagcn import margin_by_node
from spikegraph.calibration.fitting import FOLDS, folds_of
from spikegraph.calibration.inputs import Labelled, checked_readout
from spikegraph.calibration.order_invariant import _rescaled
from spikegraph.calibration.temperature_network import copies_of

RELEASED = {"cagcn": {"decay": 0.005, "margin": 0, "epochs": 200}, "gats": {"decay": 0.005, "epochs": 200}}
each_network = pytest.mark.parametrize("name", RELEASED)


def problem(nodes=100):
    generator = torch.Generator().manual_seed(0)
    logits = 1.5 * torch.randn(nodes, 4, generator=generator)
    labels = torch.multinomial(logits.softmax(1), 1, generator=generator).flatten()
    return logits, torch.randint(nodes, (2, 3 * nodes), generator=generator), torch.arange(nodes), labels


def test_the_margin_loss_is_the_one_worked_out_by_hand():
    probabilities = torch.tensor([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6], [0.1, 0.5, 0.4]])
    # Right by a lead of 0.5; wrong by 0.3, with the label last; wrong by 0.1.
    found = margin_by_node(probabilities.log()[:, :, None], torch.tensor([0, 0, 2]))
    assert found.flatten().tolist() == pytest.approx([1 - 0.5, 0.3, 0.1], abs=1e-6)


def test_cagcn_lowers_the_nll_plus_the_weighted_margin_loss():
    # Three of four are right at confidence p, so the NLL's slope is 1/(4(1 - p)) - 3/(4p) and the margin's is -1.
    # With a weight of 0.5 they cancel where 2p² + 2p = 3.
    logits, labels = torch.tensor([[2.0, 0]] * 4), torch.tensor([0, 0, 0, 1])
    fitted = sg.calibration.create("cagcn", decay=0, margin=0.5, epochs=200)
    fitted.fit(logits, NO_EDGES, torch.arange(4), labels)
    assert fitted.predict_proba(logits, NO_EDGES)[0, 0] == pytest.approx((7**0.5 - 1) / 2, abs=1e-3)


@each_network
def test_the_choice_has_the_least_held_out_nll_of_networks_trained_one_by_one(name, monkeypatch):
    decays, stops = (0.5, 0.0), (10, 50)
    monkeypatch.setattr(temperature_network, "_DECAYS", decays)
    monkeypatch.setattr(temperature_network, "_EPOCHS", stops)
    logits, edges, nodes, labels = problem()
    logits[logits.argmax(1) == 0] *= 4  # which one temperature cannot undo
    given = {"margin": 0.5} if name == "cagcn" else {}
    fitted = sg.calibration.create(name, **given).fit(logits, edges, nodes, labels)
    monkeypatch.setattr("spikegraph.calibration.base.fit_temperature", lambda *_: fitted.temperature)

    def held_out(options):
        total = 0
        for held in folds_of(len(nodes)) == torch.arange(FOLDS)[:, None]:
            alone = sg.calibration.create(name, **options).fit(logits, edges, ~held, labels[~held])
            total += sg.metrics.nll(alone.predict_proba(logits, edges)[held], labels[held])
        return total

    best = min((given | {"decay": decay, "epochs": epochs} for decay in decays for epochs in stops), key=held_out)
    assert (best["decay"], best["epochs"]) != (decays[0], stops[0])
    assert fitted.settings == best | {"temperature": fitted.temperature}


@each_network
def test_the_network_that_is_applied_is_the_one_that_was_trained(name):
    logits, edges, nodes, labels = problem()  # some edges are repeated, and some are loops
    logits[logits.argmax(1) == 0] *= 4
    calibrator = sg.calibration.create(name, decay=0.0, epochs=50).fit(logits, edges, nodes, labels, nodes[:9])
    network = calibrator._network(checked_readout(logits, edges), Labelled(nodes, labels, nodes[:9]))
    multiples = network(copies_of({key: torch.tensor(each) for key, each in calibrator.fitted.state.items()}))
    assert multiples.std() > 0.05
    expected = (logits.double() / (calibrator.temperature * multiples)).softmax(1)
    torch.testing.assert_close(calibrator.predict_proba(logits.double(), edges), expected, atol=1e-6, rtol=0)


def test_the_order_invariant_network_that_is_applied_is_the_one_that_was_trained():
    logits, _, nodes, labels = problem()
    calibrator = sg.calibration.create("order-invariant").fit(logits := logits.double(), None, nodes, labels)
    state = {key: torch.tensor(each) for key, each in calibrator.fitted.state.items()}
    expected = _rescaled(logits / calibrator.temperature, state).softmax(1)
    torch.testing.assert_close(calibrator.predict_proba(logits), expected)


@each_network
@pytest.mark.parametrize("given", [{"decay": 0.123}, {"epochs": 7}], ids=str)
def test_a_given_option_is_kept(name, given):
    assert sg.calibration.create(name, **given).fit(*problem()).settings.items() >= given.items()


@pytest.mark.parametrize(("option", "value"), [("margin", -1), ("epochs", 0), ("epochs", 2.5)])
def test_a_bad_option_is_named(option, value):
    with pytest.raises(sg.InputError, match=option):
        sg.calibration.create("cagcn", **{option: value})


@each_network
def test_what_the_release_stored_predicts_the_same_and_its_settings_fit_the_same(name):
    stored = json.loads((Path(__file__).parents[1] / "fixtures" / "calibrators-v1.json").read_bytes())
    logits, edges, labels = (torch.tensor(stored[key]) for key in ("logits", "edges", "labels"))
    expected = torch.tensor(stored[name]["probabilities"])
    torch.testing.assert_close(from_json(stored[name]["calibrator"]).predict_proba(logits, edges), expected)
    again = sg.calibration.create(name, **RELEASED[name])
    again.fit(logits, edges, torch.arange(12), labels, torch.arange(12, 14))
    torch.testing.assert_close(again.predict_proba(logits, edges), expected, atol=1e-3, rtol=0)
