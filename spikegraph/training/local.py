"""SIGHT's local learning rule."""

import torch
from torch import Tensor

from spikegraph.engines.sparse import SparseMatrix
from spikegraph.nn.graph import EncodedGraph
from spikegraph.nn.sight import Sight
from spikegraph.nn.simulation import Activity


@torch.no_grad()
def local_update(model: Sight, graph: EncodedGraph, activity: Activity, labels: Tensor) -> None:
    """Write each parameter's update to its `grad`, for labels at the graph's output nodes.

    From the top down, with H the mean rates and P the mean drives of one spiking pass:

        R_out = Y - softmax(logits)
        R_l   = (residual fed back from the layer above) * window(P_l)
        dW_l  = (Â H_{l-1})ᵀ R_l

    This equals the gradient of the rate model. Residuals here have the opposite sign, as optimisers expect.
    """
    top = activity.rates[-1]
    smoothing = model.settings.label_smoothing
    classes = torch.arange(model.out_channels, device=labels.device)
    target = (labels[:, None] == classes) * (1 - smoothing) + smoothing / model.out_channels
    residual = (model.readout(top).softmax(1) - target) / len(labels)
    model.readout.weight.grad = residual.t() @ top
    model.readout.bias.grad = residual.sum(0)
    feedback = residual @ model.readout.weight
    for depth, layer in reversed(list(enumerate(model.layers))):
        inputs: SparseMatrix | Tensor = activity.rates[depth - 1] if depth else activity.inputs
        adjacency = graph.adjacencies[depth]
        if model.settings.rate_penalty:
            feedback += model.settings.rate_penalty / feedback.numel()
        residual = feedback.mul_(layer.window(layer._drive(inputs, adjacency))).mul_(activity.gains[depth])
        at_sources = adjacency.t() @ residual
        layer.weight.grad = inputs.t() @ at_sources
        layer.bias.grad = residual.sum(0)
        if depth:
            feedback = at_sources @ layer.weight.t()
