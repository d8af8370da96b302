"""The losses φ(m) of a pair's margin m."""

import math

from olp._kernels.jit import inlined

LOGISTIC, HINGE, SQUARED_HINGE, SQUARED, ENTROPY = range(5)
# The convex ones, by the names that users give.
MARGIN_LOSSES = {
    "logistic": LOGISTIC,
    "hinge": HINGE,
    "squared_hinge": SQUARED_HINGE,
    "squared": SQUARED,
}


@inlined
def loss_value(loss: int, margin: float) -> float:
    if loss == LOGISTIC:
        return max(-margin, 0.0) + math.log1p(math.exp(-abs(margin)))
    if loss == ENTROPY:
        return -math.expm1(-margin * margin / 2)
    shortfall = 1.0 - margin if loss == SQUARED else max(1.0 - margin, 0.0)
    return shortfall if loss == HINGE else shortfall * shortfall


@inlined
def loss_slope(loss: int, margin: float) -> float:
    """φ′(m), which is 0 at the hinge's kink."""
    if loss == LOGISTIC:
        return -1.0 / (1.0 + math.exp(margin))
    if loss == HINGE:
        return -1.0 if margin < 1.0 else 0.0
    if loss == ENTROPY:
        return margin * math.exp(-margin * margin / 2)
    return -2.0 * (1.0 - margin if loss == SQUARED else max(1.0 - margin, 0.0))
