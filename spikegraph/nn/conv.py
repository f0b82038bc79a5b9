"""One SIGHT layer."""

import torch
from torch import Tensor, nn

from spikegraph import engines
from spikegraph.engines.base import Layer
from spikegraph.engines.matrices import Matrix, SparseMatrix
from spikegraph.errors import InputError, require_choice
from spikegraph.nn.backbones import attention_scores, build_adjacency, gather, paths_of
from spikegraph.nn.populations import Populations
from spikegraph.settings import BACKBONES, require_count

# In units of `SightConv._unit`. The populations are silent below a drive of about 0.12, so a layer starts at that edge.
START_DRIVE = 0.1
START_SPREAD = 0.05
WINDOW_SHARPNESS = 10
_USUAL_ONSET = 0.125
_WINDOW_REACH = 20  # further out the window would give subnormal floats, which are slow


class SightConv(nn.Module):
    """A graph convolution, P = Â X W + b, that drives an error and a prediction population.

    `backbone` is "gcn", "sage" or "gat". GAT has `heads` heads, and computes its attention once, from the
    mean of x over the steps. Gradients are those of the rate model: the slope of the output against P is
    taken to be `window(P)`.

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
        backbone: str = "gcn",
        heads: int = 4,
        iterations: int = 20,
        emit: str = "count",
        beta: float = 0.9,
        threshold: float = 1.0,
        gamma: float = 0.5,
    ) -> None:
        super().__init__()
        require_count("in_channels", in_channels)
        require_count("out_channels", out_channels)
        require_choice("backbone", backbone, BACKBONES)
        require_count("heads", heads)
        if backbone == "gat" and out_channels % heads:
            raise InputError(f"A GAT layer's width must be a multiple of its {heads} heads, and is {out_channels}.")
        self.in_channels, self.out_channels, self.backbone = in_channels, out_channels, backbone
        self._group = out_channels // heads if backbone == "gat" else out_channels
        self.populations = Populations(iterations, emit, beta, threshold, gamma)
        self.weight = nn.Parameter(torch.empty(in_channels, out_channels * (2 if backbone == "sage" else 1)))
        self.attention = nn.Parameter(torch.empty(2, heads, self._group)) if backbone == "gat" else None
        self.bias = nn.Parameter(torch.empty(out_channels))
        self.reset_parameters()

    @property
    def _threshold(self) -> Tensor:
        return self.populations.prediction.threshold

    @property
    def _unit(self) -> Tensor:
        """The scale of the drives that matter: the threshold, or more where few iterations need a stronger drive."""
        onset = (
            self._threshold
            / (
                self.populations.prediction.beta ** torch.arange(self.populations.iterations, device=self.bias.device)
            ).sum()
        )
        return torch.maximum(self._threshold, onset / _USUAL_ONSET)

    @torch.no_grad()
    def reset_parameters(self, generator: torch.Generator | None = None) -> None:
        # Drawn on the CPU, so that a seed gives the same start on every device.
        self.weight.copy_(nn.init.xavier_uniform_(torch.empty(self.weight.shape), generator=generator))
        self.bias.copy_(START_DRIVE * self._unit)
        if self.attention is not None:
            self.attention.copy_(torch.empty(self.attention.shape).normal_(0, self._group**-0.5, generator=generator))

    @torch.no_grad()
    def _scale_to(self, inputs: Matrix | Tensor, adjacency: SparseMatrix) -> None:
        """Start every neuron at the edge of firing on these input rates. A deep network is otherwise silent."""
        summed = self._drive(inputs, adjacency) - self.bias
        spread, mean = torch.std_mean(summed, dim=0, correction=0)
        # A neuron whose drive is the same at every node has no spread to scale by.
        gain = torch.where(spread > 1e-3 * mean.abs() + 1e-8, START_SPREAD * self._unit / spread, 1.0)
        self.weight.view(-1, self.out_channels).mul_(gain)
        self.bias.copy_(START_DRIVE * self._unit - gain * mean)

    def _scores(self, inputs: Matrix | Tensor) -> Tensor:
        assert self.attention is not None
        return attention_scores(inputs @ self.weight, self.attention)

    def _gather(self, messages: Tensor, adjacency: SparseMatrix) -> Tensor:
        scores = None if self.attention is None else attention_scores(messages, self.attention)
        return gather(paths_of(self.backbone, adjacency, scores), messages, self.out_channels)

    def _drive(self, inputs: Matrix | Tensor, adjacency: SparseMatrix) -> Tensor:
        """The drive is linear in the input, so mean input rates give the mean drive."""
        return self._gather(inputs @ self.weight, adjacency) + self.bias

    def window(self, drive: Tensor) -> Tensor:
        """A smooth window over the drives at which the populations respond: 0 to the threshold."""
        sharpness = WINDOW_SHARPNESS / self._unit
        sharpened = (drive.detach() * sharpness).clamp_(-_WINDOW_REACH, WINDOW_SHARPNESS + _WINDOW_REACH)
        return torch.sigmoid(sharpness * self._threshold - sharpened).mul_(sharpened.sigmoid_())

    def _with_gradient(self, rates: Tensor, drive: Tensor, gain: Tensor | float = 1.0) -> Tensor:
        return rates + (drive - drive.detach()) * (self.window(drive.detach()) * gain)

    def _bind(self, adjacency: SparseMatrix, scale: float, scores: Tensor | None) -> Layer:
        if self.weight.dtype != torch.float32:
            raise InputError(f"SIGHT computes in float32, and the model is {self.weight.dtype}. Call model.float().")
        paths = paths_of(self.backbone, adjacency, scores)
        return Layer(paths, self._group, self.weight, self.bias, scale, self.populations, self.populations.table())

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
        adjacency = build_adjacency(self.backbone, edge_index, edge_weight, x.shape[-2])
        layer = self._bind(adjacency, 1.0, None if self.attention is None else self._scores(steps.mean(0)))
        with torch.no_grad():
            rates = engines.select(engine, x.device).run(layer, steps) / self.populations.top_level
        if torch.is_grad_enabled():
            drives = [gather(layer.paths, step @ self.weight, self.out_channels) + self.bias for step in steps]
            rates = self._with_gradient(rates, torch.stack(drives))
        return rates if x.dim() == 3 else rates[0]

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, backbone={self.backbone!r}"
