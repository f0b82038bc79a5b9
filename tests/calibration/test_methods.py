"""What each method can do that one temperature cannot."""

import math

import pytest
import torch

import spikegraph as sg
from graphs import NO_EDGES
from spikegraph.calibration import gats
from spikegraph.calibration.inputs import checked_readout

NODES = 4000
FIT, TEST = torch.arange(NODES).chunk(2)


def truth(seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = 1.5 * torch.randn(NODES, 4, generator=generator)
    return logits, torch.multinomial(logits.softmax(1), 1, generator=generator).flatten()


def gain(name, logits, labels, edges=NO_EDGES, signals=None, **options):
    """By how much the method's test NLL is below one temperature's."""

    def nll(calibrator):
        calibrator.fit(logits, edges, FIT, labels[FIT], signals=signals)
        return sg.metrics.nll(calibrator.predict_proba(logits, edges, signals=signals)[TEST], labels[TEST])

    return nll(sg.calibration.create("temperature")) - nll(sg.calibration.create(name, **options))


def test_the_temperature_is_the_one_worked_out_by_hand():
    # Three of four are right, so sigmoid(2 / T) = 3/4.
    fitted = sg.calibration.create("temperature").fit(
        torch.tensor([[2.0, 0]] * 4), NO_EDGES, torch.arange(4), torch.tensor([0, 0, 0, 1])
    )
    assert fitted.temperature == pytest.approx(2 / math.log(3))


@pytest.mark.parametrize("name", ["vector", "dirichlet"])
def test_a_class_bias_is_removed(name):
    logits, labels = truth()
    assert gain(name, logits + torch.tensor([2.0, 0, 0, 0]), labels) > 0.1


@pytest.mark.parametrize("name", ["ets", "irm", "spline", "order-invariant", "confidence-groups", "auto"])
def test_label_noise_is_allowed_for(name):
    logits, labels = truth()
    noisy = logits.argmax(1).where(torch.arange(NODES) % 4 > 0, labels.roll(1))
    assert gain(name, logits, noisy) > 0.01


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("simi-mailbox", {}),
        ("simi-mailbox", {"scaling": "standard"}),
        ("node-wise", {}),
        ("auto", {}),
        ("gats", {}),
        ("cagcn", {}),
    ],
    ids=str,
)
def test_nodes_that_disagree_with_their_neighbours_are_trusted_less(name, options):
    logits, labels = truth()
    predicted, misled = logits.argmax(1), torch.arange(NODES) % 2 == 0
    # Each node hears one confident node: of its own predicted class, or for the misled of another.
    voices = 5 * torch.eye(4) - 1.25
    edges = torch.stack([NODES + (predicted + misled) % 4, torch.arange(NODES)])
    assert (
        gain(
            name,
            torch.cat([logits, voices]),
            labels.roll(1).where(misled, predicted.where(torch.arange(NODES) % 9 > 0, labels)),
            edges,
            **options,
        )
        > 0.02
    )


@pytest.mark.parametrize("name", ["node-wise", "auto"])
def test_the_models_own_signals_are_used(name):
    logits, labels = truth()
    signal = (torch.arange(NODES) % 2).float()[:, None]
    assert (
        gain(name, logits * (1 + 3 * signal), labels, signals=signal)
        > gain(name, logits * (1 + 3 * signal), labels) + 0.01
    )


def test_auto_mostly_stays_with_one_temperature_where_that_is_the_truth():
    def choice(seed):
        logits, labels = truth(seed)
        return sg.calibration.create("auto").fit(2 * logits, NO_EDGES, FIT[:500], labels[:500]).settings["chose"]

    assert [choice(seed) for seed in range(10)].count("temperature") >= 8


def test_affinity_is_equation_8():
    logits = torch.tensor([[1.0, 0], [2, 1], [-1, 3]])
    affinity = checked_readout(logits, torch.tensor([[1, 2, 0, 0], [0, 0, 1, 0]])).affinity
    sigmoid = torch.tensor([2.0, -1]).sigmoid()
    assert affinity[:2].tolist() == pytest.approx([sigmoid.mean().item(), sigmoid[0].item()])
    assert math.isnan(affinity[2])


def test_affinity_holds_across_blocks_of_edges():
    logits = torch.randn(10_001, 3, generator=torch.Generator().manual_seed(0)).double()
    path = torch.stack([torch.arange(10_000), torch.arange(1, 10_001)])
    expected = (logits[:-1] * logits[1:]).sum(1).sigmoid()
    torch.testing.assert_close(checked_readout(logits, path).affinity[1:], expected.numpy())


def test_a_cluster_with_no_calibration_node_takes_the_global_temperature():
    logits = torch.tensor([[0.5, 0.0]] * 10 + [[6.0, 0.0]] * 10)
    fitted = sg.calibration.create("simi-mailbox", clusters=15).fit(
        logits, NO_EDGES, torch.arange(10), (torch.arange(10) < 2).long()
    )
    assert fitted.settings["clusters"] == 2
    torch.testing.assert_close(
        fitted.predict_proba(logits, NO_EDGES)[10:], (logits[10:] / fitted.temperature).softmax(1)
    )


def test_a_gats_temperature_is_equation_12():
    logits = torch.tensor([[2.0, 0.0], [0.0, 1.0]])
    readout = checked_readout(logits, torch.tensor([[1], [0]]))
    state = {
        "heads": torch.ones(2, 8),
        "gammas": torch.tensor([2.0, 1.0]),
        "omega": torch.tensor([3.0]),
        "offset": torch.tensor([0.25]),
    }
    found = gats._Attention(readout, torch.tensor([0]), trained_on=torch.tensor([1])).temperatures(
        {key: each.double()[..., None] for key, each in state.items()}
    )
    # Both tau are 1. Node 0 likes itself by 4 and node 1 by 0, and node 1's gamma is 2.
    own = math.exp(4) / (math.exp(4) + 1)
    confidence = logits.softmax(1).amax(1)
    inner = 3 * (confidence[0] - confidence[1]).item() + own + 2 * (1 - own)
    assert found.item() == pytest.approx(math.log1p(math.exp(inner)) + 0.25)


def test_an_unknown_name_or_option_lists_the_known_ones():
    with pytest.raises(sg.InputError, match="simi-mailbox"):
        sg.calibration.create("platt")
    with pytest.raises(sg.InputError, match="clusters"):
        sg.calibration.create("simi-mailbox", bins=3)
