"""Probabilities as the table that users get."""

import numpy as np
import pandas as pd
from torch import Tensor


def prediction_table(
    ids: list[str], classes: list[str], probabilities: Tensor, bars: Tensor | None = None, key: str = "node"
) -> pd.DataFrame:
    """With `bars`, also each row's set of the classes that reach theirs, the most probable first."""
    (confidence, predicted), names = probabilities.max(1), np.array(classes, object)
    columns = {key: ids, "prediction": names[predicted.numpy()], "confidence": confidence.numpy()}
    columns |= dict(zip((f"probability_{name}" for name in classes), probabilities.numpy().T, strict=True))
    if bars is not None:
        order = probabilities.argsort(dim=1, descending=True, stable=True)
        inside = (probabilities >= bars).gather(1, order)
        sets = [names[ranked[kept]].tolist() for ranked, kept in zip(order.numpy(), inside.numpy(), strict=True)]
        columns["prediction_set"] = pd.Series(sets, dtype=object)
    return pd.DataFrame(columns)
