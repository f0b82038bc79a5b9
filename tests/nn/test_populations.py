import pytest
import snntorch
import torch

from spikegraph.engines.base import grid_index
from spikegraph.nn.populations import Populations


def populations(emit="count", iterations=8):
    return Populations(iterations, emit, beta=0.9, threshold=1.0, gamma=0.5)


def test_a_constant_drive_gives_the_spike_train_worked_out_by_hand():
    # At P = 0.5 the prediction voltage is .5, .95, then .855 + .5 = 1.355, a spike. The error voltage is 0, .5, .95,
    # then .855 - .5 = .355 after that spike, .82, and 1.238, a spike. Its half lifts the prediction to 1.855.
    trace = list(populations(iterations=6).trace(torch.tensor([0.5])))
    assert [int(each.prediction_spikes) for each in trace] == [0, 0, 1, 0, 0, 1]
    assert [int(each.error_spikes) for each in trace] == [0, 0, 0, 0, 0, 1]


@pytest.mark.parametrize(("emit", "expected"), [("count", [0, 0, 2, 6]), ("last", [0, 0, 1, 1])])
def test_the_table_holds_what_the_layer_emits(emit, expected):
    assert populations(emit, 6).table()[grid_index(torch.tensor([-1.0, 0.1, 0.5, 2.0]))].tolist() == expected


def test_the_error_table_counts_error_spikes():
    assert populations(iterations=6).error_table()[grid_index(torch.tensor([0.1, 0.5]))].tolist() == [0, 1]


def test_a_voltage_exactly_at_threshold_does_not_fire():
    assert populations(iterations=1)(torch.tensor([1.0, 1 + 1 / 256])).tolist() == [0, 1]


def test_the_table_follows_a_changed_parameter():
    neurons, place = populations(), grid_index(torch.tensor(0.5))
    before = int(neurons.table()[place])
    neurons.prediction.threshold.fill_(4.0)
    assert int(neurons.table()[place]) < before


def test_snntorchs_global_reset_does_not_reach_the_populations():
    before = len(snntorch.SpikingNeuron.instances)
    populations()
    assert len(snntorch.SpikingNeuron.instances) == before
