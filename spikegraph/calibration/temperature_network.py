"""What CaGCN and GATS share: a network gives each node a temperature, and cross-validation chooses how to train it."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from spikegraph.calibration.base import Calibrator
from spikegraph.calibration.fitting import FOLDS, State, descend, folds_of, require_weight, sample_of
from spikegraph.calibration.inputs import Labelled
from spikegraph.settings import require_count
from spikegraph_hardware.calibration.readout import Readout

# The choices for cross-validation, most cautious first.
_DECAYS = (0.5, 0.05, 0.005, 0.0)
_EPOCHS = (10, 25, 50, 100, 200)
# The search costs in proportion to the calibration nodes' edges. Beyond so many, it takes a sample of the nodes.
_MOST_EDGES, _FEWEST_SAMPLED = 2**15, 100

# From parameters with a last dimension of copies to temperatures, [nodes, copies], as multiples of the global one.
Network = Callable[[State], Tensor]


def copies_of(state: State, count: int = 1) -> State:
    return {name: torch.stack([value] * count, dim=-1) for name, value in state.items()}


def nll_by_node(logits: Tensor, labels: Tensor) -> Tensor:
    """[nodes, copies], of logits [nodes, classes, copies]."""
    return cross_entropy(logits, labels[:, None].expand(-1, logits.shape[2]), reduction="none")


class TemperatureNetwork(Calibrator):
    """Chooses each option left out by the cross-validated NLL of the calibration nodes, then trains on them all."""

    def __init__(self, decay: float | None, epochs: int | None) -> None:
        super().__init__()
        require_weight("decay", decay)
        if epochs is not None:
            require_count("epochs", epochs)
        self._epochs: Sequence[int] = _EPOCHS if epochs is None else (epochs,)
        self._grid: dict[str, Sequence[float]] = {"decay": _DECAYS if decay is None else (decay,)}

    @abstractmethod
    def _start(self, classes: int) -> State:
        """Parameters that give every node about the global temperature."""

    @abstractmethod
    def _network(self, readout: Readout, known: Labelled) -> Network:
        """At the calibration nodes, in the precision of the logits."""

    def _losses(self, logits: Tensor, labels: Tensor, weights: dict[str, Tensor]) -> Tensor:
        """What training lowers, [nodes, copies]. `weights` has each copy's value of every option in the grid."""
        return nll_by_node(logits, labels)

    def _train(
        self, readout: Readout, known: Labelled, choices: list[dict[str, Any]], used: Tensor, epochs: Sequence[int]
    ) -> list[tuple[State, Tensor]]:
        """A copy for each choice, on its column of `used`. After each of `epochs`, their parameters and logits.

        Adam treats each number apart, so copies trained side by side end as they would alone, and far sooner.
        """
        network, own = self._network(readout, known), self._tempered(readout, known.index)
        weights = {name: own.new_tensor([choice[name] for choice in choices]) for name in self._grid}
        shares = used.to(own) / used.sum(0).clamp_min(1)

        def logits(state: State) -> Tensor:
            return own[:, :, None] / network(state)[:, None]

        def loss(state: State) -> Tensor:
            return (self._losses(logits(state), known.labels, weights) * shares).sum()

        start = copies_of({name: value.to(own) for name, value in self._start(own.shape[1]).items()}, len(choices))
        return [(state, logits(state)) for state in descend(loss, start, weights["decay"], epochs)]

    def _choose(self, readout: Readout, known: Labelled) -> dict[str, Any]:
        choices = [dict(zip(self._grid, values, strict=True)) for values in product(*self._grid.values())]
        options = [choice | {"epochs": epochs} for epochs in self._epochs for choice in choices]
        if len(options) == 1:
            return options[0]
        most = max(_FEWEST_SAMPLED, int(_MOST_EDGES / (1 + readout.degree[known.index.numpy()].mean())))
        known = known.at(sample_of(len(known.index), most))
        held = folds_of(len(known.index))[:, None] == torch.arange(FOLDS).repeat_interleave(len(choices))
        # This is most of the fit's arithmetic, so it is done in float32.
        trained = self._train(
            replace(readout, logits=readout.logits.astype(np.float32)), known, choices * FOLDS, ~held, self._epochs
        )
        by_copy = torch.stack([nll_by_node(logits, known.labels).where(held, 0).sum(0) for _, logits in trained])
        return options[int(by_copy.unflatten(1, (FOLDS, -1)).sum(1).nan_to_num(torch.inf).argmin())]

    def _fit(self, readout: Readout, known: Labelled) -> State:
        choice, everyone = self._choose(readout, known), torch.ones(len(known.index), 1)
        self.settings |= choice
        ((state, _),) = self._train(readout, known, [choice], everyone, [choice["epochs"]])
        return {name: value.squeeze(-1) for name, value in state.items()}
