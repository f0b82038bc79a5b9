"""A model's settings and the named presets. Free of torch, so that `--help` can list them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from spikegraph.errors import InputError, require_choice

BACKBONES = ("gcn", "gat", "sage")
EMISSIONS = ("last", "count")
ENCODINGS = ("bernoulli", "stratified")
ENGINES = ("auto", "snntorch", "tensor", "fused", "triton")
RULES = ("local", "bptt")
MAX_ITERATIONS = 255  # a graded spike is one byte


@dataclass(frozen=True)
class Settings:
    """Everything that defines a SIGHT network and how it learns. docs/model.md explains each field."""

    hidden: tuple[int, ...] = (128, 64)
    backbone: str = "gcn"
    heads: int = 4
    steps: int = 12
    iterations: int = 15
    emit: str = "count"
    encoding: str = "stratified"
    peak_rate: float = 0.8
    range_sd: float = 2.0
    beta: float = 0.9
    threshold: float = 1.0
    gamma: float = 0.5
    spiking: bool = True
    predictive_coding: bool = True
    rule: str = "local"
    input_dropout: float = 0.7
    hidden_dropout: float = 0.6
    label_smoothing: float = 0.0
    learning_rate: float = 0.004
    weight_decay: float = 0.004
    rate_penalty: float = 0.0
    epochs: int = 300
    patience: int = 60
    batch_size: int = 0
    neighbours: int = 10

    def __post_init__(self) -> None:
        hidden = tuple(self.hidden) if isinstance(self.hidden, Iterable) else (self.hidden,)
        if not hidden:
            raise InputError("hidden needs at least one layer width.")
        for width in hidden:
            require_count("each hidden width", width)
        object.__setattr__(self, "hidden", tuple(int(width) for width in hidden))
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is bool:
                _require(field.name, value, isinstance(value, bool), "true or false")
            if field.type in (int, float):
                _require(field.name, value, isinstance(value, Real), "a number")
                # NumPy's scalars cannot be saved as JSON.
                object.__setattr__(self, field.name, int(value) if isinstance(value, Integral) else float(value))
        for name in ("heads", "steps", "epochs", "patience", "neighbours"):
            require_count(name, getattr(self, name))
        if self.batch_size:
            require_count("batch_size", self.batch_size)
        require_choice("backbone", self.backbone, BACKBONES)
        require_choice("rule", self.rule, RULES)
        require_choice("encoding", self.encoding, ENCODINGS)
        check_neurons(self.iterations, self.emit, self.beta, self.threshold, self.gamma)
        _require("peak_rate", self.peak_rate, 0 < self.peak_rate <= 1, "above 0 and at most 1")
        _require("learning_rate", self.learning_rate, 0 < self.learning_rate < math.inf, "above 0")
        for name in ("input_dropout", "hidden_dropout", "label_smoothing"):
            _require(name, getattr(self, name), 0 <= getattr(self, name) < 1, "at least 0 and below 1")
        for name in ("range_sd", "weight_decay", "rate_penalty"):
            _require(name, getattr(self, name), 0 <= getattr(self, name) < math.inf, "at least 0")

    @property
    def stratified(self) -> bool:
        return self.encoding == "stratified"

    @property
    def backpropagates(self) -> bool:
        """The local rule is predictive coding's own, so it goes when that does."""
        return self.rule == "bptt" or not self.predictive_coding


def _require(name: str, value: object, holds: bool, rule: str) -> None:
    if not holds:
        raise InputError(f"{name} must be {rule}, not {value!r}.")


def require_count(name: str, value: int) -> None:
    _require(name, value, isinstance(value, Integral) and value >= 1, "a whole number of at least 1")


def check_neurons(iterations: int, emit: str, beta: float, threshold: float, gamma: float) -> None:
    require_count("iterations", iterations)
    _require("iterations", iterations, iterations <= MAX_ITERATIONS, f"at most {MAX_ITERATIONS}")
    require_choice("emit", emit, EMISSIONS)
    _require("beta", beta, 0 <= beta <= 1, "from 0 to 1")
    # Drives are clipped at 8, and the clip must not change which neurons fire.
    _require("threshold", threshold, 0 < threshold <= 4, "above 0 and at most 4")
    _require("gamma", gamma, 0 <= gamma <= 4, "from 0 to 4")


PRESETS = {
    "default": Settings(),
    "paper": Settings(
        hidden=(128, 128, 64),
        steps=25,
        iterations=20,
        emit="last",
        encoding="bernoulli",
        peak_rate=0.4,
        range_sd=0,
        input_dropout=0.7,
        learning_rate=0.003,
        weight_decay=0.003,
    ),
    "lean": Settings(
        hidden=(64, 32),
        steps=1,
        iterations=3,
        peak_rate=1.0,
        input_dropout=0.8,
        hidden_dropout=0.0,
        label_smoothing=0.2,
        learning_rate=0.03,
        rate_penalty=6.0,
    ),
}


def from_preset(name: str, **overrides: Any) -> Settings:
    require_choice("preset", name, PRESETS)
    for key in overrides:
        require_choice("setting", key, [field.name for field in fields(Settings)])
    return replace(PRESETS[name], **overrides)
