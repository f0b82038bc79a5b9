"""The compiled steps of one layer, in the arithmetic of `spikegraph_hardware.network.StaticLayer`.

Each keeps one thing true: a node's `sums` are its stored strengths times its senders' present messages. So they may
come in any order, and whole numbers leave nothing to drift. Each also counts its effective operations.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from spikegraph.engines.kernels import kernel
from spikegraph.live.edges import Links, Lists
from spikegraph.live.norms import Factors
from spikegraph_hardware.aggregations import ATTENTION_SLOPE
from spikegraph_hardware.network import TOP_EDGE
from spikegraph_hardware.reference import INPUT_LIMIT

_LARGEST_GAIN = 2.0**20  # far past the chip's, and a product still fits 64 bits


class Fixed(NamedTuple):
    """What export settled. A head is a group of neurons with edges of its own: GAT has several, and the rest one."""

    weight: NDArray
    bias: NDArray
    attention: NDArray  # [2, heads, group], or with no heads
    outcomes: NDArray  # [input currents, 3]: the spike count, and the prediction and error spikes
    heads: int
    group: int
    own_column: int  # where a node's message to itself starts
    loops_are_edges: bool
    message_shift: int
    sum_shift: int
    gain_shift: int
    edge_scale: float
    least_gain: int


class NodeState(NamedTuple):
    """A row for each node."""

    products: NDArray  # [steps, columns]: its messages, before their shift
    scores: NDArray  # [2, heads]: GAT's, as source and as target
    own_strength: NDArray  # [heads]
    gain: NDArray  # [heads]
    sums: NDArray  # [steps, width]
    currents: NDArray  # [steps, width]
    counts: NDArray  # [steps, width]
    stale: NDArray  # whether its sums or gain changed since its input currents were worked out


@kernel
def _add(sums: NDArray, first: int, strength: int, products: NDArray, column: int, shift: int, group: int) -> int:
    """One group of one node's messages along one edge. Returns how many were not zero."""
    sent = 0
    for step in range(len(sums)):
        into, of = sums[step, first : first + group], products[step, column : column + group]
        for place in range(group):
            message = of[place] >> shift
            into[place] += strength * message
            sent += message != 0
    return sent


@kernel
def _mark(stale: NDArray, node: int, marked: list[int]) -> None:
    if not stale[node]:
        stale[node] = True
        marked.append(np.int64(node))  # type: ignore[arg-type]


@kernel
def _score(scores: NDArray, products: NDArray, attention: NDArray, shift: int) -> None:
    """What GAT attends to: one node's messages, averaged over the steps."""
    _, heads, group = attention.shape
    for head in range(heads):
        messages = products[:, head * group : (head + 1) * group].sum(0) / (len(products) << shift)
        for end in range(2):
            scores[end, head] = (messages * attention[end, head]).sum()


@kernel
def transmit(
    fixed: Fixed, state: NodeState, strengths: NDArray, lists: Lists, links: Links, nodes: NDArray, changes: NDArray
) -> tuple[NDArray, int, int]:
    """Add `changes`, [nodes, steps, channels], to these nodes' input, and send on what that does to their messages.

    Returns the nodes newly made stale, the operations along edges, and the size of the largest message.
    """
    marked, operations, largest = [0][:0], 0, 0
    group, shift, (steps, columns) = fixed.group, fixed.message_shift, state.products.shape[1:]
    added = np.empty((steps, columns), np.int32)
    for place, node in enumerate(nodes):
        products = state.products[node]
        added[:] = 0
        for step in range(steps):
            into = added[step]
            for channel in range(changes.shape[2]):
                change = changes[place, step, channel]
                if change != 0:
                    weights = fixed.weight[channel]
                    for column in range(columns):
                        into[column] += change * weights[column]
            for column in range(columns):
                before = np.int64(products[step, column])
                after = before + into[column]
                products[step, column], into[column] = after, (after >> shift) - (before >> shift)
                largest = max(largest, abs(after >> shift))
        _score(state.scores[node], products, fixed.attention, shift)
        for head in range(fixed.heads):
            first, edge = head * group, lists.first_out[node]
            own = state.own_strength[node, head]
            if own != 0:
                operations += _add(state.sums[node], first, own, added, fixed.own_column + first, 0, group)
            while edge:
                strength = strengths[edge, head]
                if strength != 0:
                    operations += _add(state.sums[links.target[edge]], first, strength, added, first, 0, group)
                    _mark(state.stale, links.target[edge], marked)
                edge = links.next_out[edge]
        _mark(state.stale, node, marked)
    return np.array(marked), operations, largest


@kernel
def retract(fixed: Fixed, state: NodeState, strengths: NDArray, links: Links, edges: NDArray) -> tuple[NDArray, int]:
    """Take back what these edges carry, before they are removed. Returns as `transmit` does."""
    marked, operations = [0][:0], 0
    for edge in edges:
        sums, products = state.sums[links.target[edge]], state.products[links.source[edge]]
        for head in range(fixed.heads):
            strength = strengths[edge, head]
            if strength != 0:
                first, strengths[edge, head] = head * fixed.group, 0
                operations += _add(sums, first, -np.int64(strength), products, first, fixed.message_shift, fixed.group)
        _mark(state.stale, links.target[edge], marked)
    return np.array(marked), operations


