"""From the numbers in a user's columns to the features that a model was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse


@dataclass(frozen=True)
class NumberTransform:
    """What training learnt of one numeric column."""

    name: str
    median: float  # fills the gaps
    flag_missing: bool
    origin: float = 0.0
    tail_unit: float | None = None  # a heavy-tailed value becomes asinh((value - origin) / tail_unit)

    def feature_names(self) -> list[str]:
        return [self.name, f"{self.name} is missing"][: 1 + self.flag_missing]

    def features(self, values: NDArray) -> NDArray:
        """[rows, 1 or 2], of values in which NaN is a gap."""
        filled = np.where(np.isnan(values), self.median, values) - self.origin
        features = [filled if self.tail_unit is None else np.arcsinh(filled / self.tail_unit), np.isnan(values)]
        return np.stack(features[: 1 + self.flag_missing], axis=1)

    def decode(self, features: NDArray) -> NDArray:
        values = (features[:, 0] if self.tail_unit is None else np.sinh(features[:, 0]) * self.tail_unit) + self.origin
        return np.where(features[:, 1:].any(1), np.nan, values)


def model_features(x: Any, feature_names: Sequence[str], columns: Sequence[dict[str, Any]]) -> Any:
    """`x` as the model takes it, by the `columns` of its schema.

    An array or a SciPy matrix has the values of the user's file. A torch tensor is a graph's `data.x`, which was
    transformed when it was loaded. An `x` of the wrong shape or kind is returned as it is, for the caller to refuse.
    """
    places = {name: place for place, name in reversed(list(enumerate(feature_names)))}
    numbers = [NumberTransform(**each) for each in columns if "median" in each and each["name"] in places]
    if not numbers or hasattr(x, "detach"):
        return x
    given = x.toarray() if issparse(x) else np.asarray(x)
    if given.shape[1:] != (len(feature_names),) or given.dtype.kind not in "biuf":
        return x
    features = given.astype(np.float32)
    for number in numbers:
        span = slice(start := places[number.name], start + len(number.feature_names()))
        written = given[:, span].astype(np.float64)  # float32 would lose the differences between values far from zero
        features[:, span] = number.features(np.where((written[:, 1:] > 0).any(1), np.nan, written[:, 0]))
    return features
