"""A placement, held against the circuit's own matrices neuron by neuron."""

from dataclasses import replace

import numpy as np
import pytest

from graphs import bundle_of, communities, trained
from spikegraph.benchmarks import sanafe_replay
from spikegraph_hardware import reference
from spikegraph_hardware.chip import Chip
from spikegraph_hardware.circuit import Circuit
from spikegraph_hardware.placement import Placement

CHIPS = [Chip(4, 8192, 128 * 1024), Chip(4, 100, 128 * 1024), Chip(4, 8192, 600)]  # the last two split nodes


@pytest.fixture(scope="module", params=["gcn", "sage", "gat"])
def network(request):
    """With no weight of 0, which the placement stores and the circuit leaves out."""
    whole = (
        bundle_of(trained(communities(90), steps=2, iterations=3, epochs=8, backbone=request.param))
        .wired_nodes()
        .network
    )
    return replace(whole, layers=tuple(replace(each, weight=each.weight | 1) for each in whole.layers))


def cores_by_population(placement):
    names = [name for name, each in placement.circuit.populations.items() if each.kind != "source"]
    return {name: placement.cores_of(int(name[5]) - 1, name[7:]) for name in names}


@pytest.mark.parametrize("nodes", [None, [7, 2, 40]])
@pytest.mark.parametrize("chip", CHIPS, ids=str)
def test_every_core_is_within_its_limits_and_the_crossing_spikes_are_those_sent(chip, nodes, network):
    part, kept = (network, None) if nodes is None else network.around(nodes)
    placement = Placement(circuit := Circuit(part), kept, chip)
    cores, count = cores_by_population(placement), placement.cores
    assert sum(np.bincount(each, minlength=count) for each in cores.values()).tolist() == placement.neurons.tolist()
    synapses, heard_on = np.zeros(count), {name: np.zeros((len(each), count), bool) for name, each in cores.items()}
    for projection in circuit.projections:
        targets, sources = projection.synapses.matrix().nonzero()
        for target in projection.targets:
            ends = cores[target.rstrip("*")][targets]
            synapses += np.bincount(ends, minlength=count)
            if projection.source in cores:
                heard_on[projection.source][sources, ends] = True
    assert (synapses <= placement.synapses).all()
    assert synapses.sum() > 0.9 * placement.synapses.sum()
    assert placement.neurons.max() <= chip.neurons_a_core
    assert 3 * placement.synapses.max() <= chip.synapse_bytes_a_core
    assert placement.checks() == {"fan_in_fits_a_core": True, "cores_fit_a_chip": count <= 4}

    traffic = np.zeros((count, count), int)
    for sent in sanafe_replay.ticks(circuit):
        for name, own in cores.items():
            np.add.at(traffic, own[sent[name] != 0], heard_on[name][sent[name] != 0])
    np.fill_diagonal(traffic, 0)
    assert (placement.traffic(reference.activity(part)).toarray() == traffic).all()


def test_a_neuron_that_no_core_holds_fails_the_check(network):
    assert not Placement(Circuit(network), chip=Chip(4, 8192, 30)).checks()["fan_in_fits_a_core"]


def test_the_partitioner_keeps_spikes_within_cores_and_the_cores_full(run):
    network = bundle_of(run).wired_nodes().network
    circuit, activity = Circuit(network), reference.activity(network)
    placed, by_row = Placement(circuit), Placement(circuit, partition=lambda _, loads: np.zeros(len(loads), int))
    assert placed.traffic(activity).sum() < 0.6 * by_row.traffic(activity).sum()
    assert placed.cores <= by_row.cores + 1


def test_sanafe_sees_the_circuits_spikes(network):
    pytest.importorskip("sanafe")
    part, kept = network.around([0])
    circuit = Circuit(part)
    ticks = list(sanafe_replay.ticks(circuit))
    assert (sum(sent["layer2.output"] for sent in ticks) == reference.output_counts(part).ravel()).all()
    result = sanafe_replay.replay(Placement(circuit, kept, sanafe_replay.LOIHI_1))
    assert result["spikes"] == sum(np.count_nonzero(each) for sent in ticks for each in sent.values())
    assert result["synapse_joules"] == pytest.approx(33.6e-12 * result["synaptic_operations"])
