"""Probabilities as the table that users get."""

import numpy as np
import pandas as pd
from torch import Tensor


def prediction_table(
    ids: list[str], classes: list[str], probabilities: Tensor, threshold: float | None = None, key: str = "node"
) -> pd.DataFrame:
    """With a `threshold`, also each row's set of the classes that reach it, the most probable first."""
    (confidence, predicted), names = probabilities.max(1), np.array(classes, object)
    columns = {key: ids, "prediction": names[predicted.numpy()], "confidence": confidence.numpy()}
    columns |= dict(zip((f"probability_{name}" for name in classes), probabilities.numpy().T, strict=True))
    if threshold is not None:
        order, sizes = probabilities.argsort(dim=1, descending=True, stable=True), (probabilities >= threshold).sum(1)
        sets = [names[ranked[:size]].tolist() for ranked, size in zip(order.numpy(), sizes.tolist(), strict=True)]
        columns["prediction_set"] = pd.Series(sets, dtype=object)
    return pd.DataFrame(columns)
