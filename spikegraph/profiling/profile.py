"""A model's spike rates, operations and estimated energy on one graph."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from spikegraph.data.records import Graph, Names
from spikegraph.export.quantise import quantise, quantise_readout
from spikegraph.nn.sight import Sight
from spikegraph.profiling.costs import COST_MODELS, HEADLINE, Costs, read_costs
from spikegraph.profiling.events import Events, Firing, Operations, count_events
from spikegraph.profiling.plain import BASELINES, PlainCounter
from spikegraph_hardware import reference
from spikegraph_hardware.network import Network


@dataclass(frozen=True, repr=False)
class Profile:
    """The outcome of `sg.profile`. Energy is an estimate from counted events. docs/energy.md has the method."""

    _network: Network
    _data: Data
    _events: Events
    _baselines: dict[str, Operations]
    _costs: dict[str, Costs]

    def summary(self) -> dict[str, Any]:
        """What `spikegraph profile --json` prints."""
        events = self._events
        energy = {name: self._energy(costs) for name, costs in self._costs.items()}
        emitted = [layer["emitted"] for layer in events.layers]
        totals = {name: sum(getattr(stage, name) for stage in events.stages.values()) for name in asdict(Operations())}
        return {
            "rho": sum(sum(each.spikes) for each in emitted) / sum(each.chances * len(each.spikes) for each in emitted),
            **{f"{name}_joules": energy[HEADLINE][f"{name}_joules"] for name in ("energy", *BASELINES)},
            "spikes": sum(events.inputs.spikes)
            + sum(sum(layer[name].spikes) for layer in events.layers for name in ("prediction", "error")),
            "synaptic_operations": totals["adds"] + totals["multiply_adds"],
            "neuron_updates": totals["active_updates"] + totals["inactive_updates"],
            "input": _rates(events.inputs),
            "layers": [{name: _rates(firing) for name, firing in layer.items()} for layer in events.layers],
            "operations": {name: asdict(stage) for name, stage in events.stages.items()},
            "cost_models": energy,
        }

    def spike_trains(self, node: str | int) -> list[NDArray]:
        """For each layer, the node's spikes as [steps, iterations, 2, width]: error, then prediction."""
        return reference.spike_trains(self._network, Names.of(self._data).row_of(node))

    def _energy(self, costs: Costs) -> dict[str, Any]:
        stages = {name: costs.joules(stage) for name, stage in self._events.stages.items()}
        baselines = {f"{name}_joules": costs.joules(operations) for name, operations in self._baselines.items()}
        uncovered = sum(stage.multiply_adds for stage in self._events.stages.values()) * (
            not costs.covers_multiplication
        )
        return {"energy_joules": sum(stages.values()), **baselines, "stages": stages, "uncovered_operations": uncovered}


def _rates(firing: Firing) -> dict[str, Any]:
    by_step = [spikes / firing.chances for spikes in firing.spikes]
    return {"spikes": sum(firing.spikes), "rho": firing.rho, "rho_by_step": by_step}


@torch.no_grad()
def profile_model(model: Sight, data: Data, seed: int, costs: Sequence[str | Path] = ()) -> Profile:
    chosen = {str(name): COST_MODELS.get(str(name)) or read_costs(Path(name)) for name in costs}
    prices = {HEADLINE: COST_MODELS[HEADLINE]} | (chosen or COST_MODELS)
    encoded = model.encode(graph := Graph.of(data, model.in_channels))
    network, _ = quantise(model, encoded, seed)
    events = count_events(network, quantise_readout(model, encoded), drawn=model.settings.inputs.encoding != "graded")
    return Profile(network, data, events, PlainCounter(graph, model.out_channels).baselines(), prices)
