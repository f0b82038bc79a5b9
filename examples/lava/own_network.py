"""Wire a node's stock network into your own Lava Processes: python own_network.py BUNDLE NODE

Run it with a Python that has Lava, and spikegraph_hardware on its path.
"""

import sys

from spikegraph_hardware import read_bundle
from spikegraph_hardware.lava import stock_network

if __name__ == "__main__":
    network = stock_network(read_bundle(sys.argv[1]), [sys.argv[2]])

    # After stock_network, which makes Lava importable on Python 3.11 and later.
    from lava.magma.core.run_conditions import RunSteps
    from lava.proc.io.sink import RingBuffer

    sink = RingBuffer(shape=network.output.shape, buffer=network.ticks)
    network.output.connect(sink.a_in)
    sink.run(RunSteps(network.ticks), network.run_config, compile_config={"pypy_channel_size": 2})
    counts = sink.data.get().sum(axis=1)
    sink.stop()
    print("Spike counts of the last layer:", counts.astype(int).tolist())
