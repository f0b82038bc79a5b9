"""SIGHT's local learning rule."""

import torch
from torch import Tensor

from spikegraph.engines.matrices import Matrix, SparseMatrix
from spikegraph.nn.backbones import paths_of
from spikegraph.nn.conv import SightConv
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
        inputs: Matrix | Tensor = activity.rates[depth - 1] if depth else activity.inputs
        adjacency = graph.adjacencies[depth]
        if model.settings.rate_penalty:
            # In proportion to the share of neurons that fired, so that it fades before the layer falls silent.
            rho = activity.rates[depth].count_nonzero() / (feedback.numel() * (1 - model.settings.hidden_dropout))
            feedback += model.settings.rate_penalty * rho / feedback.numel()
        residual = feedback.mul_(layer.window(layer._drive(inputs, adjacency))).mul_(activity.gains[depth])
        at_sources = _send_back(layer, residual, inputs, adjacency)
        layer.weight.grad = inputs.t() @ at_sources
        layer.bias.grad = residual.sum(0)
        if depth:
            feedback = at_sources @ layer.weight.t()


def _send_back(layer: SightConv, residual: Tensor, inputs: Matrix | Tensor, adjacency: SparseMatrix) -> Tensor:
    """The residual at the sources' messages. GAT's attention takes its own update on the way."""
    if layer.attention is None:
        return (paths_of(layer.backbone, adjacency).t() @ residual).view(adjacency.pattern.width, -1)
    messages = (inputs @ layer.weight).requires_grad_()
    with torch.enable_grad():
        gathered = layer._gather(messages, adjacency)
    at_sources, layer.attention.grad = torch.autograd.grad(gathered, (messages, layer.attention), residual)
    return at_sources
