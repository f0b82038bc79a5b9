"""A model's settings and the named presets. docs/model.md explains each. Free of torch, so `--help` can list them."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from functools import partial
from numbers import Integral, Real
from operator import ne
from typing import Annotated, Any, TypeVar

from spikegraph.errors import InputError, require_choice

BACKBONES = ("gcn", "gat", "sage", "sum")
ENGINES = ("auto", "snntorch", "tensor", "fused", "triton")
G = TypeVar("G", bound="Group")


def _number(rule: str, holds: Callable[[Any], bool], kind: Any = Real) -> Callable[[str, Any], Any]:
    def checked(name: str, value: Any) -> Any:
        if not (isinstance(value, kind) and holds(value)):
            raise InputError(f"{name} must be {rule}, not {value!r}.")
        # NumPy's scalars cannot be saved as JSON.
        return value if kind is bool else int(value) if isinstance(value, Integral) else float(value)

    return checked


require_count = _number("a whole number of at least 1", lambda value: value >= 1, Integral)


def _widths(name: str, value: Any) -> tuple[int, ...]:
    widths = tuple(value) if isinstance(value, Iterable) else (value,)
    if not widths:
        raise InputError(f"{name} needs at least one layer width.")
    return tuple(require_count(f"each {name} width", width) for width in widths)


require_positive = _number("above 0", lambda value: 0 < value < math.inf)


def require_positives(name: str, value: Any) -> tuple[float, ...]:
    values = value if isinstance(value, Iterable) else (value,)
    return tuple(float(require_positive(f"each of {name}", each)) for each in values)


def _class_weights(name: str, value: Any) -> str | tuple[float, ...]:
    if isinstance(value, str):
        return require_choice(name, value, ("none", "balanced"))
    if isinstance(value, Mapping):
        raise InputError(f"{name} is 'balanced', or a weight for each class in the order of the classes.")
    return require_positives(name, value)


Count = Annotated[int, require_count]
Whole = Annotated[int, _number("a whole number of at least 0", lambda value: value >= 0, Integral)]
Weight = Annotated[float, _number("a finite number of at least 0", lambda value: 0 <= value < math.inf)]
Positive = Annotated[float, require_positive]
Flag = Annotated[bool, _number("true or false", lambda value: True, bool)]
Fraction = Annotated[float, _number("at least 0 and below 1", lambda value: 0 <= value < 1)]
Decay = Annotated[float, _number("from 0 to 1", lambda value: 0 <= value <= 1)]
# Drives are clipped at 8, and the clip must not change which neurons fire.
Threshold = Annotated[float, _number("above 0 and at most 4", lambda value: 0 < value <= 4)]
Gamma = Annotated[float, _number("from 0 to 4", lambda value: 0 <= value <= 4)]
# A graded spike is one byte.
Iterations = Annotated[int, _number("a whole number from 1 to 255", lambda value: 1 <= value <= 255, Integral)]
Emission = Annotated[str, partial(require_choice, choices=("last", "count"))]


@dataclass(frozen=True)
class Group:
    """A record whose fields are checked by the rules that they are annotated with."""

    def __post_init__(self) -> None:
        for field in fields(self):
            for rule in getattr(field.type, "__metadata__", ()):
                object.__setattr__(self, field.name, rule(field.name, getattr(self, field.name)))

    @classmethod
    def of(cls: type[G], flat: Mapping[str, Any]) -> G:
        return cls(**{field.name: flat[field.name] for field in fields(cls)})


@dataclass(frozen=True)
class InputSettings(Group):
    steps: Count
    encoding: Annotated[str, partial(require_choice, choices=("graded", "bernoulli", "stratified"))]
    keyed_by: Annotated[str, partial(require_choice, choices=("id", "row"))]
    peak_rate: Annotated[float, _number("above 0 and at most 1", lambda value: 0 < value <= 1)]
    range_sd: Weight


@dataclass(frozen=True)
class LayerSettings(Group):
    hidden: Annotated[tuple[int, ...], _widths]
    backbone: Annotated[str, partial(require_choice, choices=BACKBONES)]
    heads: Count
    readout_hops: Whole
    spiking: Flag
    predictive_coding: Flag
    fixed_attention_errors: Flag


@dataclass(frozen=True)
class NeuronSettings(Group):
    iterations: Iterations
    emit: Emission
    beta: Decay
    threshold: Threshold
    gamma: Gamma
    error_neuron: Annotated[str, partial(require_choice, choices=("integrating", "leaky"))]
    alpha: Decay


@dataclass(frozen=True)
class LearningSettings(Group):
    rule: Annotated[str, partial(require_choice, choices=("local", "bptt"))]
    input_dropout: Fraction
    hidden_dropout: Fraction
    label_smoothing: Fraction
    learning_rate: Positive
    weight_decay: Weight
    decay_falloff: Weight
    input_decay: Weight
    drive_gain: Positive
    rate_penalty: Weight
    normalise: Flag
    residual: Flag
    class_weights: Annotated[str | tuple[float, ...], _class_weights]


@dataclass(frozen=True)
class ScheduleSettings(Group):
    epochs: Count
    patience: Count
    least_progress: Fraction
    batch_size: Whole
    neighbours: Count


@dataclass(frozen=True)
class SetSettings(Group):
    """For many graphs or recordings, with a label each."""

    readout: Annotated[str, partial(require_choice, choices=("auto", "by-node", "pooled"))]
    readout_dropout: Fraction
    time_constants: Annotated[tuple[float, ...], require_positives]
    learn_time_constants: Flag
    most_steps: Count
    windows: Count
    early_weight: Weight


@dataclass(frozen=True)
class Settings:
    """Everything that defines a network and how it learns. Each setting also answers to its flat name."""

    inputs: InputSettings
    layers: LayerSettings
    neurons: NeuronSettings
    learning: LearningSettings
    schedule: ScheduleSettings
    sets: SetSettings

    @classmethod
    def of(cls, flat: Mapping[str, Any]) -> "Settings":
        for name in flat:
            require_choice("setting", name, RELEASED["default"])
        return cls(*(group.of(flat) for group in cls.__annotations__.values()))

    def __post_init__(self) -> None:
        layers = self.layers
        if self.folds and (
            layers.backbone == "gat" or self.inputs.encoding != "graded" or self.backpropagates or not layers.spiking
        ):
            raise InputError("normalise and residual need spikes, graded input, the local rule, and no attention.")
        if self.learning.residual and (layers.backbone == "gcn" or all(map(ne, layers.hidden, layers.hidden[1:]))):
            raise InputError("residual needs the sage or sum backbone, and two layers in a row of one width.")

    @property
    def folds(self) -> bool:
        """Whether it learns in another form, which is folded into its weights."""
        return self.learning.normalise or self.learning.residual

    def flat(self) -> dict[str, Any]:
        return {name: value for group in vars(self).values() for name, value in vars(group).items()}

    def __getattr__(self, name: str) -> Any:
        return self.flat()[name] if name in RELEASED["default"] else object.__getattribute__(self, name)

    @property
    def layer_neurons(self) -> NeuronSettings:
        """Without predictive coding the error population reaches nothing."""
        return self.neurons if self.layers.predictive_coding else replace(self.neurons, gamma=0.0)

    @property
    def backpropagates(self) -> bool:
        """The local rule is predictive coding's own, so it goes when that does."""
        return self.learning.rule == "bptt" or not self.layers.predictive_coding