@kernel
def _attend(real: NDArray, senders: NDArray, scores: NDArray, node: int, head: int) -> None:
    """GAT's softmax over one node's edges, weighted by `real`, and in its place."""
    logits = np.full(len(real), -np.inf)
    for place in range(len(real)):
        if real[place]:
            logit = scores[senders[place], 0, head] + scores[node, 1, head]
            logits[place] = max(logit, ATTENTION_SLOPE * logit)
    real *= np.exp(logits - logits.max())
    real *= 1 / real.sum()


@kernel
def rewire(
    fixed: Fixed, state: NodeState, strengths: NDArray, lists: Lists, links: Links, factors: Factors, nodes: NDArray
) -> tuple[NDArray, int, int]:
    """Round the edges into these nodes afresh, as `QuantisedLayer.wire` does, and correct the sums for each that moved.

    Returns the nodes newly made stale, the operations along edges, and the largest gain.
    """
    marked, operations, largest = [0][:0], 0, 0
    # Place 0 is the node's own path, and its edges follow.
    edges, senders, real = np.zeros(64, np.int64), np.zeros(64, np.int64), np.zeros(64)
    for node in nodes:
        count, edge, senders[0] = 1, lists.first_in[node], node
        while edge:
            if count == len(edges):
                edges, senders = np.concatenate((edges, edges)), np.concatenate((senders, senders))
                real = np.zeros(2 * count)
            if fixed.loops_are_edges or links.source[edge] != node:
                edges[count], senders[count], count = edge, links.source[edge], count + 1
            edge = links.next_in[edge]
        for head in range(fixed.heads):
            real[0] = factors.own[node]
            for place in range(1, count):
                real[place] = factors.receiver[node] * links.weight[edges[place]] * factors.sender[senders[place]]
            if fixed.attention.shape[1]:
                _attend(real[:count], senders, state.scores, node, head)
            gain = np.ceil(np.rint(real[:count].max() * fixed.edge_scale / TOP_EDGE * 1e6) / 1e6)
            gain = min(max(gain, fixed.least_gain), _LARGEST_GAIN)
            moved, state.gain[node, head], largest = gain != state.gain[node, head], gain, max(largest, int(gain))
            first = head * fixed.group
            for place in range(count):
                kept = strengths[edges[place]] if place else state.own_strength[node]
                strength = int(min(np.rint(real[place] * fixed.edge_scale / gain), TOP_EDGE))
                change = strength - kept[head]
                if change != 0:
                    products, column = state.products[senders[place]], first if place else fixed.own_column + first
                    operations += _add(
                        state.sums[node], first, change, products, column, fixed.message_shift, fixed.group
                    )
                    moved, kept[head] = True, strength
            if moved:
                _mark(state.stale, node, marked)
    return np.array(marked), operations, largest


@kernel
def settle(fixed: Fixed, state: NodeState, nodes: NDArray) -> tuple[NDArray, NDArray, NDArray, int]:
    """Work out these stale nodes' input currents, and run the populations wherever one moved.

    Returns the nodes where a spike count changed, and by how much; how many neurons ran, how many of them had
    an input current, and their prediction and error spikes; and the size of the largest input current.
    """
    changed, changes = np.empty(len(nodes), np.int64), np.zeros((len(nodes), *state.counts.shape[1:]), np.int32)
    count, ran, largest = 0, np.zeros(4, np.int64), 0
    for node in nodes:
        state.stale[node], any_changed = False, False
        for step in range(state.sums.shape[1]):
            sums, currents, counts = state.sums[node, step], state.currents[node, step], state.counts[node, step]
            for head in range(fixed.heads):
                gain = state.gain[node, head]
                for neuron in range(head * fixed.group, (head + 1) * fixed.group):
                    current = (((sums[neuron] >> fixed.sum_shift) * gain) >> fixed.gain_shift) + fixed.bias[neuron]
                    largest, current = max(largest, abs(current)), min(max(current, -INPUT_LIMIT), INPUT_LIMIT - 1)
                    row = current + INPUT_LIMIT
                    change = np.int32(fixed.outcomes[row, 0]) - np.int32(counts[neuron])
                    if change or current != currents[neuron]:
                        currents[neuron], counts[neuron] = current, fixed.outcomes[row, 0]
                        changes[count, step, neuron], any_changed = change, any_changed or change != 0
                        ran[0], ran[1] = ran[0] + 1, ran[1] + (current != 0)
                        ran[2], ran[3] = ran[2] + fixed.outcomes[row, 1], ran[3] + fixed.outcomes[row, 2]
        if any_changed:
            changed[count], count = node, count + 1
    return changed[:count], changes[:count], ran, largest
