"""A circuit built from Lava's own Processes."""

from typing import Any

from lava.proc.graded.process import GradedVec
from lava.proc.io.extractor import Extractor
from lava.proc.io.injector import Injector
from lava.proc.io.source import RingBuffer
from lava.proc.lif.process import LIFReset
from lava.proc.prodneuron.process import ProdNeuron
from lava.proc.sparse.process import Sparse

from spikegraph_hardware.circuit import Circuit, Schematic, layer_name
from spikegraph_hardware.lava.limits import CHANNEL_MESSAGES
from spikegraph_hardware.lava.runtime import fixed_point_config
from spikegraph_hardware.rules import GRADED_SPIKE


def feed_for(circuit: Schematic) -> Injector:
    """Through which the host sends each tick's input."""
    return Injector(shape=(circuit.populations["input"].size,), buffer_size=CHANNEL_MESSAGES)


class Processes:
    """A circuit's, connected and not yet started."""

    def __init__(self, circuit: Schematic, feed: Any = None) -> None:
        """`feed` is a Process whose `out_port` sends the input. Left out, a RingBuffer plays the circuit's own."""
        self.populations = {
            name: feed if feed and name == "input" else _process(circuit, name) for name in circuit.populations
        }
        self.synapses = []
        for projection in circuit.projections:
            weights = projection.synapses.matrix()
            synapses = Sparse(weights=weights, weight_exp=projection.exponent, num_message_bits=GRADED_SPIKE.bits)
            source = self.populations[projection.source]
            (source.out_port if source is feed else source.s_out).connect(synapses.s_in)
            synapses.a_out.connect([self._in_port(target) for target in projection.targets])
            self.synapses.append(synapses)

    def probe(self, population: str) -> Extractor:
        """Through which the host reads what a population sends at each tick."""
        port = self.populations[population].s_out
        port.connect((extractor := Extractor(shape=port.shape, buffer_size=CHANNEL_MESSAGES)).in_port)
        return extractor

    def _in_port(self, target: str) -> Any:
        process = self.populations[target.rstrip("*")]
        if isinstance(process, ProdNeuron):
            return process.a_in2 if target.endswith("*") else process.a_in1
        return process.a_in


class StockNetwork(Processes):
    """Connected Processes that have not been started.

    Attributes:
        populations: Each source and population by name, such as "input" or "layer1.error".
        synapses: The Sparse Processes between them.
        output: The last layer's out-port: a value for each node and neuron, node by node.
        output_ticks: The ticks at which it sends, one for each step. Lava's ticks start at 1.
        ticks: How long to run.
        run_config: Selects Lava's fixed-point models.
    """

    def __init__(self, circuit: Circuit, feed: Any = None) -> None:
        super().__init__(circuit, feed)
        self.output = self.populations[layer_name(len(circuit.network.layers) - 1, "output")].s_out
        self.output_ticks = range(circuit.origins[-1], circuit.ticks + 1, circuit.period)
        self.ticks = circuit.ticks
        self.run_config = fixed_point_config()


def _process(circuit: Schematic, name: str) -> Any:
    population = circuit.populations[name]
    if population.kind == "source":
        return RingBuffer(data=circuit.source_data(name))
    if population.kind == "lif":
        return LIFReset(shape=(population.size,), **population.parameters)
    graded = ProdNeuron if population.kind == "product" else GradedVec
    return graded(shape=(population.size,), vth=0, **population.parameters)
