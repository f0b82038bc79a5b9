"""Nothing of a user's is lost, nothing of ours is left, and a machine's limits get a message."""

import os
import signal
import subprocess
import sys

import pytest
import torch
from matplotlib import font_manager

import spikegraph as sg
from graphs import trained
from spikegraph.cli import claims
from spikegraph.report import canvas
from spikegraph.support import atomic, outputs, ranks
from spikegraph.workflow import models
from spikegraph_hardware.lava import environment

QUICKLY = "digits", "--preset", "tiny", "--epochs", 2


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_train_deletes_only_what_it_wrote(cli, tmp_path):
    own = ["run.checkpoint.1", "run.checkpoint.2025-old", ".run.checkpoint.round-mine"]
    for name in own:
        (tmp_path / name).write_text("mine")
    assert cli("train", *QUICKLY, "--self-training", 1, "--out", tmp_path / "run").code == 0
    assert names(tmp_path) == sorted([*own, "run"])
    (tmp_path / "run.checkpoint").write_text("mine")
    cli("train", *QUICKLY, "--out", tmp_path / "run", "--force").refuses("is no checkpoint")
    assert (tmp_path / "run.checkpoint").read_text() == "mine"


def test_calibrate_does_not_bring_back_a_run_that_was_replaced_meanwhile(cli, saved, data, monkeypatch):
    def slow(*arguments, calibrate=models.calibrate):
        trained(data, seed=7, epochs=1).save(saved, force=True)
        return calibrate(*arguments)

    monkeypatch.setattr(models, "calibrate", slow)
    cli("calibrate", saved, "--method", "temperature").refuses("replaced meanwhile")
    assert sg.load_run(saved).seed == 7


def test_a_second_train_is_told_of_the_first(cli, tmp_path):
    with claims.claimed(tmp_path / "run", False):
        cli("train", *QUICKLY, "--out", tmp_path / "run", "--force").refuses("Another `train`")
    assert names(tmp_path) == []


def test_the_checkpoint_goes_inside_where_the_parent_cannot_be_written(cli, tmp_path, monkeypatch):
    def observed(*arguments, save=sg.Run.save, **options):
        seen.extend([names(tmp_path), ".checkpoint" in names(tmp_path / "run")])
        save(*arguments, **options)

    (tmp_path / "run").mkdir()
    seen, access = [], os.access
    monkeypatch.setattr(os, "access", lambda path, *more, **rest: path != tmp_path and access(path, *more, **rest))
    monkeypatch.setattr(sg.Run, "save", observed)
    assert cli("train", *QUICKLY, "--out", tmp_path / "run").code == 0
    assert (seen, [name for name in names(tmp_path / "run") if "checkpoint" in name]) == ([["run"], True], [])


def test_our_report_goes_with_the_run_that_it_described(saved, run):
    outputs.write(saved / "report.html", b"<!doctype html>", force=False)
    sg.calibrate(run, "vector").save(saved, force=True)
    assert not (saved / "report.html").exists()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_write_that_is_killed_leaves_nothing_for_good(ending, tmp_path):
    script = f"""
import os, pathlib
from spikegraph import cli
from spikegraph.support import atomic
os.fsync = lambda _: os.kill(os.getpid(), {int(ending)})
cli.app = lambda *_, **__: atomic.write_bytes(pathlib.Path("out.npz"), b"half")
cli.main()"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path)
    assert len(names(tmp_path)) == (ending == signal.SIGKILL)
    atomic.write_bytes(tmp_path / "out.npz", b"whole")
    assert names(tmp_path) == ["out.npz"]


def test_kernels_compile_where_numba_can_keep_none(monkeypatch):
    from numba.core import caching

    from spikegraph.engines.kernels import kernel

    monkeypatch.setattr(caching.CacheImpl, "_locator_classes", [])
    assert kernel(lambda value: value + 1)(1) == 2


@pytest.mark.parametrize("graph", ["digits", "swipes"])
def test_the_tensor_engine_needs_no_kernel(graph, cli, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "spikegraph.engines.fused", None)
    assert cli("train", graph, *QUICKLY[1:], "--engine", "tensor", "--out", tmp_path / "run").code == 0
    for command, *more in (["calibrate"], ["evaluate", "--engine", "tensor"], ["predict", "--out", tmp_path / "p.csv"]):
        assert cli(command, tmp_path / "run", *more).code == 0


def test_what_cannot_fit_gets_a_message(cli, tmp_path, monkeypatch, data):
    cli("train", *QUICKLY, "--set", "hidden=1000000,1000000", "--out", tmp_path / "run").refuses("narrower")
    monkeypatch.setattr("spikegraph.support.memory.total_bytes", lambda: 60 * 10**6)
    with pytest.raises(sg.InputError, match="10,000 classes"):
        sg.train(data.update({"class_names": [*map(str, range(10_000))]}))


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA out of memory"), None])
def test_torch_running_out_of_memory_is_one_message(error, cli, tmp_path, monkeypatch):
    def train(*_, **__):
        raise error or torch.empty(2**60, dtype=torch.uint8)

    monkeypatch.setattr(models, "train", train)
    outcome = cli("train", "digits", "--out", tmp_path / "run")
    assert (outcome.code, "Out of memory" in outcome.err) == (1, True)


def test_neurons_made_in_inference_mode_work_off_the_cpu():
    from spikegraph.neurons.modules import fingerprint

    with torch.inference_mode():
        module = torch.nn.Linear(1, 1, device="meta")
    assert fingerprint(module) == fingerprint(module)


def test_a_rank_touches_only_its_own_gpu(monkeypatch):
    def absent(name):
        raise sg.InputError(name)

    for name, value in {"WORLD_SIZE": "4", "LOCAL_RANK": "3", "MASTER_ADDR": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(ranks, "find_device", absent)
    with pytest.raises(sg.InputError, match="cuda:3"), ranks.joined("cuda"):
        pass


def test_a_failed_exchange_is_not_always_a_lost_rank():
    with pytest.raises(OSError, match="Duplicate GPU") as caught, ranks._exchange():
        raise RuntimeError("NCCL error: invalid usage. Duplicate GPU detected")
    assert not isinstance(caught.value, ranks.LostRankError)


def test_on_windows_the_demo_does_all_but_lava(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(environment, "sys", type("Windows", (), {"platform": "win32"}))
    monkeypatch.setattr(models, "train", lambda data, train=models.train, **_: train(data, preset="tiny", epochs=2))
    outcome = cli("demo", "--out", tmp_path / "run", "--json")
    assert (outcome.json["deploy"], "WSL" in outcome.err, (tmp_path / "run" / "report.html").exists()) == (
        None,
        True,
        True,
    )
    assert "WSL" in cli("deploy", tmp_path / "run").err


@pytest.mark.filterwarnings("error")
def test_a_letter_comes_from_any_font_that_has_it_or_is_warned_of():
    letter = "\N{MATHEMATICAL SCRIPT CAPITAL A}"  # in a font that Matplotlib ships, but not in its usual one
    assert not font_manager.get_font(font_manager.findfont("DejaVu Sans")).get_char_index(ord(letter))
    canvas.rendered(lambda ax: ax.set_title(letter))
    with pytest.warns(UserWarning, match="No installed font"):
        canvas.rendered(lambda ax: ax.set_title("\U000f1234"))
