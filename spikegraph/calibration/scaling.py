"""The one global temperature from which every calibrator starts."""

import math

from scipy.optimize import brentq
from torch import Tensor

_LOG_LIMIT = math.log(1e4)


def fit_temperature(logits: Tensor, labels: Tensor) -> float:
    """The temperature of least NLL, searched on a bounded interval of its logarithm."""
    behind = logits - logits.gather(1, labels[:, None])  # each class's logit less the label's
    if not behind.any():
        return 1.0
    flawless = bool((behind <= 0).all())

    def shortfall(log_temperature: float) -> float:
        """Rises with the temperature, and is zero at the one we want."""
        probabilities = (behind / math.exp(log_temperature)).softmax(1)
        if flawless:
            # With no mistake to learn from, the NLL falls all the way to certainty. Stop at the accuracy
            # that n right answers out of n support (Laplace's rule).
            return (len(labels) + 1) / (len(labels) + 2) - probabilities.amax(1).mean().item()
        return -(probabilities * behind).sum().item()  # the NLL's slope, which has one zero as it is convex in 1/T

    low, high = -_LOG_LIMIT, 0.0 if flawless else _LOG_LIMIT
    if shortfall(high) <= 0:
        return math.exp(high)
    if shortfall(low) >= 0:
        return math.exp(low)
    return math.exp(brentq(shortfall, low, high, xtol=1e-8))
