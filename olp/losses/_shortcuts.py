"""Forms of the commonest losses that vectorise. They are optional, and only save time.

Any other loss runs from its definition. Tests hold each short cut to the definition.
"""

import numpy as np

from olp._core.arithmetic import exp32, exp_minus, log1p
from olp._core.jit import inlined
from olp._core.types import Array
from olp.losses._compiled import derivative, smoothed

LOGISTIC_CODE, HINGE_CODE, SQUARED_CODE = 0, 1, 3  # places in BUILT_IN
N_SHORTCUTS = 4
_ZERO, _ONE, _TWO = np.float32(0.0), np.float32(1.0), np.float32(2.0)
_LARGEST = 1e30  # a derivative that float32 can still sum


@inlined
def prepare_scores(loss: int, values: Array, n: int) -> None:
    """Turn float32 scores from −40 to 40 into what ``pair_slope`` takes.

    With the exponentials taken once a row, a logistic pair is one division.
    """
    if loss == LOGISTIC_CODE:
        for i in range(n):
            values[i] = exp32(values[i])


@inlined
def pair_slope(
    loss: int, has_shortcut: bool, value: np.float32, other: np.float32, is_high: bool
) -> np.float32:
    """−φ′ of a pair in which the first row should score higher, or else lower.

    Callers make ``has_shortcut`` a constant: a loop that may call a user's loss stays scalar.
    """
    if not has_shortcut:
        slope = -derivative(loss, np.float64(value - other if is_high else other - value))
        return np.float32(min(max(slope, -_LARGEST), _LARGEST))
    if loss == LOGISTIC_CODE:
        return (other if is_high else value) / (value + other)
    shortfall = _ONE - (value - other if is_high else other - value)
    if loss == HINGE_CODE:
        return _ONE if shortfall > _ZERO else _ZERO
    return _TWO * (shortfall if shortfall > _ZERO or loss == SQUARED_CODE else _ZERO)


@inlined
def entropy_derivative(gap: np.float32) -> np.float32:
    return gap * exp32(max(gap * gap * np.float32(-0.5), np.float32(-40)))


@inlined
def sum_losses(
    loss: int, width: float, share: float, margins: Array, factors: Array, n: int
) -> tuple[float, float, float]:
    """Weighted sums of the three parts of ``smoothed``, the slope squared and last.

    Each weight in ``factors`` is then multiplied by the share and by its pair's slope.
    """
    total = slack = bend = 0.0
    if loss == HINGE_CODE:
        steepness = 1.0 / width
        for k in range(n):
            shortfall = _positive(1.0 - margins[k])
            slope = shortfall * steepness if shortfall * steepness < 1.0 else 1.0
            total += factors[k] * shortfall
            slack += factors[k] * shortfall * (1.0 - slope)
            bend += factors[k] * slope * slope
            factors[k] *= -share * slope
    elif loss == LOGISTIC_CODE:
        for k in range(n):
            odds = exp_minus(abs(margins[k]))
            total += factors[k] * (_positive(-margins[k]) + log1p(odds))
            factors[k] *= -share * (odds if margins[k] > 0.0 else 1.0) / (1.0 + odds)
    elif loss < N_SHORTCUTS:
        floor = -np.inf if loss == SQUARED_CODE else 0.0
        for k in range(n):
            shortfall = floor if 1.0 - margins[k] < floor else 1.0 - margins[k]
            total += factors[k] * shortfall * shortfall
            factors[k] *= -2.0 * share * shortfall
    else:
        for k in range(n):
            own, slope, shortfall = smoothed(loss, margins[k], width)
            total += factors[k] * own
            slack += factors[k] * shortfall
            bend += factors[k] * slope * slope
            factors[k] *= share * slope
    return total, slack, bend


@inlined
def _positive(x: float) -> float:
    return 0.0 if x < 0.0 else x
