"""The losses as kernels call them.

A loss is one integer: its place in ``DEFINITIONS``, or the address of a user's compiled functions.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from olp._core.jit import helper, inlined, kernel, strict_helper
from olp._core.types import Array
from olp._core.user_code import call_switch
from olp.losses._builtin import DEFINITIONS


def _defined_or(users: Callable[[int, float], float]) -> Callable[[int, float], float]:
    """Run the field of this name in a built-in loss's definition, and the body for any other."""
    chain = inlined(users)
    for code, definition in reversed(list(enumerate(DEFINITIONS))):
        own = getattr(definition, users.__name__)
        own.__qualname__ = f"{definition.name}_{users.__name__}"  # numba tells them apart by name
        # Strictly as written, so that a user's copy of a loss gives the same bits.
        chain = _either(code, strict_helper(own), chain)
    return chain


def _either(code: int, own: Any, others: Any) -> Callable[[int, float], float]:
    def either(loss: int, margin: float) -> float:
        return own(margin) if loss == code else others(loss, margin)  # type: ignore[no-any-return]

    either.__qualname__ = f"{own.__qualname__}_or_others"
    return inlined(either)


@_defined_or
def value(loss: int, margin: float) -> float:
    return call_switch(loss, margin, False)


@_defined_or
def derivative(loss: int, margin: float) -> float:
    return call_switch(loss, margin, True)


@inlined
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
