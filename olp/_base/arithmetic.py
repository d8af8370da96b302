"""Small arithmetic: functions that vectorise where libm's do not, and a running average."""

import numpy as np

from olp._base.jit import helper
from olp._base.types import Array

_ONE = np.float32(1.0)


@helper(inline=True)
def exp32(x: np.float32) -> np.float32:
    """For x from −40 to 40: the series of exp(x/64), squared six times."""
    x *= np.float32(1 / 64)
    series = _ONE
    for order in range(8, 0, -1):
        series = _ONE + series * x * np.float32(1 / order)
    for _ in range(6):
        series *= series
    return series


@helper(inline=True)
def exp_minus(t: float) -> float:
    """exp(−t) for t ≥ 0, within 1e-13."""
    u, value = (t if t < 40.0 else 40.0) * (-1 / 64), 1.0
    for order in range(9, 0, -1):
        value = 1.0 + value * u * (1 / order)
    for _ in range(6):
        value *= value
    return value if t < 40.0 else 0.0


@helper(inline=True)
def log1p(x: float) -> float:
    """log(1 + x) on [0, 1], within 1e-13, by the series of 2·atanh."""
    z, series = x / (2.0 + x), 0.0
    for order in range(25, 0, -2):
        series = series * (z * z) + 2.0 / order
    return z * series


@helper(inline=True)
def clip(value: float, low: float, high: float) -> float:
    # Written so that each line is one vector instruction, and NaN comes out as `low`.
    value = value if value > low else low
    return value if value < high else high


@helper(inline=True)
def median_of_five(a: float, b: float, c: float, d: float, e: float) -> float:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return float(max(min(low, high), min(max(low, high), e)))


def fold_in(
    average: Array, iterate: Array, mass: float, added: float, decay: float, power: float = 1.0
) -> float:
    """Give the iterate the weight ``added`` in an average of weight ``mass``; return the new mass.

    A ``power`` p above 1 forgets early iterates: one at a share t of the mass weighs about t^(p−1).
    """
    mass = float(decay * mass + added)
    average += (iterate - average) * min(1.0, power * added / mass)
    return mass