# What a setting means in a run or a state_dict that does not record it. Never change a value here.
# A new setting goes in with the value that leaves the released results as they are.
_DEFAULT: dict[str, Any] = (
    {"steps": 12, "encoding": "stratified", "peak_rate": 0.8, "range_sd": 2.0}
    | {"hidden": (128, 64), "backbone": "gcn", "heads": 4}
    | {"spiking": True, "predictive_coding": True, "fixed_attention_errors": False}
    | {"iterations": 15, "emit": "count", "beta": 0.9, "threshold": 1.0, "gamma": 0.5}
    | {"rule": "local", "input_dropout": 0.7, "hidden_dropout": 0.6, "label_smoothing": 0.0}
    | {"learning_rate": 0.004, "weight_decay": 0.004, "rate_penalty": 0.0}
    | {"epochs": 300, "patience": 60, "batch_size": 0, "neighbours": 10}
    | {"keyed_by": "row", "readout_hops": 0, "error_neuron": "leaky", "alpha": 1.0}
    | {"input_decay": 3.0, "drive_gain": 1.0, "decay_falloff": 1.0, "least_progress": 0.0}
    | {"readout": "auto", "readout_dropout": 0.0, "time_constants": ()}
    | {"learn_time_constants": False, "most_steps": 50, "windows": 1, "early_weight": 0.0}
    | {"class_weights": "none", "normalise": False, "residual": False}
)
RELEASED = {
    "default": _DEFAULT,
    "paper": _DEFAULT
    | {"steps": 25, "encoding": "bernoulli", "peak_rate": 0.4, "range_sd": 0, "hidden": (128, 128, 64)}
    | {"iterations": 20, "emit": "last", "learning_rate": 0.003, "weight_decay": 0.003},
    "lean": _DEFAULT
    | {"steps": 1, "peak_rate": 1.0, "hidden": (64, 32), "iterations": 3, "input_dropout": 0.8}
    | {"hidden_dropout": 0.0, "label_smoothing": 0.2, "learning_rate": 0.03, "rate_penalty": 6.0},
}
RELEASED_LAYER = vars(NeuronSettings.of(_DEFAULT | {"iterations": 20}))  # of a SightConv by itself

