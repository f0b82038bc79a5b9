"""Two real processes, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import spikegraph as sg
from graphs import SMALL_FLAGS, communities, same_weights

LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


@pytest.fixture
def train(tmp_path):
    data = communities()
    np.savez(
        tmp_path / "graph.npz",
        node_features=data.x.numpy(),
        node_labels=data.y.numpy(),
        edges=data.edge_index.t().numpy(),
    )
    return ["-m", "spikegraph", "train", str(tmp_path / "graph.npz"), *SMALL_FLAGS, "--json"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def start_ranks(command):
    group = os.environ | LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return [subprocess.Popen([sys.executable, *command], env=group | {"RANK": str(rank)}, **pipes) for rank in range(2)]


def finish(ranks):
    printed = [rank.communicate(timeout=300) for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0], printed
    return printed


def test_under_torchrun_one_rank_writes_a_run_as_good_as_one_processs(train, tmp_path, cli):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, *launcher, *train, "--out", tmp_path / "two"]
    two = json.loads(
        subprocess.run(command, env=os.environ | LOOPBACK, stdout=subprocess.PIPE, check=True, timeout=300).stdout
    )
    one = cli(*train[2:], "--out", tmp_path / "one").json
    assert two["test"]["accuracy"] == pytest.approx(one["test"]["accuracy"], abs=0.07)
    assert not same_weights(sg.load_run(tmp_path / "two").model, sg.load_run(tmp_path / "one").model)


def test_a_lost_rank_ends_the_job_and_resume_reaches_the_same_run(train, tmp_path):
    # Three batches leave the second rank without one at every other update.
    job = [*train, "--batch-size", "50", "--epochs", "60", "--set", "patience=9999", "--out"]
    first, second = start_ranks([*job, tmp_path / "stopped"])
    while not (tmp_path / "stopped.checkpoint").exists():
        assert first.poll() is None, first.communicate()
        time.sleep(0.01)
    second.kill()
    second.communicate()
    message = first.communicate(timeout=120)[1]
    assert first.returncode == 1
    assert "Lost contact with another rank" in message
    assert "Traceback" not in message
    assert not (tmp_path / "stopped").exists()

    assert "Resuming" in finish(start_ranks([*job, tmp_path / "stopped", "--resume"]))[0][1]
    finish(start_ranks([*job, tmp_path / "whole"]))
    assert same_weights(sg.load_run(tmp_path / "stopped").model, sg.load_run(tmp_path / "whole").model)
