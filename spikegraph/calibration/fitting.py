"""The optimisers that calibrators share. Each gives one result for one input."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from spikegraph.errors import InputError

State = dict[str, Tensor]
FOLDS, _EPOCHS = 5, 200


def require_weight(name: str, value: float | None) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value < math.inf):
        raise InputError(f"{name} must be a finite number of at least 0, not {value!r}.")


def folds_of(count: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(0)) % FOLDS


def sample_of(count: int, most: int) -> Tensor:
    """Every position, or `most` of them at random."""
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0)) if count > most else torch.arange(count)
    return order[:most]


def random_weights(inputs: int, outputs: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return (2 * torch.rand(inputs, outputs, generator=generator, dtype=torch.float64) - 1) / math.sqrt(inputs)


@torch.enable_grad()
def minimise(loss: Callable[[State], Tensor], start: State) -> State:
    """L-BFGS, for a convex loss."""
    state = {name: value.clone().requires_grad_() for name, value in start.items()}
    optimiser = torch.optim.LBFGS(state.values(), max_iter=200, tolerance_grad=1e-6, line_search_fn="strong_wolfe")

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss(state)
        value.backward()
        return value.detach()

    optimiser.step(closure)
    return {name: value.detach() for name, value in state.items()}


@torch.enable_grad()
def descend(logits: Callable[[State], Tensor], labels: Tensor, start: State, decay: float) -> State:
    """Adam, for a small network. The decay pulls towards the start, which gives the global temperature."""
    moves = {name: torch.zeros_like(value, requires_grad=True) for name, value in start.items()}
    optimiser = torch.optim.Adam(moves.values(), lr=0.01, weight_decay=decay, fused=True)
    for _ in range(_EPOCHS):
        optimiser.zero_grad()
        cross_entropy(logits({name: start[name] + move for name, move in moves.items()}), labels).backward()
        optimiser.step()
    return {name: start[name] + move.detach() for name, move in moves.items()}
