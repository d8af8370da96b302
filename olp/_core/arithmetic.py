"""Arithmetic that vectorises, where libm's does not."""

import numpy as np

from olp._core.jit import inlined

_ONE = np.float32(1.0)


@inlined
def exp32(x: np.float32) -> np.float32:
    """For x from −40 to 40: the series of exp(x/64), squared six times."""
    x *= np.float32(1 / 64)
    series = _ONE
    for order in range(8, 0, -1):
        series = _ONE + series * x * np.float32(1 / order)
    for _ in range(6):
        series *= series
    return series


@inlined
def exp_minus(t: float) -> float:
    """exp(−t) for t ≥ 0, within 1e-13."""
    u, value = (t if t < 40.0 else 40.0) * (-1 / 64), 1.0
    for order in range(9, 0, -1):
        value = 1.0 + value * u * (1 / order)
    for _ in range(6):
        value *= value
    return value if t < 40.0 else 0.0


@inlined
def log1p(x: float) -> float:
    """log(1 + x) on [0, 1], within 1e-13, by the series of 2·atanh."""
    z, series = x / (2.0 + x), 0.0
    for order in range(25, 0, -2):
        series = series * (z * z) + 2.0 / order
    return z * series


@inlined
def clip(value: float, low: float, high: float) -> float:
    # Written so that each line is one vector instruction, and NaN comes out as `low`.
    value = value if value > low else low
    return value if value < high else high


@inlined
def median_of_five(a: float, b: float, c: float, d: float, e: float) -> float:
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return float(max(min(low, high), min(max(low, high), e)))
