"""SIGHT's learning rules. Each writes every parameter's `grad`, from one pass and the loss of its top rates."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from spikegraph.nn.passes import Pass

_BLOCK_NODES = 2**14  # small enough for the allocator to reuse

Loss = Callable[[Tensor], Tensor]


def _penalty_slope(simulated: Pass, penalty: float, rates: Tensor) -> Tensor:
    """In proportion to the fraction of neurons that fired, so that it fades before the layer falls silent."""
    fired = torch.stack([block.sign().sum() for block in rates.detach().split(_BLOCK_NODES)]).sum()
    return penalty * (fired / (rates.numel() * (1 - simulated.dropout.hidden))) / rates.numel()


@torch.no_grad()
def local_update(simulated: Pass, loss: Loss, penalty: float) -> None:
    """From the top down, with H the mean rates and P the mean drives of one spiking pass:

        R_out = Y - softmax(logits)
        R_l   = (residual fed back from the layer above) * window(P_l)
        dW_l  = (Â H_{l-1})ᵀ R_l

    This equals the gradient of the rate model. Residuals here have the opposite sign, as optimisers expect.
    """
    top = simulated.activity[-1].detach().requires_grad_()
    with torch.enable_grad():
        loss(top).backward()  # through the task's head alone
    for residual in simulated.sweep(top.grad, partial(_penalty_slope, simulated, penalty) if penalty else None):
        conv = simulated.convs[residual.depth]
        conv.weight.grad = simulated.activity[residual.depth].t() @ residual.at_messages
        conv.bias.grad = residual.at_neurons.sum(0)
        if conv.attention is not None:
            conv.attention.grad = residual.at_attention


@torch.enable_grad()
def backpropagate(simulated: Pass, loss: Loss, penalty: float) -> None:
    """Through every step and iteration, by snnTorch's surrogate gradient, for comparison. Memory grows with T."""
    rates = simulated.unrolled()
    costs = [_penalty_slope(simulated, penalty, each) * each.sum() for each in rates if penalty]
    sum(costs, loss(rates[-1])).backward()
