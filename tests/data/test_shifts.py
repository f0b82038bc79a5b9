import pytest
import torch

import spikegraph as sg
from graphs import communities, fitted, same_weights, trained

MASKS = ("train_mask", "val_mask", "test_mask", "ood_val_mask", "ood_test_mask")


def sizes(data):
    assert sum(data[name].int() for name in MASKS).max() == 1
    return [int(data[name].sum()) for name in MASKS]


def twins_in_training(data):
    return data.train_mask.view(6, -1).any(0).repeat(6)[data.ood_test_mask].float().mean().item()


def test_the_published_protocol_leaks_twins_and_the_disjoint_one_does_not(data):
    published, disjoint = (sg.shifts.covariate(data, protocol) for protocol in ("published", "disjoint"))
    assert sizes(published) == [360, 180, 180, 0, 720]
    assert sizes(disjoint) == [360, 180, 180, 540, 180]
    assert twins_in_training(published) == pytest.approx(7 / 8, abs=0.05)
    assert twins_in_training(disjoint) == 0
    assert published.x.shape == (1440, 34)
    assert (published.edge_index // 240).diff(dim=0).count_nonzero() == 0


def test_shifted_nodes_do_not_reach_training_or_the_encoder(data):
    shifted = sg.shifts.covariate(data)
    changed = shifted.clone()
    changed.x[720:] *= 9
    assert same_weights(fitted(shifted, epochs=4), fitted(changed, epochs=4))
    assert trained(shifted, epochs=4).scores["ood"]["nodes"] == 180


def test_cbas_colours_tell_the_class_only_in_distribution():
    data = sg.shifts.cbas()
    assert sizes(data) == [140] * 5
    assert data.y.bincount().tolist() == [300, 160, 160, 80]
    colour = (data.x[:, 3:] - torch.tensor([0.5, 0.7, 0.3, 0.2])).abs().argmin(1)
    assert [
        (colour == data.y)[data[name]].float().mean().item() for name in ("train_mask", "ood_test_mask")
    ] == pytest.approx([0.89, 0.25], abs=0.09)


def test_concept_shift_favours_aligned_nodes_in_training_and_the_others_in_the_test():
    aligned = torch.arange(3000) % 2 == 0
    data = sg.shifts.concept(communities(3000), aligned)
    # Of the aligned, .68 * .18 reach the OOD test; of the others, .92 * .42.
    assert aligned[data.ood_test_mask].float().mean().item() == pytest.approx(0.1224 / (0.1224 + 0.3864), abs=0.04)
    assert aligned[data.train_mask].float().mean() > 0.7


def test_the_less_popular_half_is_out_of_distribution(data):
    shifted, degree = sg.shifts.structural(data, "popularity"), data.edge_index[0].bincount(minlength=240).float()
    assert sizes(shifted) == [72, 24, 24, 24, 96]
    assert degree[shifted.ood_test_mask].mean() < degree[shifted.train_mask].mean() - 1
