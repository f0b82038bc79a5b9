import math

import numpy as np
import pytest
import torch
from sklearn.metrics import log_loss, mean_squared_error
from torchmetrics.functional.classification import binary_calibration_error, multiclass_calibration_error

import spikegraph as sg
from spikegraph import metrics


def sample(nodes=2000, sharpness=1.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    logits = 1.5 * torch.randn(nodes, 4, generator=generator, dtype=torch.float64)
    return (sharpness * logits).softmax(1), torch.multinomial(logits.softmax(1), 1, generator=generator).flatten()


def test_a_confidence_of_one_belongs_to_the_last_bin():
    assert metrics.ece([[0.95, 0.05], [1.0, 0.0]], [0, 1], bins=10) == pytest.approx(0.475)


def test_scores_worked_out_by_hand_with_one_class_present():
    scores = metrics.summary([[0.9, 0.1], [0.8, 0.2]], [0, 0])
    expected = {"accuracy": 1, "ece": 0.15, "classwise_ece": 0.15, "brier": 0.05, "nll": -math.log(0.72) / 2}
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert scores["kde_ece"] == pytest.approx(0.15, abs=0.005)


def test_one_hot_probabilities_have_finite_scores():
    scores = metrics.summary(np.eye(3), [0, 1, 0])
    assert all(map(math.isfinite, scores.values()))
    assert (scores["ece"], scores["ece_floor"]) == pytest.approx((1 / 3, 0))


def test_scores_equal_those_of_torchmetrics_and_scikit_learn():
    probabilities, labels = sample(sharpness=2)
    by_class = [binary_calibration_error(probabilities[:, each], labels == each, 15).item() for each in range(4)]
    assert metrics.ece(probabilities, labels) == pytest.approx(
        multiclass_calibration_error(probabilities, labels, 4, 15).item(), abs=1e-6
    )
    assert metrics.classwise_ece(probabilities, labels) == pytest.approx(np.mean(by_class), abs=1e-6)
    assert metrics.nll(probabilities, labels) == pytest.approx(log_loss(labels, probabilities))
    assert metrics.brier(probabilities, labels) == pytest.approx(
        4 * mean_squared_error(np.eye(4)[labels], probabilities)
    )


def test_kde_ece_equals_the_kernel_sum_written_out():
    probabilities, labels = sample(300, sharpness=1.3)
    confidence, correct = probabilities.amax(1).numpy(), (probabilities.argmax(1) == labels).numpy()
    reach, grid = 3 * 1.06 * confidence.std() * 300**-0.2, np.linspace(0, 1, 2001)[:, None]
    kernel = sum(
        35 / 32 / reach * (1 - ((grid - each) / reach) ** 2).clip(0) ** 3
        for each in (confidence, -confidence, 2 - confidence)
    )
    assert metrics.kde_ece(probabilities, labels) == pytest.approx(
        np.abs((kernel * (correct - grid)).mean(1)).mean(), abs=3e-4
    )


def test_the_floor_is_the_mean_ece_of_a_calibrated_model():
    found = np.mean([metrics.ece(*sample(500, seed=seed)) for seed in range(60)])
    assert metrics.ece_floor(sample(500)[0]) == pytest.approx(found, rel=0.08)


def test_the_interval_is_as_wide_as_the_spread_over_samples():
    spread = np.std([metrics.ece(*sample(sharpness=2, seed=seed)) for seed in range(60)])
    low, high = metrics.ece_interval(*sample(sharpness=2))
    assert low < metrics.ece(*sample(sharpness=2)) < high
    assert high - low == pytest.approx(2 * 1.96 * spread, rel=0.3)


@pytest.mark.parametrize(
    ("probabilities", "labels", "message"),
    [([[2.0, -1.0]], [0], "softmax"), ([[0.5, 0.5]], [2], "0 to 1"), ([[0.5, 0.5]], [0, 1], "shape")],
)
def test_bad_input_is_named(probabilities, labels, message):
    with pytest.raises(sg.InputError, match=message):
        metrics.ece(probabilities, labels)
