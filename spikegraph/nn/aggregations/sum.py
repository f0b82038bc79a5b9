"""The neighbours' weighted sum, and the node itself through other weights (Morris et al. 2019). It can count."""

import torch
from torch import Tensor
from torch_geometric.nn import GraphConv

from spikegraph.nn.aggregations.sage import SageAggregation


class SumAggregation(SageAggregation):
    plain_reads_weights = True

    def normalise(self, edges: Tensor, weights: Tensor, nodes: int) -> Tensor:
        return torch.cat([weights, weights.new_ones(nodes)])

    def plain_layer(self, in_channels: int, out_channels: int, heads: int) -> GraphConv:
        return GraphConv(in_channels, out_channels)

    def plain_parameters(self, layer: GraphConv) -> tuple[Tensor, Tensor, None]:
        return torch.cat([layer.lin_rel.weight, layer.lin_root.weight]).t(), layer.lin_rel.bias, None
