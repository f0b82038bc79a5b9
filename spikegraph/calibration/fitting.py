"""The optimisers that calibrators share. Each gives one result for one input."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from spikegraph.support.errors import InputError

State = dict[str, Tensor]
FOLDS = 5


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
def descend(loss: Callable[[State], Tensor], start: State, decay: float | Tensor, epochs: Sequence[int]) -> list[State]:
    """Adam, for a small network: the parameters after each number of `epochs`.

    The decay pulls towards the start, which gives the global temperature. It may differ along the last dimension.
    """
    moves = {name: torch.zeros_like(value, requires_grad=True) for name, value in start.items()}
    optimiser, found = torch.optim.Adam(moves.values(), lr=0.01, fused=True), []
    for epoch in range(1, max(epochs) + 1):
        for move in moves.values():
            move.grad = decay * move.detach()
        loss({name: start[name] + move for name, move in moves.items()}).backward()
        optimiser.step()
        if epoch in epochs:
            found.append({name: start[name] + move.detach() for name, move in moves.items()})
    return found
