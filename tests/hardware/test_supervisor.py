"""Real Lava, failing in each way that it can."""

import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import psutil
import pytest

from spikegraph_hardware import LavaError, read_bundle
from spikegraph_hardware.lava import environment
from spikegraph_hardware.lava.supervisor import started_lava

BUNDLE = Path(__file__).parents[1] / "fixtures" / "bundle-v1.npz"
MARK = "SPIKEGRAPH_TEST_MARK"


def network(steps=1):
    whole = read_bundle(BUNDLE).wired_nodes().network
    return replace(whole, inputs=replace(whole.inputs, fired=np.repeat(whole.inputs.fired[:1], steps, axis=0)))


def run(network, **options):
    with started_lava(network, "graph", environment.lava_python(print)) as lava:
        return len(list(lava.run(network.inputs, **options)))


class Leftovers:
    """Other tests run Lava at the same time, so this one's processes are known by a mark in their environment."""

    def __init__(self, mark):
        self.mark, self.shared, self.descriptors = mark, set(), psutil.Process().num_fds()

    def processes(self):
        found = psutil.process_iter(["environ"])
        return [
            each for each in found if each.pid != os.getpid() and (each.info["environ"] or {}).get(MARK) == self.mark
        ]

    def note_shared_memory(self, _=None):
        if not self.shared and sys.platform == "linux":
            self.shared = {
                each.path
                for process in self.processes()
                for each in process.open_files()
                if each.path.startswith("/dev/shm/")
            }
            assert self.shared

    def assert_none(self):
        assert not self.processes()
        assert not [path for path in self.shared if Path(path).exists()]
        assert psutil.Process().num_fds() <= self.descriptors
        self.shared = set()


@pytest.fixture
def leftovers(monkeypatch, tmp_path):
    environment.lava_python(print)
    monkeypatch.setenv(MARK, str(tmp_path))
    return Leftovers(str(tmp_path))


def test_thirty_runs_with_one_raising_midway_leave_nothing(leftovers):
    healthy = network(steps=2)
    # Weights for too few inputs pass the compiler, and fail inside the second layer's Process.
    broken = replace(
        healthy, layers=(healthy.layers[0], replace(healthy.layers[1], weight=healthy.layers[1].weight[:0]))
    )
    for number in range(30):
        if number == 15:
            with pytest.raises(LavaError, match=r"(?s)Traceback.*run_spk.*Error"):
                run(broken)
        else:
            assert run(healthy) == 2
        leftovers.assert_none()


def test_a_time_out_leaves_nothing(leftovers):
    def slow(share):
        leftovers.note_shared_memory()
        time.sleep(max(0, deadline - time.monotonic()))

    deadline = time.monotonic() + 9
    with pytest.raises(LavaError, match="time-out of 8 s"):
        run(network(steps=200_000), timeout=8, on_progress=slow)
    leftovers.assert_none()


def test_ctrl_c_leaves_nothing(leftovers):
    def interrupt(share):
        leftovers.note_shared_memory()
        signal.default_int_handler(signal.SIGINT, None)

    with pytest.raises(KeyboardInterrupt):
        run(network(steps=200_000), on_progress=interrupt)
    leftovers.assert_none()


def test_a_killed_process_is_an_error_and_no_hang(leftovers):
    def kill_one(share):
        if not killed:
            leftovers.note_shared_memory()
            killed.append(max(leftovers.processes(), key=lambda each: (each.create_time(), each.pid)))
            killed[0].kill()

    killed = []
    with pytest.raises(LavaError, match="died with exit code -9"):
        run(network(steps=200_000), on_progress=kill_one)
    leftovers.assert_none()


DEPLOY = f"""
import resource, sys
sys.path.insert(0, {str(Path(__file__).parent)!r})
from test_supervisor import network, run
"""


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(0.005)
    return met


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_nothing_outlives_a_killed_caller(ending, leftovers, tmp_path):
    script = DEPLOY + "run(network(steps=200_000), on_progress=lambda _: print(flush=True))"
    with subprocess.Popen(
        [sys.executable, "-c", script], stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}
    ) as caller:
        caller.stdout.readline()
        leftovers.note_shared_memory()
        assert list(tmp_path.iterdir())
        caller.send_signal(ending)
    assert until(lambda: not leftovers.processes())
    leftovers.assert_none()
    assert not list(tmp_path.iterdir())


def test_a_process_killed_while_the_others_start_is_an_error(leftovers):
    healthy = network()
    with started_lava(healthy, "stock", environment.lava_python(print)) as lava:
        worker = psutil.Process(lava._process.pid)
        assert until(lambda: len(worker.children()) > 4)  # more than our watcher and Python's own helpers
        max(worker.children(), key=lambda each: each.pid).kill()
        with pytest.raises(LavaError, match="died with exit code -9"):
            lava.run(healthy.inputs, timeout=60)
    leftovers.assert_none()


@pytest.mark.parametrize(
    ("limit", "outcome"),
    [
        ("NOFILE, (40, 4096)", "^$"),
        ("NOFILE, (40, 40)", "more open files"),
        ("FSIZE, (999, 999)", "large.*network.npz"),
    ],
)
def test_a_limit_of_the_system_is_raised_or_named(limit, outcome):
    environment.lava_python(print)
    script = DEPLOY + f"resource.setrlimit(resource.RLIMIT_{limit}); run(network())"
    assert re.search(outcome, subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr)


def test_the_override_is_used_and_a_wrong_one_is_named(monkeypatch):
    monkeypatch.setenv(environment.OVERRIDE, sys.executable)
    assert environment.lava_python(print) == Path(sys.executable)
    monkeypatch.setenv(environment.OVERRIDE, "no-such-python")
    with pytest.raises(LavaError, match="no-such-python"):
        environment.lava_python(print)


def test_two_first_runs_at_once_build_one_working_environment(tmp_path, monkeypatch):
    monkeypatch.delenv(environment.OVERRIDE, raising=False)
    monkeypatch.setattr(environment.metadata, "distributions", lambda name: [])
    monkeypatch.setattr(environment, "user_cache_path", lambda name: tmp_path)
    notices = []
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(environment.lava_python, [notices.append] * 2)
    assert (one, len(notices)) == (other, 1)
    subprocess.run([one, "-c", "import lava.magma, scipy"], check=True)
