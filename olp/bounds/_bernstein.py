"""An anytime-valid interval for a mean of values in [0, 1]: an empirical-Bernstein mixture."""

import math

import numpy as np
from scipy.optimize import brentq

_RATES = 0.8 * 2.0 ** -np.arange(16)
_COSTS = -np.log1p(-_RATES) - _RATES


def bernstein_interval(
    count: int, total: float, variation: float, delta: float
) -> tuple[float, float]:
    """An interval that holds the mean of the values' conditional means, at every count at once.

    ``total`` is the values' sum. ``variation`` sums each value's squared distance from the guess
    ``(1/2 + total) / (count + 1)``, made from the values before it.
    """
    if count == 0:
        return 0.0, 1.0
    level = math.log(2 * len(_RATES) / delta)

    def excess(radius: float) -> float:
        return float(np.logaddexp.reduce(_RATES * radius - _COSTS * variation)) - level

    # One term alone reaches the level here; the 1 keeps rounding from hiding the sign change.
    beyond = float(np.min((level + _COSTS * variation) / _RATES)) + 1
    radius = float(brentq(excess, 0.0, beyond))
    return max(0.0, (total - radius) / count), min(1.0, (total + radius) / count)
