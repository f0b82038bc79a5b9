"""One SIGHT layer."""

import torch
from torch import Tensor, nn

from spikegraph import engines
from spikegraph.engines.base import Layer
from spikegraph.engines.sparse import SparseMatrix
from spikegraph.errors import InputError
from spikegraph.nn.graph import normalised_adjacency
from spikegraph.nn.populations import Populations
from spikegraph.settings import require_count

# In units of the threshold. The populations are silent below a drive of about 0.12, so a layer starts at that edge.
START_DRIVE = 0.1
START_SPREAD = 0.05
WINDOW_SHARPNESS = 10


class SightConv(nn.Module):
    """A graph convolution, P = Â X W + b, that drives an error and a prediction population.

    Gradients are those of the rate model: the slope of the output against P is taken to be `window(P)`.

    Shapes:
        x: [nodes, in_channels] for one step, or [steps, nodes, in_channels]; spikes or any real values.
        edge_index: [2, edges]. edge_weight: [edges], optional.
        Returns x's shape with out_channels last: 0 or 1, or for emit="count" multiples of 1 / iterations.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        iterations: int = 20,
        emit: str = "count",
        beta: float = 0.9,
        threshold: float = 1.0,
        gamma: float = 0.5,
    ) -> None:
        super().__init__()
        require_count("in_channels", in_channels)
        require_count("out_channels", out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.populations = Populations(iterations, emit, beta, threshold, gamma)
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels))
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    @property
    def _threshold(self) -> Tensor:
        return self.populations.prediction.threshold

    @torch.no_grad()
    def reset_parameters(self, generator: torch.Generator | None = None) -> None:
        # Drawn on the CPU, so that a seed gives the same start on every device.
        self.weight.copy_(nn.init.xavier_uniform_(torch.empty(self.weight.shape), generator=generator))
        self.bias.copy_(START_DRIVE * self._threshold)

    @torch.no_grad()
    def _scale_to(self, inputs: SparseMatrix | Tensor, adjacency: SparseMatrix) -> None:
        """Start every neuron at the edge of firing on these input rates. A deep network is otherwise silent."""
        summed = adjacency @ (inputs @ self.weight)
        spread, mean = torch.std_mean(summed, dim=0, correction=0)
        # A neuron whose drive is the same at every node has no spread to scale by.
        gain = torch.where(spread > 1e-3 * mean.abs() + 1e-8, START_SPREAD * self._threshold / spread, 1.0)
        self.weight *= gain
        self.bias.copy_(START_DRIVE * self._threshold - gain * mean)

    def _drive(self, inputs: SparseMatrix | Tensor, adjacency: SparseMatrix) -> Tensor:
        """The drive is linear in the input, so mean input rates give the mean drive."""
        return adjacency @ (inputs @ self.weight) + self.bias

    def window(self, drive: Tensor) -> Tensor:
        """A smooth window over the drives at which the populations respond: 0 to the threshold."""
        sharpened = drive * (WINDOW_SHARPNESS / self._threshold)
        return torch.sigmoid(sharpened) * torch.sigmoid(WINDOW_SHARPNESS - sharpened)

    def _with_gradient(self, rates: Tensor, drive: Tensor, gain: Tensor | float = 1.0) -> Tensor:
        return rates + (drive - drive.detach()) * (self.window(drive.detach()) * gain)

    def _bind(self, adjacency: SparseMatrix, scale: float) -> Layer:
        if self.weight.dtype != torch.float32:
            raise InputError(f"SIGHT computes in float32, and the model is {self.weight.dtype}. Call model.float().")
        return Layer(adjacency, self.weight, self.bias, scale, self.populations, self.populations.table())

    def forward(
        self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None, *, engine: str = "auto"
    ) -> Tensor:
        if x.dim() not in (2, 3) or x.shape[-1] != self.in_channels or 0 in x.shape:
            raise InputError(
                f"x must have shape [nodes, {self.in_channels}] or [steps, nodes, {self.in_channels}], "
                f"not {list(x.shape)}."
            )
        values = x.to_dense().float()
        if not values.isfinite().all():
            raise InputError(f"x is not finite at {(~values.isfinite()).nonzero()[0].tolist()}.")
        steps = values.reshape(-1, *x.shape[-2:])
        adjacency = normalised_adjacency(edge_index, edge_weight, x.shape[-2])
        with torch.no_grad():
            levels = engines.select(engine, x.device).run(self._bind(adjacency, 1.0), steps)
        rates = levels / self.populations.top_level
        if torch.is_grad_enabled():
            rates = self._with_gradient(rates, torch.stack([self._drive(step, adjacency) for step in steps]))
        return rates if x.dim() == 3 else rates[0]

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"
