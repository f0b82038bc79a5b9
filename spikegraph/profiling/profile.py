"""A model's spike rates, operations and estimated energy on one graph."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from spikegraph.data.records import Graph, Names
from spikegraph.profiling.costs import COST_MODELS, HEADLINE, Costs, read_costs
from spikegraph.profiling.events import Events, Firing, Operations, bundle_events
from spikegraph.profiling.plain import BASELINES, PlainCounter
from spikegraph_hardware import reference
from spikegraph_hardware.bundle import Bundle, Recording


@dataclass(frozen=True, repr=False)
class Profile:
    """The outcome of `sg.profile`. Energy is an estimate from counted events. docs/energy.md has the method."""

    _recording: Recording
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
        row = Names(self._recording.node_ids, [], []).row_of(node)
        return reference.spike_trains(self._recording.network, row)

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


def profile_of(bundle: Bundle, graph: Graph, costs: Sequence[str | Path] = ()) -> Profile:
    """`graph` is the one that the bundle is wired for."""
    chosen = {str(name): COST_MODELS.get(str(name)) or read_costs(Path(name)) for name in costs}
    prices, recording = {HEADLINE: COST_MODELS[HEADLINE]} | (chosen or COST_MODELS), bundle.require_recording()
    return Profile(
        recording, bundle_events(bundle), PlainCounter(graph, len(recording.readout.bias)).baselines(), prices
    )
