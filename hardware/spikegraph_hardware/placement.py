"""Which core each neuron of a circuit goes to.

A unit is what must stay together: one message neuron, or the neurons of all other populations that serve one output.
METIS cuts the graph's nodes into parts of about a core each. The units are lined up by part, node and layer, and each
core takes the next stretch of that line. So a core holds every population of a few nodes that are close in the graph.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix

from spikegraph_hardware.activity import Activity
from spikegraph_hardware.chip import LOIHI_2, Chip
from spikegraph_hardware.circuit import Circuit, Schematic, layer_name

_PART_FILL = 0.95  # of a core, which leaves room for METIS's imbalance
_LEAST_FILL = 0.85  # a core may end this early, to end with a part or a node
_FEWEST_NODES_A_PART = 8  # with fewer, METIS can meet an empty half, and says so on standard output

Partitioner = Callable[[csr_matrix, NDArray], NDArray]


def metis(links: csr_matrix, loads: NDArray) -> NDArray:
    """Each node's part. `loads` is in cores. Bisection gives parts that are close in the graph close numbers."""
    import pymetis  # which a machine that only runs a bundle, such as Lava's Python, need not have

    parts = min(math.ceil(loads.sum() / _PART_FILL), len(loads) // _FEWEST_NODES_A_PART)
    if parts < 2:
        return np.zeros(len(loads), np.int64)
    weights = np.ceil(100 * (loads / loads.mean()).clip(0, 2)).astype(np.int64)
    graph = pymetis.CSRAdjacency(links.indptr.astype(np.int64), links.indices.astype(np.int64))
    return np.asarray(pymetis.part_graph(parts, graph, vweights=weights, recursive=True).vertex_part)


class Blocks(NamedTuple):
    """A block is a run of like units at one node. Each field has an entry for each block."""

    node: NDArray
    units: NDArray
    neurons: NDArray  # of each of its units
    synapses: NDArray  # the same; they are stored with the neuron that they end on


def _blocks(circuit: Circuit, nodes: Sequence[NDArray]) -> list[Blocks]:
    """For each layer, its messages' and then its outputs'."""
    found = []
    for depth, layer in enumerate(circuit.network.layers):
        prefix, message = layer_name(depth, ""), layer_name(depth, "message")
        heard = np.count_nonzero(layer.weight, axis=0).max()
        heard = heard if depth else np.diff(circuit.inputs.channels.indptr).clip(0, heard)
        found.append(Blocks(*np.broadcast_arrays(nodes[depth], layer.weight.shape[1], 1, heard)))
        names = {
            name for name, each in circuit.populations.items() if name.startswith(prefix) and each.kind != "source"
        }
        names.remove(message)
        inner = sum(
            each.synapses.fan_in * sum(target.rstrip("*") in names for target in each.targets)
            for each in circuit.projections
            if each.source != message
        )
        owners, synapses = nodes[depth + 1].repeat(layer.target_groups), inner + np.diff(layer.adjacency.indptr)
        found.append(Blocks(*np.broadcast_arrays(owners, layer.group, len(names), synapses)))
    return found


def _links(circuit: Circuit, nodes: Sequence[NDArray]) -> csr_matrix:
    """The first layer's edges, which include every other's."""
    layer = circuit.network.layers[0]
    edges = layer.adjacency.tocoo()
    ends = np.stack([nodes[1][edges.row // layer.target_groups], edges.col // layer.source_groups])
    return links_of(ends, layer.sources)


def links_of(ends: NDArray, nodes: int) -> csr_matrix:
    """Both ways, and without loops."""
    ends = ends[:, ends[0] != ends[1]]
    links = csr_matrix((np.ones(ends.shape[1], bool), tuple(ends)), (nodes, nodes))
    return (links + links.T).tocsr()


class _Budget:
    """How much of one of a core's resources the line of units has used at each position."""

    def __init__(self, starts: NDArray, per_unit: NDArray, limit: int) -> None:
        self.starts, self.per_unit, self.limit = starts, np.append(per_unit, limit + 1), limit
        self.before = np.concatenate([[0], np.cumsum(np.diff(starts) * per_unit)])

    def used(self, position: NDArray | int) -> NDArray:
        block = self.starts.searchsorted(position, "right") - 1
        return self.before[block] + (position - self.starts[block]) * self.per_unit[block]

    def reach(self, position: int, fill: float) -> int:
        """Where a core that starts here is so full."""
        allowed = self.used(position) + int(fill * self.limit)
        block = self.before.searchsorted(allowed, "right") - 1
        return int(self.starts[block] + (allowed - self.before[block]) // self.per_unit[block])


def _core_starts(budgets: Sequence[_Budget], seams: Sequence[NDArray]) -> NDArray:
    """And the end of the last. `seams` are the positions at which a core had best end, the best kind first."""
    starts, end = [0], budgets[0].starts[-1]
    while starts[-1] < end:
        least, most = (min(budget.reach(starts[-1], fill) for budget in budgets) for fill in (_LEAST_FILL, 1.0))
        last_seams = (each[each.searchsorted(most, "right") - 1] for each in seams)
        # A unit that no core can hold still takes one, and fails `fan_in_fits_a_core`.
        starts.append(max(next((seam for seam in last_seams if seam >= least), most), starts[-1] + 1))
    return np.array(starts)


class Cores(ABC):
    """Attributes:
    neurons, synapses: How many each core holds.
    """

    circuit: Schematic

    def __init__(self, by_stage: list[Blocks], links: csr_matrix, chip: Chip, partition: Partitioner = metis) -> None:
        self.chip = chip
        blocks = Blocks(*(np.concatenate(field).astype(np.int64) for field in zip(*by_stage, strict=True)))
        needs = ((blocks.neurons, chip.neurons_a_core), (blocks.synapses, chip.synapses_a_core))
        loads = np.maximum(*(np.bincount(blocks.node, blocks.units * each) / limit for each, limit in needs))
        parts = partition(links, loads)[blocks.node]
        order = np.lexsort((blocks.node, parts))
        starts = np.concatenate([[0], np.cumsum(blocks.units[order])])
        budgets = [_Budget(starts, each[order], limit) for each, limit in needs]
        seams = [starts[np.diff(each[order], prepend=-1, append=-1) != 0] for each in (parts, blocks.node)]
        self._core_starts = _core_starts(budgets, seams)
        self._block_starts = np.split(starts[order.argsort()], np.cumsum([len(each.node) for each in by_stage])[:-1])
        self.neurons, self.synapses = (np.diff(budget.used(self._core_starts)) for budget in budgets)

    @abstractmethod
    def traffic(self, activity: Activity) -> csr_matrix:
        """[from, to]: the spikes between different cores. A spike counts once for each core that hears it."""

    @property
    def cores(self) -> int:
        return len(self.neurons)

    @property
    def chips(self) -> int:
        """Each takes the next so many cores."""
        return math.ceil(self.cores / self.chip.cores)

    def checks(self) -> dict[str, bool]:
        fits = bool(self.synapses.max() <= self.chip.synapses_a_core)
        return {"fan_in_fits_a_core": fits, "cores_fit_a_chip": self.chips == 1}

    def _cores(self, stage: int, units: NDArray | int) -> NDArray:
        """Of these units of each block, [blocks, units]."""
        return self._core_starts.searchsorted(self._block_starts[stage][:, None] + units, "right") - 1

    def _one_hot(self, cores: NDArray, values: NDArray | bool) -> csr_matrix:
        entries = np.broadcast_to(values, cores.size).copy(), cores.ravel(), np.arange(cores.size + 1)
        return csr_matrix(entries, (cores.size, self.cores))

    @staticmethod
    def _between_cores(traffic: csr_matrix) -> csr_matrix:
        pairs = traffic.tocoo()
        apart = pairs.row != pairs.col
        return csr_matrix((pairs.data[apart], (pairs.row[apart], pairs.col[apart])), pairs.shape)


class Placement(Cores):
    circuit: Circuit

    def __init__(
        self,
        circuit: Circuit,
        nodes: Sequence[NDArray] | None = None,
        chip: Chip = LOIHI_2,
        partition: Partitioner = metis,
    ) -> None:
        """`nodes` is what `StaticNetwork.around` gave with this network. A whole graph needs none."""
        self.circuit, layers = circuit, circuit.network.layers
        kept = nodes or [np.arange(layers[0].sources)] * (len(layers) + 1)
        rows = [np.searchsorted(kept[0], each) for each in kept]
        super().__init__(_blocks(circuit, rows), _links(circuit, rows), chip, partition)

    def cores_of(self, depth: int, population: str) -> NDArray:
        """The core of each neuron of one of a layer's populations."""
        layer = self.circuit.network.layers[depth]
        if population == "message":
            return self._cores(2 * depth, np.arange(layer.weight.shape[1])).ravel()
        return self._cores(2 * depth + 1, np.arange(layer.group)).ravel()

    def traffic(self, activity: Activity) -> csr_matrix:
        traffic = csr_matrix((self.cores, self.cores), dtype=np.int64)
        for depth, (layer, fired) in enumerate(zip(self.circuit.network.layers, activity.layers, strict=True)):
            edges = layer.adjacency.T.astype(bool).tocsr()
            for channel in range(layer.group):
                senders = self._cores(2 * depth, channel + layer.group * np.arange(layer.source_groups))
                heard_on = edges @ self._one_hot(self._cores(2 * depth + 1, channel), True)
                traffic += self._one_hot(senders, fired.sent["message"][:, channel].astype(np.int64)).T @ heard_on
            if depth:
                first, last = self._cores(2 * depth, np.array([0, layer.weight.shape[1] - 1])).T
                spans = range(int((last - first).max()) + 1)
                heard_on = sum(self._one_hot(np.minimum(first + each, last), True) for each in spans)
                traffic += self._outputs_by_core(depth - 1, activity).T @ heard_on
        return self._between_cores(traffic)

    def _outputs_by_core(self, depth: int, activity: Activity) -> csr_matrix:
        """[nodes, cores]: how many spikes a layer sent."""
        outputs = activity.layers[depth].sent["output"]
        cores = self.cores_of(depth, "output")
        offsets = np.arange(len(outputs) + 1) * outputs.shape[1]
        return csr_matrix((outputs.ravel().astype(np.int64), cores, offsets), (len(outputs), self.cores))
