"""How GCN, GraphSAGE and GAT layers gather messages, with PyG's conventions.

An adjacency is [targets, sources], and the first entry of each row is the node itself.
"""

import torch
from torch import Tensor
from torch.nn.functional import leaky_relu
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import softmax

from spikegraph.data.checks import check_edges
from spikegraph.engines.matrices import Pattern, SparseMatrix, ragged_ranges

ATTENTION_SLOPE = 0.2


def build_adjacency(backbone: str, edge_index: Tensor, edge_weight: Tensor | None, nodes: int) -> SparseMatrix:
    """Messages flow from edge_index[0] to edge_index[1]. Edge weights scale GraphSAGE's mean and GAT's attention."""
    check_edges(edge_index, nodes, edge_weight)
    edges = edge_index.long()
    weights = (
        torch.ones(edges.shape[1], dtype=torch.float32, device=edges.device)
        if edge_weight is None
        else edge_weight.float()
    )
    every_node = torch.arange(nodes, device=edges.device)
    if backbone == "gcn":
        edges, weights = gcn_norm(edges, weights, nodes)  # which puts one loop for each node at the end
    else:
        if backbone == "sage":
            totals = weights.new_zeros(nodes).index_add(0, edges[1], weights)
            weights = weights / totals.where(totals > 0, 1.0)[edges[1]]
        else:
            edges, weights = edges[:, edges[0] != edges[1]], weights[edges[0] != edges[1]]
        edges, weights = torch.cat([edges, every_node.expand(2, -1)], 1), torch.cat([weights, weights.new_ones(nodes)])
    sources, targets = edges
    places = (targets * (nodes + 1)).add_(sources).add_(1)
    places[-nodes:] = every_node * (nodes + 1)
    places, order = places.sort(stable=True)
    offsets = torch.searchsorted(places, torch.arange(nodes + 1, device=edges.device) * (nodes + 1))
    return SparseMatrix(Pattern(offsets, sources.index_select(0, order), nodes), weights.index_select(0, order))


def paths_of(backbone: str, adjacency: SparseMatrix, scores: Tensor | None = None) -> SparseMatrix:
    """The matrix that takes groups of the sources' messages to groups of the targets' neurons.

    GraphSAGE's messages are [for neighbours, for the node itself]. GAT has one group for each head, and
    needs `scores` from `attention_scores`.
    """
    pattern = adjacency.pattern
    if backbone == "gcn":
        return adjacency
    if backbone == "sage":
        if "sage" not in pattern.derived:
            columns = 2 * pattern.columns
            columns[pattern.offsets[:-1]] += 1
            pattern.derived["sage"] = Pattern(pattern.offsets, columns, 2 * pattern.width)
        return SparseMatrix(pattern.derived["sage"], adjacency.values)
    assert scores is not None
    heads = scores.shape[2]
    if heads not in pattern.derived:
        pattern.derived[heads] = *_one_row_for_each_head(pattern, heads), pattern.rows()
    by_head, order, rows = pattern.derived[heads]
    as_target = scores[:, 1].index_select(0, pattern.columns[pattern.offsets[:-1]])
    liking = leaky_relu(
        scores[:, 0].index_select(0, pattern.columns) + as_target.index_select(0, rows), ATTENTION_SLOPE
    )
    attention = softmax(liking + adjacency.values.clamp_min(1e-30).log()[:, None], rows, num_nodes=pattern.height)
    return SparseMatrix(by_head, attention.flatten().index_select(0, order))


def attention_scores(messages: Tensor, attention: Tensor) -> Tensor:
    """[nodes, 2, heads]: each node's score as a source and as a target. `attention` is [2, heads, group]."""
    return torch.einsum("nhc,rhc->nrh", messages.unflatten(1, attention.shape[1:]), attention)


def gather(paths: SparseMatrix, messages: Tensor, width: int) -> Tensor:
    """Each target's sum of messages, [targets, width]."""
    return (paths @ messages.reshape(paths.pattern.width, -1)).view(-1, width)


def _one_row_for_each_head(pattern: Pattern, heads: int) -> tuple[Pattern, Tensor]:
    """The pattern on (node, head) pairs, and where its entries are in a flat [entries, heads] tensor."""
    starts, lengths = (each.repeat_interleave(heads) for each in (pattern.offsets[:-1], pattern.offsets.diff()))
    offsets, entries = ragged_ranges(starts, lengths, len(pattern.columns) * heads)
    head = torch.repeat_interleave(lengths, output_size=len(entries)) % heads
    return Pattern(offsets, pattern.columns[entries] * heads + head, pattern.width * heads), entries * heads + head
