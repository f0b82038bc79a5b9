"""Start and stop Lava's runtime, and turn a failed Process into an exception instead of a hang."""

import multiprocessing
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from lava.magma.core.model.py.ports import PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.proc.io.extractor import Extractor, PyLoihiExtractorModel
from lava.proc.io.injector import Injector, PyLoihiInjectorModel

from spikegraph_hardware.errors import LavaError
from spikegraph_hardware.lava.limits import CHANNEL_MESSAGES

_WATCH_SECONDS = 0.1


class _IntegerInjectorModel(PyLoihiInjectorModel):
    """Lava's own sends floats, which its fixed-point synapses cannot shift."""

    out_port = LavaPyType(PyOutPort.VEC_DENSE, np.int32)


def fixed_point_config() -> Any:
    untagged = {Extractor: PyLoihiExtractorModel, Injector: _IntegerInjectorModel}  # the host's ways out and in
    return Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=untagged)


class _Watch:
    """Looks at Lava's OS processes. It runs from a timer signal, since Lava forks and a thread must not."""

    def __init__(self) -> None:
        self.supervisor = os.getppid()
        self.children: set[Any] = set()
        self.expect_exits = False

    def __call__(self, *_: object) -> None:
        if os.getppid() != self.supervisor:  # killed, and nobody else will end this group
            os.killpg(0, signal.SIGTERM)
        if self.expect_exits:
            return
        self.children.update(multiprocessing.active_children())
        ended = [child for child in self.children if child.exitcode is not None]
        for child in self.children:
            if failure := getattr(child, "exception", None):
                self._fail(f"A Lava Process raised an exception:\n{failure[1]}")
        for child in ended:
            self._fail(f"A Lava Process died with exit code {child.exitcode}. It may have run out of memory.")

    def _fail(self, message: str) -> None:
        self.expect_exits = True
        raise LavaError(message)


@contextmanager
def running(process: Any) -> Iterator[None]:
    """Compile and start the network that `process` belongs to, under Lava's fixed-point models."""
    watch = _Watch()
    signal.signal(signal.SIGALRM, watch)
    signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
    process.create_runtime(run_cfg=fixed_point_config(), compile_config={"pypy_channel_size": CHANNEL_MESSAGES})
    watch()
    yield
    # Not in a `finally`: after a failure `stop` waits for ever. The supervisor ends the group instead.
    watch.expect_exits = True
    process.stop()
    signal.setitimer(signal.ITIMER_REAL, 0)
