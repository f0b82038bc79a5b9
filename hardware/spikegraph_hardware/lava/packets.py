"""Spikes as address events on Lava ports.

A port has a fixed shape, and its channel lives in shared memory. A step's events therefore travel as
however many small packets they need, and shared memory does not grow with the graph.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

PACKET_SHAPE = (2**15,)
_CAPACITY = PACKET_SHAPE[0] - 1  # the first word counts the events that are still to come
_COUNT_BITS = 24  # with a sign


def send(port: Any, addresses: NDArray, counts: NDArray) -> None:
    events = (addresses.astype(np.int64) << _COUNT_BITS) + counts + 2 ** (_COUNT_BITS - 1)
    for start in range(0, max(len(events), 1), _CAPACITY):
        part = events[start : start + _CAPACITY]
        packet = np.zeros(PACKET_SHAPE, np.int64)
        packet[0], packet[1 : 1 + len(part)] = len(events) - start, part
        port.send(packet)


def receive(port: Any) -> tuple[NDArray, NDArray]:
    packets = [port.recv()]
    while packets[-1][0] > _CAPACITY:
        packets.append(port.recv())
    events = np.concatenate([packet[1 : 1 + packet[0]] for packet in packets]).astype(np.int64)
    return events >> _COUNT_BITS, events % 2**_COUNT_BITS - 2 ** (_COUNT_BITS - 1)