# What a new model gets. Retune these.
_CLOSED = {"error_neuron": "integrating", "gamma": 1.0}
_GRADED = _CLOSED | {"keyed_by": "id", "encoding": "graded", "steps": 1, "peak_rate": 1.0}
PRESETS: dict[str, dict[str, Any]] = {
    "default": RELEASED["default"]
    | _GRADED
    | {"iterations": 7, "input_dropout": 0.5, "label_smoothing": 0.1, "patience": 28, "least_progress": 0.005}
    | {"learning_rate": 0.015, "weight_decay": 0.01, "input_decay": 1.0, "drive_gain": 2.5, "rate_penalty": 1.2}
    | {"decay_falloff": 2.0},
    "paper": RELEASED["paper"]
    | _CLOSED
    | {"keyed_by": "id", "decay_falloff": 2.0}
    | {"learning_rate": 0.01, "weight_decay": 0.01, "input_decay": 0.5, "drive_gain": 2.0},
    "lean": RELEASED["lean"]
    | _GRADED
    | {"input_dropout": 0.7, "hidden_dropout": 0.5}
    | {"learning_rate": 0.02, "input_decay": 2.0, "drive_gain": 1.3, "rate_penalty": 4.0},
    "tiny": RELEASED["default"]
    | _GRADED
    | {"hidden": (12,), "readout_hops": 2, "iterations": 3}
    | {"epochs": 200, "hidden_dropout": 0.4, "label_smoothing": 0.1}
    | {"learning_rate": 0.04, "weight_decay": 0.0024, "input_decay": 2.0, "drive_gain": 4.0, "rate_penalty": 0.15},
}
LAYER_PRESET = RELEASED_LAYER | _CLOSED
CARRIED_ALPHA = 0.95  # at 1, a long negative drive winds the error neuron up

_SETS = (
    RELEASED["default"]
    | _GRADED
    | {"input_dropout": 0.0, "hidden_dropout": 0.0, "label_smoothing": 0.1, "decay_falloff": 0.0, "range_sd": 3.0}
)
_GRAPHS = (
    _SETS
    | {"hidden": (64, 64, 64, 64), "backbone": "sum", "iterations": 7, "readout_dropout": 0.2}
    | {"learning_rate": 0.003, "weight_decay": 0.001, "batch_size": 64, "epochs": 100, "patience": 1000}
)
_RECORDINGS = (
    _SETS
    | {"hidden": (32,), "backbone": "sage", "iterations": 1, "alpha": CARRIED_ALPHA}
    | {"time_constants": (1.0, 3.0, 10.0), "learn_time_constants": True, "most_steps": 30, "windows": 8}
    | {"learning_rate": 0.003, "weight_decay": 0.003, "readout_dropout": 0.5, "label_smoothing": 0.3}
    | {"early_weight": 0.15}
    | {"batch_size": 32, "epochs": 200, "patience": 150, "least_progress": 0.005}
)
SET_PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "graphs": {"default": _GRAPHS, "tiny": _GRAPHS | {"hidden": (16, 16)}},
    "recordings": {"default": _RECORDINGS, "tiny": _RECORDINGS | {"hidden": (8,)}},
}


# What `best` chooses among, as changes to `default`. Of those that are about as good, the earliest wins.
BEST = "best"
_NORMALISED = {"backbone": "sage", "normalise": True, "residual": True, "iterations": 15, "label_smoothing": 0.0}
_NORMALISED |= {"learning_rate": 0.01, "weight_decay": 0.0, "epochs": 500, "patience": 40, "least_progress": 0.002}
CANDIDATES: dict[str, dict[str, Any]] = {
    "gcn": {},
    "cautious sage": _NORMALISED
    | {"hidden": (64, 64), "input_dropout": 0.5, "hidden_dropout": 0.5, "weight_decay": 0.01},
    "sage": {"backbone": "sage"},
    "normalised sage": _NORMALISED | {"hidden": (64,) * 3, "input_dropout": 0.0, "hidden_dropout": 0.3},
    "deep sage": _NORMALISED | {"hidden": (32,) * 12, "input_dropout": 0.0, "hidden_dropout": 0.3},
}


def candidates(given: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each with the user's settings laid over it. Left out are those that then cannot be, or repeat another."""
    valid: dict[Settings, tuple[str, dict[str, Any]]] = {}
    refusals = []
    for name, own in CANDIDATES.items():
        for settings in (own | dict(given), own | {"residual": False} | dict(given)):
            try:
                valid.setdefault(from_preset("default", **settings), (name, settings))
                break
            except InputError as error:
                refusals.append(error)
    if not valid:
        raise refusals[0]
    return dict(valid.values())


def from_preset(name: str, **overrides: Any) -> Settings:
    if name == BEST:
        raise InputError(f"The {BEST} preset is chosen on a graph's labels, so only `train` takes it.")
    return Settings.of(PRESETS[require_choice("preset", name, PRESETS)] | overrides)


# `nodes` and `target` mean something else to `deploy`, so there these keywords of `load` take other names.
DEPLOY_KEYWORDS = {"nodes": "node_table", "edges": "edge_table", "source": "source_column", "target": "target_column"}
