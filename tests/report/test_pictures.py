import io

import pytest
import torch
from matplotlib.figure import Figure

import spikegraph as sg
from graphs import NO_EDGES
from spikegraph.report.spreadsheet import as_text


def drawn(draw, *arguments):
    ax = Figure().subplots()
    assert draw(*arguments, ax=ax) is ax
    ax.figure.savefig(io.BytesIO())
    return ax


def test_the_reliability_diagram_plots_each_bins_accuracy():
    ax = drawn(sg.plots.reliability, torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.55, 0.45]]), torch.tensor([0, 1, 0]))
    assert ax.lines[1].get_xydata().flatten().tolist() == pytest.approx([0.55, 1, 0.9, 0.5])


@pytest.mark.parametrize(
    "probabilities", [torch.eye(2), torch.tensor([[0.9, 0.1], [0.8, 0.2]])], ids=["one-hot", "one class"]
)
def test_calibration_pictures_take_degenerate_input(probabilities):
    logits, nodes = probabilities.clamp_min(1e-30).log(), torch.arange(2)
    fitted = sg.calibration.create("simi-mailbox").fit(logits, NO_EDGES, nodes, 0 * nodes)
    assert "$" in drawn(sg.plots.reliability, {"_$\\bad{$": probabilities}, 0 * nodes).get_legend().texts[0].get_text()
    assert drawn(sg.plots.affinity_gaps, logits, NO_EDGES, nodes, 0 * nodes).texts
    assert drawn(sg.plots.clusters, fitted, logits, NO_EDGES).collections


def test_affinities_that_round_to_one_still_fall_into_fifths():
    # Five pairs of twins, whose logits' products are 49, 64, 81, 100 and 121; sigmoid(-49) is 5e-22.
    sizes, nodes = torch.arange(7.0, 12).repeat_interleave(2), torch.arange(10)
    logits, twins = torch.stack([sizes, 0 * sizes], dim=1), torch.stack([nodes, nodes ^ 1])
    ax = drawn(sg.plots.affinity_gaps, logits, twins, nodes, 0 * nodes)
    rows = [label.get_text() for label in ax.get_yticklabels()]
    assert rows == [f"≤ 1 − {tail}" for tail in ("5e-22", "2e-28", "7e-36", "4e-44", "3e-53")]
    assert len({label.get_text() for label in ax.get_xticklabels()}) == 5


def test_the_raster_has_a_mark_for_each_spike(run):
    profile = sg.profile(run)
    marks = sum(len(each.get_offsets()) for each in drawn(sg.plots.raster, profile, 3).collections)
    assert marks == sum(train.sum() for train in profile.spike_trains(3)) > 0


def test_the_energy_bars_are_the_profiles_figures(run):
    profile = sg.profile(run)
    widths = [bar.get_width() for bar in drawn(sg.plots.energy, profile).patches]
    assert widths[-3:] == [profile.summary()[f"{name}_joules"] for name in ("energy", "sparse_gcn", "dense_gcn")]


@pytest.mark.parametrize(
    ("cell", "written"),
    [("=A1", "'=A1"), (" +x", "' +x"), ("\t1", "'\t1"), ("-1+1", "'-1+1"), ("-1.5", "-1.5"), ("a=b", "a=b")],
)
def test_only_what_could_run_is_escaped(cell, written):
    assert as_text(cell) == written
