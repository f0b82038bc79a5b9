"""A model's spike rates, operations and estimated energy on one graph."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from spikegraph.data.records import Graph, Names
from spikegraph.profiling.costs import COST_MODELS, HEADLINE, Costs, read_costs
from spikegraph.profiling.events import Events, Firing, Operations, bundle_events
from spikegraph.profiling.plain import BASELINES, HEADLESS_BASELINES, PlainCounter, headless_baselines
from spikegraph_hardware import reference
from spikegraph_hardware.bundle import Bundle, Recording


@dataclass(frozen=True, repr=False)
class Profile:
    """The outcome of `sg.profile`. Energy is an estimate from counted events. docs/energy.md has the method."""

    _recording: Recording | None
    _events: Events
    _baselines: dict[str, Operations]
    _costs: dict[str, Costs]
    _baseline_names: dict[str, str]  # as a person reads them
    _inputs: int = 1  # that the events were counted on. The summary is for one.

    def summary(self) -> dict[str, Any]:
        """What `spikegraph profile --json` prints."""
        events = self._events
        energy = {name: self._energy(costs) for name, costs in self._costs.items()}
        emitted = [layer["emitted"] for layer in events.layers]
        stages = {
            name: {kind: round(count / self._inputs) for kind, count in asdict(stage).items()}
            for name, stage in events.stages.items()
        }
        totals = {kind: sum(stage[kind] for stage in stages.values()) for kind in asdict(Operations())}
        inner = (sum(layer[name].spikes) for layer in events.layers for name in ("prediction", "error"))
        return {
            "rho": sum(sum(each.spikes) for each in emitted) / sum(each.chances * len(each.spikes) for each in emitted),
            **{f"{name}_joules": energy[HEADLINE][f"{name}_joules"] for name in ("energy", *self._baselines)},
            "baselines": self._baseline_names,
            "spikes": round(sum(inner, sum(events.inputs.spikes)) / self._inputs),
            "synaptic_operations": totals["adds"] + totals["multiply_adds"],
            "neuron_updates": totals["active_updates"] + totals["inactive_updates"],
            "input": self._rates(events.inputs),
            "layers": [{name: self._rates(firing) for name, firing in layer.items()} for layer in events.layers],
            "operations": stages,
            "cost_models": energy,
        }

    def spike_trains(self, node: str | int) -> list[NDArray]:
        """For each layer, the node's spikes as [steps, iterations, 2, width]: error, then prediction."""
        assert self._recording is not None
        row = Names(self._recording.node_ids, [], []).row_of(node)
        return reference.spike_trains(self._recording.network, row)

    def _energy(self, costs: Costs) -> dict[str, Any]:
        stages = {name: costs.joules(stage) / self._inputs for name, stage in self._events.stages.items()}
        baselines = {
            f"{name}_joules": costs.joules(operations) / self._inputs for name, operations in self._baselines.items()
        }
        uncovered = (
            sum(stage.multiply_adds for stage in self._events.stages.values())
            // self._inputs
            * (not costs.covers_multiplication)
        )
        return {"energy_joules": sum(stages.values()), **baselines, "stages": stages, "uncovered_operations": uncovered}

    def _rates(self, firing: Firing) -> dict[str, Any]:
        by_step = [spikes / firing.chances for spikes in firing.spikes]
        return {"spikes": round(sum(firing.spikes) / self._inputs), "rho": firing.rho, "rho_by_step": by_step}


def chosen_costs(costs: Sequence[str | Path]) -> dict[str, Costs]:
    chosen = {str(name): COST_MODELS.get(str(name)) or read_costs(Path(name)) for name in costs}
    return {HEADLINE: COST_MODELS[HEADLINE]} | (chosen or COST_MODELS)


def profile_of(bundle: Bundle, graph: Graph, costs: Sequence[str | Path] = (), label_classes: int = 0) -> Profile:
    """`graph` is the one that the bundle is wired for. A user's own layers have no classes, so its labels' serve."""
    if bundle.calibrator is None:
        plain, names = headless_baselines(graph, label_classes), HEADLESS_BASELINES
    else:
        plain, names = PlainCounter(graph, len(bundle.class_names)).baselines(), BASELINES
    return Profile(bundle.require_recording(), bundle_events(bundle), plain, chosen_costs(costs), names)
