"""The time constants of a layer's synaptic traces."""

import torch
from torch import Tensor, nn


class Traces(nn.Module):
    """trace = a * trace + (1 - a) * input, with a = exp(-1 / time constant)."""

    log_time_constants: Tensor  # so that a step of learning changes a short and a long one by the same fraction

    def __init__(self, time_constants: tuple[float, ...], learned: bool) -> None:
        super().__init__()
        self._start = torch.tensor(time_constants, dtype=torch.float32).log()
        if learned:
            self.log_time_constants = nn.Parameter(self._start.clone())
        else:
            self.register_buffer("log_time_constants", self._start.clone())

    @torch.no_grad()
    def reset_parameters(self) -> None:
        self.log_time_constants.copy_(self._start)

    @property
    def time_constants(self) -> list[float]:
        """In steps."""
        return self.log_time_constants.exp().tolist()

    def decays(self) -> Tensor:
        return (-(-self.log_time_constants).exp()).exp()
