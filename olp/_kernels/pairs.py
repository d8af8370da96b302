"""From the scores of new rows and of a window of old ones to the loss's slope at each score.

Pairs need only scores, so this is all that grows with the number of pairs. It runs in float32,
where a logistic pair is one division of two exponentials that were taken once a row.
"""

from typing import NamedTuple

import numpy as np

from olp._kernels.columns import clip
from olp._kernels.jit import helper, inlined, unsigned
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
def _slope(loss: int, value: np.float32, other: np.float32, is_high: bool) -> np.float32:
    """−φ′ of a pair in which the first row should score higher, or else lower."""
    if loss == LOGISTIC:
        return (other if is_high else value) / (value + other)
    shortfall = _ONE - (value - other if is_high else other - value)
    if loss == HINGE:
        return _ONE if shortfall > _ZERO else _ZERO
    return _TWO * (shortfall if shortfall > _ZERO or loss == SQUARED else _ZERO)


@inlined
def _pull(loss: int, new: Side, rows: Array, is_high: bool, old: Side, a: int, b: int) -> None:
    """Pair the listed new rows with ``old[a:b]``, and add to both sides' pulls."""
    values, weights, pulls = new.values, new.weights, new.pulls
    old_values, old_weights, old_pulls = old.values, old.weights, old.pulls
    sign, last = _ONE if is_high else -_ONE, len(rows) - 1
    span = range(unsigned(a), unsigned(b))
    # Four rows share each load of the window. A short last group repeats a row, with weight 0.
    for k in range(0, len(rows), 4):
        p, q = unsigned(rows[k]), unsigned(rows[min(k + 1, last)])
        r, s = unsigned(rows[min(k + 2, last)]), unsigned(rows[min(k + 3, last)])
        wp, wq = sign * weights[p], sign * weights[q] if k + 1 <= last else _ZERO
        wr = sign * weights[r] if k + 2 <= last else _ZERO
        ws = sign * weights[s] if k + 3 <= last else _ZERO
        vp, vq, vr, vs = values[p], values[q], values[r], values[s]
        tp = tq = tr = ts = _ZERO
        for j in span:
            other, weight = old_values[j], old_weights[j]
            sp, sq = _slope(loss, vp, other, is_high), _slope(loss, vq, other, is_high)
            sr, ss = _slope(loss, vr, other, is_high), _slope(loss, vs, other, is_high)
            tp, tq, tr, ts = (
                tp + weight * sp,
                tq + weight * sq,
                tr + weight * sr,
                ts + weight * ss,
            )
            old_pulls[j] += wp * sp + wq * sq + wr * sr + ws * ss
        pulls[p] -= wp * tp
        pulls[q] -= wq * tq
        pulls[r] -= wr * tr
        pulls[s] -= ws * ts


@helper
def normalise(old: Side, a: int, b: int) -> None:
    """Turn the sample weights waiting in ``factors`` into weights that sum to 1."""
    total = 0.0
    for k in range(a, b):
        total += old.factors[k]
    for k in range(a, b):
        old.weights[k] = old.factors[k] / total


@helper
def _finish(new: Side, n_new: int, old: Side, n_old: int) -> None:
    """A new row's pull is its factor. An old row's still lacks its own weight."""
    factors, pulls = new.factors, new.pulls
    for i in range(n_new):
        factors[i] = pulls[i]
    factors, pulls, weights = old.factors, old.pulls, old.weights
    for j in range(n_old):
        factors[j] = pulls[j] * weights[j]


@helper
def two_class_factors(loss: int, new: Side, y: Array, old: Side, n_low: int, n_old: int) -> None:
    """Pair each new row with the other class: ``old[:n_low]`` has label 0, the rest label 1."""
    rows = np.empty(len(y), np.int32)
    first_high, next_low = len(y), 0
    for i in range(len(y)):  # without a branch, which would be mispredicted half the time
        rows[unsigned(next_low)] = rows[unsigned(first_high - 1)] = i
        first_high -= y[i] > 0.0
        next_low += y[i] <= 0.0
    for is_high in (False, True):
        chosen = rows[first_high:] if is_high else rows[:first_high]
        a, b = (0, n_low) if is_high else (n_low, n_old)
        if loss == LOGISTIC:  # a constant, so that the usual loss's loop holds no other
            _pull(LOGISTIC, new, chosen, is_high, old, a, b)
        else:
            _pull(loss, new, chosen, is_high, old, a, b)
    _finish(new, len(y), old, n_old)


# New rows that pull both ways are a whole gradient by themselves. Stepping on the buffered side
# of their pairs too would fit the buffer's sample, however long the stream. So these two keep
# only as much of that side as makes the factors sum to 0: all of it, if the stream is sorted.
@helper
def balance_two_classes(old: Side, n_low: int, n_old: int) -> None:
    factors, low, high = old.factors, 0.0, 0.0
    for k in range(n_low):
        low += factors[k]
    for k in range(n_low, n_old):
        high -= factors[k]
    if low * high > 0.0:
        of_low, of_high = max(1.0 - high / low, 0.0), max(1.0 - low / high, 0.0)
        for k in range(n_old):
            factors[k] *= of_low if k < n_low else of_high


@helper
def balance_graded(new: Side, n_new: int, old: Side, n_old: int) -> None:
    total = size = old_weight = 0.0
    for i in range(n_new):
        total += new.factors[i]
        size += abs(new.factors[i])
    for k in range(n_old):
        old_weight += old.weights[k]
    if size > 0.0:
        kept = abs(total) / size
        for k in range(n_old):
            centring = total * old.weights[k] / old_weight
            old.factors[k] = kept * old.factors[k] - (1.0 - kept) * centring


@helper
def graded_factors(loss: int, new: Side, y: Array, old: Side, old_y: Array) -> None:
    """Pair each new row with every old row of another label."""
    values, weights, pulls, n_old = old.values, old.weights, old.pulls, len(old_y)
    for i in range(len(y)):
        label, value, weight, total = y[i], new.values[i], new.weights[i], _ZERO
        for j in range(n_old):
            slope = _slope(loss, value, values[j], label > old_y[j])
            slope = slope if label > old_y[j] else -slope if label < old_y[j] else _ZERO
            total += weights[j] * slope
            pulls[j] += weight * slope
        new.pulls[i] = -weight * total
    _finish(new, len(y), old, n_old)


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
        new.pulls[i] = weight * total
    _finish(new, n_new, old, n_old)
