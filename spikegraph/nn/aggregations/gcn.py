"""GCN (Kipf and Welling 2017): each edge is scaled by the degrees at both of its ends."""

from torch import Tensor
from torch_geometric.nn import GCNConv
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from spikegraph.nn.aggregations.base import Aggregation


class GcnAggregation(Aggregation):
    averages, plain_reads_weights = False, True

    def normalise(self, edges: Tensor, weights: Tensor, nodes: int) -> Tensor:
        return gcn_norm(edges, weights, nodes)[1]

    def plain_layer(self, in_channels: int, out_channels: int, heads: int) -> GCNConv:
        return GCNConv(in_channels, out_channels)

    def plain_parameters(self, layer: GCNConv) -> tuple[Tensor, Tensor, None]:
        return layer.lin.weight.t(), layer.bias, None
