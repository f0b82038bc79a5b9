"""A layer's two snnTorch populations, which a user may alter or replace."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from spikegraph import migrations, state_records
from spikegraph.errors import InputError, require_choice
from spikegraph.neurons import dynamics, modules
from spikegraph.neurons.dynamics import grid_index
from spikegraph.neurons.pair import Integrator, Neuron, Pair
from spikegraph.settings import LAYER_PRESET, NeuronSettings

_RECORDED = ("gamma", "iterations", "emit")  # the modules' own buffers hold the rest


class Populations(nn.Module):
    """`given` holds neuron settings. They override the defaults, and what a loaded state_dict records."""

    def __init__(self, given: Mapping[str, Any]) -> None:
        super().__init__()
        self.given = {require_choice("setting", name, LAYER_PRESET): value for name, value in given.items()}
        self._pair = pair = Pair.from_settings(NeuronSettings.of(LAYER_PRESET | self.given))
        self.gamma, self.iterations, self.emit = pair.gamma, pair.iterations, pair.emit
        self.error, self.prediction = modules.build(pair.error), modules.build(pair.prediction)
        self._described: tuple[object, ...] = ()

    @property
    def pair(self) -> Pair:
        """The description of the modules as they now are."""
        wiring = self.gamma, self.iterations, self.emit
        if self._described != (now := (wiring, modules.fingerprint(self.error), modules.fingerprint(self.prediction))):
            pair = Pair(modules.describe_error(self.error), modules.describe(self.prediction, "prediction"), *wiring)
            drive = dynamics.every_drive(next(self.buffers()).device)
            if not dynamics.emitted(pair, self._trace(pair, drive)).equal(dynamics.tabulate(pair, drive.device).levels):
                raise InputError(f"The populations do not fire as {pair} does. Check their spike_grad.")
            self._pair, self._described = pair, now
        return self._pair

    def _trace(self, pair: Pair, drive: Tensor) -> Iterator[dynamics.Iteration]:
        return dynamics.iterate(
            pair, drive, *(modules.from_rest(each, drive) for each in (self.error, self.prediction))
        )

    def trace(self, drive: Tensor) -> Iterator[dynamics.Iteration]:
        return self._trace(self.pair, drive)

    def forward(self, drive: Tensor) -> Tensor:
        return dynamics.emitted(self.pair, self.trace(drive))

    def _tables(self) -> dynamics.Tables:
        return dynamics.tabulate(self.pair, self.prediction.get_buffer("threshold").device)

    def table(self) -> Tensor:
        """`forward` at each drive of the grid, as uint8."""
        return self._tables().levels

    def error_rate(self, drive: Tensor) -> Tensor:
        """For each row of [nodes, width] drives, the fraction of the error population's updates that end in a spike."""
        table = self.error_table().float() / self.iterations
        blocks = (table.index_select(0, grid_index(block).flatten()).view_as(block) for block in drive.split(2048))
        return torch.cat([block.mean(1) for block in blocks])

    def error_table(self) -> Tensor:
        return self._tables().error_spikes

    def with_surrogate_gradient(self, drive: Tensor, by_table: bool) -> Tensor:
        """The levels, differentiable through all the iterations. Like them, the slope depends on the drive alone."""
        index, change = dynamics.grid_index(drive.detach()), drive - drive.detach()
        if not by_table:
            return self(dynamics.grid_drive(index) + change)
        levels = self(grid := dynamics.every_drive(drive.device).requires_grad_())
        tables = levels.detach(), torch.autograd.grad(levels.sum(), grid)[0]
        level, slope = (table.index_select(0, index.flatten()).view_as(drive) for table in tables)
        return level.addcmul_(change, slope)

    def get_extra_state(self) -> Tensor:
        return state_records.encode({name: getattr(self.pair, name) for name in _RECORDED})

    def set_extra_state(self, state: Tensor) -> None:
        settings = state_records.decode(state) | self.given
        self.gamma, self.iterations, self.emit = (settings[name] for name in _RECORDED)

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
        migrations.update_cell(state, prefix)
        if f"{prefix}error.beta" in state:
            # The stored buffers are those of one kind of error neuron, and it is loaded next.
            if (integrating := f"{prefix}error.alpha" in state) != hasattr(self.error, "alpha"):
                kind = Integrator if integrating else Neuron
                self.error = modules.build(kind(1.0, 1.0)).to(next(self.buffers()))
        super()._load_from_state_dict(state, prefix, *rest)

    def extra_repr(self) -> str:
        return f"iterations={self.iterations}, emit={self.emit!r}, gamma={self.gamma}"
