"""The error and prediction populations: the only definition of SIGHT's dynamics."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import snntorch
import torch
from snntorch.surrogate import ATan
from torch import Tensor, nn

from spikegraph.engines.base import TABLE_SIZE, grid_drive
from spikegraph.settings import check_neurons


class Iteration(NamedTuple):
    error_spikes: Tensor
    prediction_spikes: Tensor


def _arctan_spike(overshoot: Tensor) -> Tensor:
    """snnTorch's default surrogate. Its own is a closure, which cannot be pickled."""
    return ATan.apply(overshoot, 2.0)


def _leaky(beta: float, threshold: float) -> snntorch.Leaky:
    neurons = snntorch.Leaky(float(beta), float(threshold), spike_grad=_arctan_spike, reset_mechanism="zero")
    # snnTorch lists every neuron for `utils.reset`, which would reach this model and keep it alive.
    snntorch.SpikingNeuron.instances.remove(neurons)
    return neurons


class Populations(nn.Module):
    """Two LIF populations that start from rest with Z = P and run `iterations` times:

        E = P - Z;   U = P + gamma * error(E);   Z = prediction(U)

    Nothing is kept between calls, so the outcome depends on the scalar drive P alone, and `table`
    can hold it for every value of the drive's grid.
    """

    def __init__(self, iterations: int, emit: str, beta: float, threshold: float, gamma: float) -> None:
        super().__init__()
        check_neurons(iterations, emit, beta, threshold, gamma)
        self.iterations, self.emit, self.gamma = iterations, emit, gamma
        self.error = _leaky(beta, threshold)
        self.prediction = _leaky(beta, threshold)
        self._tables: dict[str, tuple[tuple[object, ...], Tensor]] = {}

    @property
    def top_level(self) -> int:
        """The level that stands for a rate of 1."""
        return self.iterations if self.emit == "count" else 1

    def trace(self, drive: Tensor) -> Iterator[Iteration]:
        error_voltage, prediction_voltage, estimate = torch.zeros_like(drive), torch.zeros_like(drive), drive
        try:
            for _ in range(self.iterations):
                error_spikes, error_voltage = self.error(drive - estimate, error_voltage)
                estimate, prediction_voltage = self.prediction(drive + self.gamma * error_spikes, prediction_voltage)
                yield Iteration(error_spikes, estimate)
        finally:
            # Leaky stores its last voltage, and with it an autograd graph that deepcopy refuses.
            for neurons in (self.error, self.prediction):
                neurons.mem = neurons.reset = neurons.threshold.new_zeros(0)

    def forward(self, drive: Tensor) -> Tensor:
        """The emitted level: the last prediction spike, or the count of them."""
        level = torch.zeros_like(drive)
        for iteration in self.trace(drive):
            level = level + iteration.prediction_spikes if self.emit == "count" else iteration.prediction_spikes
        return level

    def table(self) -> Tensor:
        """`forward` at each grid value, as uint8."""
        return self._tabulated("levels", lambda drive: self(drive).to(torch.uint8))

    def error_table(self) -> Tensor:
        """The error population's spike count at each grid value, as uint8."""
        return self._tabulated(
            "errors",
            lambda drive: torch.stack([each.error_spikes for each in self.trace(drive)]).sum(0).to(torch.uint8),
        )

    def slope_table(self) -> Tensor:
        """The derivative of `forward` at each grid value, through snnTorch's surrogate and all the iterations."""

        @torch.enable_grad()
        def slopes(drive: Tensor) -> Tensor:
            return torch.autograd.grad(self(drive.requires_grad_()).sum(), drive)[0]

        return self._tabulated("slopes", slopes)

    @torch.no_grad()
    def _tabulated(self, name: str, outcome: Callable[[Tensor], Tensor]) -> Tensor:
        """Rebuilt when a neuron parameter has changed."""
        parameters = [
            getattr(neurons, name) for neurons in (self.error, self.prediction) for name in ("beta", "threshold")
        ]
        device = parameters[0].device
        # Reading a value off the CPU would stall the device, so there a tensor's identity stands for it.
        marks = [value.item() if value.is_cpu else (value.data_ptr(), value._version) for value in parameters]
        key = (self.iterations, self.emit, self.gamma, device, *marks)
        if name not in self._tables or self._tables[name][0] != key:
            check_neurons(self.iterations, self.emit, parameters[2].item(), parameters[3].item(), self.gamma)
            self._tables[name] = key, outcome(grid_drive(torch.arange(TABLE_SIZE, device=device)))
        return self._tables[name][1]

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, emit={self.emit!r}, gamma={self.gamma}"
