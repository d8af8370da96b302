"""The losses as kernels call them.

A loss is one integer: its place in ``DEFINITIONS``, or the address of a user's compiled functions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from olp._base.arithmetic import exp32, exp_minus, log1p
from olp._base.jit import helper, kernel
from olp._base.types import Array
from olp._base.user_code import call_switch
from olp.losses._builtin import DEFINITIONS


def _defined_or(users: Callable[[int, float], float]) -> Callable[[int, float], float]:
    """Run the field of this name in a built-in loss's definition, and the body for any other."""
    chain = helper(inline=True)(users)
    for code, definition in reversed(list(enumerate(DEFINITIONS))):
        own = getattr(definition, users.__name__)
        own.__qualname__ = f"{definition.name}_{users.__name__}"  # numba tells them apart by name
        # Strictly as written, so that a user's copy of a loss gives the same bits.
        chain = _either(code, helper(inline=True, exact=True)(own), chain)
    return chain


def _either(code: int, own: Any, others: Any) -> Callable[[int, float], float]:
    def either(loss: int, margin: float) -> float:
        return own(margin) if loss == code else others(loss, margin)  # type: ignore[no-any-return]

    either.__qualname__ = f"{own.__qualname__}_or_others"
    return helper(inline=True)(either)


@_defined_or
def value(loss: int, margin: float) -> float:
    return call_switch(loss, margin, False)


@_defined_or
def derivative(loss: int, margin: float) -> float:
    return call_switch(loss, margin, True)


@helper(inline=True)
def smoothed(loss: int, margin: float, width: float) -> tuple[float, float, float]:
    """For a convex loss: its value, the slope of a line under it, and that line's shortfall.

    The slope is the derivative of the loss's Moreau envelope of this width, which has no kink.
    """
    own, slope = value(loss, margin), derivative(loss, margin)
    far = margin - width * slope
    if far == margin or derivative(loss, far) == slope:  # no smoothing, or a straight stretch
        return own, slope, 0.0
    point = _proximal_point(loss, margin, far, width)
    slope = (margin - point) / width
    return own, slope, max(own - value(loss, point) - slope * (margin - point), 0.0)


@helper
def _proximal_point(loss: int, margin: float, far: float, width: float) -> float:
    """The p between the margin and ``far`` at which p + width·φ′(p) passes the margin."""
    low, high = min(margin, far), max(margin, far)
    for _ in range(48):
        middle = (low + high) / 2
        is_below = middle + width * derivative(loss, middle) < margin
        low, high = (middle, high) if is_below else (low, middle)
    return (low + high) / 2


@kernel
def evaluate(loss: int, margins: Array, of_derivative: bool) -> Array:
    out = np.empty(len(margins))
    for k in range(len(margins)):
        out[k] = derivative(loss, margins[k]) if of_derivative else value(loss, margins[k])
    return out


# Forms of the commonest losses that vectorise. They are optional, and only save time.
#
# Any other loss runs from its definition. Tests hold each short cut to the definition.

LOGISTIC_CODE, HINGE_CODE, SQUARED_CODE = 0, 1, 3  # places in BUILT_IN
N_SHORTCUTS = 4
_ZERO, _ONE, _TWO = np.float32(0.0), np.float32(1.0), np.float32(2.0)
_LARGEST = 1e30  # a derivative that float32 can still sum


@helper(inline=True)
def prepare_scores(loss: int, values: Array, n: int) -> None:
    """Turn float32 scores from −40 to 40 into what ``pair_slope`` takes.

    With the exponentials taken once a row, a logistic pair is one division.
    """
    if loss == LOGISTIC_CODE:
        for i in range(n):
            values[i] = exp32(values[i])


@helper(inline=True)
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


@helper(inline=True)
def entropy_derivative(gap: np.float32) -> np.float32:
    return gap * exp32(max(gap * gap * np.float32(-0.5), np.float32(-40)))


@helper(inline=True)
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


@helper(inline=True)
def _positive(x: float) -> float:
    return 0.0 if x < 0.0 else x
