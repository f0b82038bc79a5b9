import os

import pytest
import torch

import spikegraph as sg
from graphs import SMALL, fitted, levels, trained
from recordings import ordered, rings_and_paths, trained_on
from spikegraph.tasks import task_for
from spikegraph.training.loop import start

# `make gpu-check` names the device, so that a missing one fails there. "cpu" rehearses what it can.
DEVICE = os.environ.get("SPIKEGRAPH_TEST_DEVICE") or ("cuda" if torch.cuda.is_available() else "")
ENGINES = ["tensor", *["triton"] * DEVICE.startswith("cuda")]
pytestmark = pytest.mark.skipif(not DEVICE, reason="there is no CUDA device")


@pytest.mark.parametrize("engine", [*ENGINES, "snntorch"])
@pytest.mark.parametrize("backbone", ["gcn", "sage", "gat"])
def test_a_gpu_gives_the_cpus_spikes(engine, backbone, data):
    model = fitted(data, backbone=backbone, epochs=8)
    expected = levels(model, data.x, data.edge_index)
    for found, reference in zip(
        levels(model.to(DEVICE), data.x.to(DEVICE), data.edge_index.to(DEVICE), engine=engine), expected, strict=True
    ):
        assert (found.cpu() == reference).float().mean() >= 0.999


@pytest.mark.skipif(not DEVICE.startswith("cuda"), reason="only CUDA can tell")
@pytest.mark.parametrize("engine", ENGINES)
def test_an_epoch_never_waits_for_the_host(engine, data):
    state = start(model := sg.Sight(24, 3, **SMALL).to(DEVICE), task_for(data, model), 0, engine)
    with torch.no_grad():
        state.run_epoch(0)
        torch.cuda.set_sync_debug_mode("error")
        try:
            state.run_epoch(0)
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert state.history.updates == 2


@pytest.mark.parametrize(
    "settings",
    [{}, {"batch_size": 32}, {"backbone": "sage", "hidden": (8, 8), "steps": 1, "normalise": True, "residual": True}],
    ids=str,
)
def test_a_run_trained_on_a_gpu_deploys_to_lava_on_the_cpu(settings, data, tmp_path):
    trained(data, device=DEVICE, **settings).save(tmp_path / "run")
    deployment = sg.deploy(tmp_path / "run")
    assert deployment.spikes_mismatched == 0
    assert deployment.accuracy_lava > 0.7


@pytest.mark.parametrize("make", [ordered, rings_and_paths])
def test_a_set_trains_on_a_gpu(make):
    assert trained_on(make(150), device=DEVICE).scores["test"]["accuracy"] > 0.85
