"""From the scores of new rows and of a window of old ones to the loss's slope at each score.

Pairs need only scores, so this is all that grows with the number of pairs. It runs in float32,
where a logistic pair is one division of two exponentials that were taken once a row.
"""

from typing import NamedTuple

import numpy as np

from olp._kernels.columns import clip
from olp._kernels.jit import helper, inlined
from olp._kernels.losses import HINGE, LOGISTIC, SQUARED
from olp._types import Array

_CLAMP = 40.0  # keeps every ratio of two exponentials inside float32
_WILD = 1e4
_ZERO, _ONE, _TWO = np.float32(0.0), np.float32(1.0), np.float32(2.0)


class Side(NamedTuple):
    """The rows on one side of a step's pairs. The arrays are longer than any step needs."""

    ids: Array
    scores: Array
    factors: Array  # the result: the loss's derivative with respect to each score
    values: Array  # float32: the centred score, or its exponential
    weights: Array  # float32
    pulls: Array  # float32


@helper
def new_side(length: int) -> Side:
    single = np.empty((3, length), np.float32)
    ids = np.empty(length, np.int64)
    return Side(ids, np.empty(length), np.empty(length), single[0], single[1], single[2])


@helper
def rough_median(scores: Array, n: int) -> float:
    """The median of five spread-out scores: a centre that two wild ones cannot move."""
    a, b, c, d, e = scores[0], scores[n // 4], scores[n // 2], scores[3 * n // 4], scores[n - 1]
    low, high = max(min(a, b), min(c, d)), min(max(a, b), max(c, d))
    return float(max(min(low, high), min(max(low, high), e)))


@helper
def prepare(loss: int, side: Side, n: int, centre: float) -> None:
    scores, values, pulls = side.scores, side.values, side.pulls
    for i in range(n):
        values[i], pulls[i] = clip(scores[i] - centre, -_CLAMP, _CLAMP), _ZERO
    if loss == LOGISTIC:
        for i in range(n):
            values[i] = _exp(values[i])


@helper
def drop_wild(side: Side, n: int, centre: float) -> None:
    """Give no weight to a score so far out that its row must be corrupt."""
    scores, weights = side.scores, side.weights
    for i in range(n):
        weights[i] = weights[i] if abs(scores[i] - centre) < _WILD else _ZERO


@inlined
def _exp(x: np.float32) -> np.float32:
    """exp(x/64) by its series, squared six times. Unlike libm's, this vectorises."""
    x *= np.float32(1 / 64)
    series = _ONE
    for order in range(8, 0, -1):
        series = _ONE + series * x * np.float32(1 / order)
    for _ in range(6):
        series *= series
    return series


@inlined
def pull(
    loss: int, value: np.float32, weight: np.float32, sign: np.float32, old: Side, a: int, b: int
) -> np.float32:
    """Pair one row with ``old[a:b]``, which it should outscore (sign 1) or not (sign −1).

    Adds to the old rows' pulls, and returns the derivative with respect to the row's score.
    Multiply an old row's pull by its weight to get its derivative.
    """
    values, weights, pulls = old.values, old.weights, old.pulls
    total, signed_weight = _ZERO, sign * weight
    span = range(np.uint64(a), np.uint64(b))
    if loss == LOGISTIC:
        # The share of the row that should have scored lower, without a branch.
        of_other = _ONE if sign > 0 else _ZERO
        own = value - of_other * value
        for j in span:
            slope = (of_other * values[j] + own) / (values[j] + value)
            total += weights[j] * slope
            pulls[j] += signed_weight * slope
    else:
        floor = np.float32(-np.inf) if loss == SQUARED else _ZERO
        for j in span:
            shortfall = _ONE - sign * (value - values[j])
            slope = _TWO * (shortfall if shortfall > floor else floor)
            if loss == HINGE:
                slope = _ONE if shortfall > _ZERO else _ZERO
            total += weights[j] * slope
            pulls[j] += signed_weight * slope
    return -signed_weight * total


@helper
def normalise(old: Side, a: int, b: int) -> None:
    """Turn the sample weights waiting in ``factors`` into weights that sum to 1."""
    total = 0.0
    for k in range(a, b):
        total += old.factors[k]
    for k in range(a, b):
        old.weights[k] = old.factors[k] / total


@helper
def finish(old: Side, n: int) -> None:
    for j in range(n):
        old.factors[j] = old.pulls[j] * old.weights[j]


@helper
def two_class_factors(loss: int, new: Side, y: Array, old: Side, n_low: int, n_old: int) -> None:
    """Pair each new row with the other class: ``old[:n_low]`` has label 0, the rest label 1."""
    for i in range(len(y)):
        is_high = y[i] > 0.0
        a, b = (0, n_low) if is_high else (n_low, n_old)
        sign = _ONE if is_high else -_ONE
        new.factors[i] = pull(loss, new.values[i], new.weights[i], sign, old, a, b)
    finish(old, n_old)


@helper
def graded_factors(loss: int, new: Side, y: Array, old: Side, old_y: Array) -> None:
    """Pair each new row with every old row of another label. ``old_y`` is sorted."""
    n_old = len(old_y)
    for i in range(len(y)):
        n_below = n_not_above = 0
        for j in range(n_old):
            n_below += old_y[j] < y[i]
            n_not_above += old_y[j] <= y[i]
        value, weight = new.values[i], new.weights[i]
        new.factors[i] = pull(loss, value, weight, _ONE, old, 0, n_below) + pull(
            loss, value, weight, -_ONE, old, n_not_above, n_old
        )
    finish(old, n_old)


@helper
def entropy_factors(new: Side, n_new: int, old: Side, n_old: int) -> None:
    """Pair every new row with every old one. The scores are errors, in bandwidths."""
    values, weights, pulls = old.values, old.weights, old.pulls
    for i in range(n_new):
        value, weight, total = new.values[i], new.weights[i], _ZERO
        for j in range(n_old):
            gap = value - values[j]
            slope = gap * _exp(max(gap * gap * np.float32(-0.5), np.float32(-_CLAMP)))
            total += weights[j] * slope
            pulls[j] -= weight * slope
        new.factors[i] = weight * total
    finish(old, n_old)


@helper
def sort_by_label(ids: Array, n: int, y: Array, sorted_y: Array) -> None:
    """Order ``ids[:n]`` by label, stably. Insertion is quickest on so few."""
    for k in range(n):
        row, place = ids[k], k
        while place > 0 and sorted_y[place - 1] > y[row]:
            ids[place], sorted_y[place] = ids[place - 1], sorted_y[place - 1]
            place -= 1
        ids[place], sorted_y[place] = row, y[row]
