"""Which buffered rows a block meets, and the gradient of the loss at both sides' scores."""

import math
from typing import NamedTuple

import numpy as np

from olp._base.arithmetic import clip, median_of_five
from olp._base.jit import helper, kernel, unsigned
from olp._base.types import Array
from olp.losses._compiled import (
    LOGISTIC_CODE,
    N_SHORTCUTS,
    entropy_derivative,
    pair_slope,
    prepare_scores,
)

WINDOW = 64  # slots of each class
_MOST_EVENED = 1.75  # a block whose pulls differ by more is in a burst, which must be learned


@helper
def draw_window(slots: Array, filled: int, size: int, turn: int, out: Array) -> int:
    """Put the rows of up to ``size`` of one group's slots in ``out``, and return how many.

    Successive turns walk the slots in golden-ratio strides, so that every window is spread over
    the whole buffer even when the slots are in stream order.
    """
    if filled <= size:
        for k in range(filled):
            out[k] = slots[k]
        return filled
    for k in range(size):
        fraction = (((turn * size + k) & 0xFFFFFFFF) * 0x61C88647) & 0xFFFFFFFF
        out[k] = slots[(fraction * filled) >> 32]
    return size


@kernel
def draw_windows(slots: Array, filled: Array, sizes: Array, turn: int) -> Array:
    """The stored rows in a window of each group's slots."""
    ids, n_drawn = np.empty(sizes.sum(), np.int64), 0
    for group in range(len(sizes)):
        n_drawn += draw_window(slots[group], filled[group], sizes[group], turn, ids[n_drawn:])
    return ids[:n_drawn]


def negatives_drawn(window: int, share: float) -> int:
    """A small top share needs a larger window to be cut from."""
    return min(int(window / share), 8 * window)


@kernel
def top_cut(scores: Array, n_kept: int, negative: int) -> tuple[float, float]:
    """The least of the negatives' highest scores, and 1 over the share that reaches it.

    Scores rise with label 1, so they count with their signs turned if that is the negative.
    """
    sign, top = 1.0 - 2.0 * negative, np.full(min(n_kept, len(scores)), -np.inf)  # falling
    for score in scores:
        place = len(top) - 1
        if sign * score > top[place]:
            while place > 0 and top[place - 1] < sign * score:
                top[place] = top[place - 1]
                place -= 1
            top[place] = sign * score
    n_below = 0
    for score in scores:
        n_below += sign * score < top[-1]
    return top[-1], len(scores) / (len(scores) - n_below)


@kernel
def weigh_top(
    scores: Array, y: Array, weights: Array, negative: int, cut: tuple[float, float]
) -> None:
    """Give the negatives above the cut the weight of them all."""
    for i in range(len(y)):
        if y[i] == negative:
            weights[i] *= cut[1] if (1.0 - 2.0 * negative) * scores[i] >= cut[0] else 0.0


# From the scores of new rows and of a window of old ones to the loss's gradient at each score.
#
# Pairs need only scores, so this is all that grows with the number of pairs. It runs in float32.

_CLAMP = 40.0  # keeps every ratio of two exponentials inside float32
_WILD = 1e4
_ZERO, _ONE = np.float32(0.0), np.float32(1.0)


class Side(NamedTuple):
    """The rows on one side of a step's pairs. The arrays are longer than any step needs."""

    ids: Array
    scores: Array
    gradients: Array  # the result: the loss's derivative with respect to each score
    values: Array  # float32: the centred score, as the loss prepares it
    weights: Array  # float32
    sums: Array  # float32: over the row's pairs so far
    lengths: Array  # float32: for a model's own use
    order: Array  # int32: scratch


@helper
def new_side(length: int) -> Side:
    single = np.empty((4, length), np.float32)
    doubles = np.empty(length, np.int64), np.empty(length), np.empty(length)
    return Side(*doubles, single[0], single[1], single[2], single[3], np.empty(length, np.int32))


@helper
def rough_median(scores: Array, n: int) -> float:
    """The median of five spread-out scores: a centre that two wild ones cannot move."""
    a, b, c, d, e = scores[0], scores[n // 4], scores[n // 2], scores[3 * n // 4], scores[n - 1]
    return median_of_five(a, b, c, d, e)


@helper
def prepare_side(loss: int, side: Side, n: int, centre: float) -> None:
    scores, values, sums = side.scores, side.values, side.sums
    for i in range(n):
        values[i], sums[i] = clip(scores[i] - centre, -_CLAMP, _CLAMP), _ZERO
    prepare_scores(loss, values, n)


@helper
def drop_wild(side: Side, n: int, centre: float) -> None:
    """Give no weight to a score so far out that its row must be corrupt."""
    scores, weights = side.scores, side.weights
    for i in range(n):
        weights[i] = weights[i] if abs(scores[i] - centre) < _WILD else _ZERO


@helper(inline=True)
def _add_pairs(
    loss: int, quick: bool, new: Side, rows: Array, is_high: bool, old: Side, slots: tuple[int, int]
) -> None:
    """Pair the listed new rows with a span of ``old``, and add to both sides' sums."""
    values, weights, sums = new.values, new.weights, new.sums
    old_values, old_weights, old_sums = old.values, old.weights, old.sums
    sign, last = _ONE if is_high else -_ONE, len(rows) - 1
    span = range(unsigned(slots[0]), unsigned(slots[1]))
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
            sp, sq = (
                pair_slope(loss, quick, vp, other, is_high),
                pair_slope(loss, quick, vq, other, is_high),
            )
            sr, ss = (
                pair_slope(loss, quick, vr, other, is_high),
                pair_slope(loss, quick, vs, other, is_high),
            )
            tp, tq, tr, ts = (
                tp + weight * sp,
                tq + weight * sq,
                tr + weight * sr,
                ts + weight * ss,
            )
            old_sums[j] += wp * sp + wq * sq + wr * sr + ws * ss
        sums[p] -= wp * tp
        sums[q] -= wq * tq
        sums[r] -= wr * tr
        sums[s] -= ws * ts


@helper
def normalise(old: Side, a: int, b: int) -> None:
    """Turn the sample weights waiting in ``gradients`` into weights that sum to 1."""
    total = 0.0
    for k in range(a, b):
        total += old.gradients[k]
    for k in range(a, b):
        old.weights[k] = old.gradients[k] / total


@helper
def _finish(new: Side, n_new: int, old: Side, n_old: int) -> None:
    """A new row's sum is its gradient. An old row's still lacks its own weight."""
    gradients, sums = new.gradients, new.sums
    for i in range(n_new):
        gradients[i] = sums[i]
    gradients, sums, weights = old.gradients, old.sums, old.weights
    for j in range(n_old):
        gradients[j] = sums[j] * weights[j]


@helper
def two_class_gradients(loss: int, new: Side, y: Array, old: Side, n_low: int, n_old: int) -> None:
    """Pair each new row with the other class: ``old[:n_low]`` has label 0, the rest label 1."""
    rows = new.order[: len(y)]
    first_high, next_low = len(y), 0
    for i in range(len(y)):  # without a branch, which would be mispredicted half the time
        rows[unsigned(next_low)] = rows[unsigned(first_high - 1)] = i
        first_high -= y[i] > 0.0
        next_low += y[i] <= 0.0
    for is_high in (False, True):
        chosen = rows[first_high:] if is_high else rows[:first_high]
        slots = (0, n_low) if is_high else (n_low, n_old)
        if loss == LOGISTIC_CODE:  # a constant, so that the usual loss's loop holds no other
            _add_pairs(LOGISTIC_CODE, True, new, chosen, is_high, old, slots)
        elif loss < N_SHORTCUTS:
            _add_pairs(loss, True, new, chosen, is_high, old, slots)
        else:
            _add_pairs(loss, False, new, chosen, is_high, old, slots)
    _finish(new, len(y), old, n_old)


# New rows that pull both ways are a whole gradient by themselves. Stepping on the buffered side
# of their pairs too would fit the buffer's sample, however long the stream. So these two keep
# only as much of that side as makes the gradients sum to 0: all of it, if the stream is sorted.
@helper
def balance_two_classes(old: Side, n_low: int, n_old: int) -> None:
    gradients, low, high = old.gradients, 0.0, 0.0
    for k in range(n_low):
        low += gradients[k]
    for k in range(n_low, n_old):
        high -= gradients[k]
    if low * high > 0.0:
        of_low, of_high = max(1.0 - high / low, 0.0), max(1.0 - low / high, 0.0)
        for k in range(n_old):
            gradients[k] *= of_low if k < n_low else of_high


@helper
def balance_graded(new: Side, n_new: int, old: Side, n_old: int) -> None:
    total = size = old_weight = 0.0
    for i in range(n_new):
        total += new.gradients[i]
        size += abs(new.gradients[i])
    for k in range(n_old):
        old_weight += old.weights[k]
    if size > 0.0:
        kept = abs(total) / size
        for k in range(n_old):
            centring = total * old.weights[k] / old_weight
            old.gradients[k] = kept * old.gradients[k] - (1.0 - kept) * centring


@helper
def even_out(new: Side, n_new: int, old: Side, n_old: int) -> None:
    """After either balancing above: the new rows take over what they can of the buffer's part.

    With many rare columns, even that little would teach a model its buffer by heart.
    """
    up = down = 0.0
    for i in range(n_new):
        up, down = up + max(new.gradients[i], 0.0), down - min(new.gradients[i], 0.0)
    ratio = down / up if up * down > 0.0 else 1.0
    if ratio != 1.0:
        evened = clip(ratio, 1.0 / _MOST_EVENED, _MOST_EVENED)
        factor = math.sqrt(evened)
        for i in range(n_new):
            new.gradients[i] *= factor if new.gradients[i] > 0.0 else 1.0 / factor
        for k in range(n_old):
            old.gradients[k] *= factor * (evened - ratio) / (evened * (1.0 - ratio))


@helper
def graded_gradients(loss: int, new: Side, y: Array, old: Side, old_y: Array) -> None:
    """Pair each new row with every old row of another label."""
    if loss < N_SHORTCUTS:
        _add_graded_pairs(loss, True, new, y, old, old_y)
    else:
        _add_graded_pairs(loss, False, new, y, old, old_y)
    _finish(new, len(y), old, len(old_y))


@helper(inline=True)
def _add_graded_pairs(loss: int, quick: bool, new: Side, y: Array, old: Side, old_y: Array) -> None:
    values, weights, sums, n_old = old.values, old.weights, old.sums, len(old_y)
    for i in range(len(y)):
        label, value, weight, total = y[i], new.values[i], new.weights[i], _ZERO
        for j in range(n_old):
            slope = pair_slope(loss, quick, value, values[j], label > old_y[j])
            slope = slope if label > old_y[j] else -slope if label < old_y[j] else _ZERO
            total += weights[j] * slope
            sums[j] += weight * slope
        new.sums[i] = -weight * total


@helper
def entropy_gradients(new: Side, n_new: int, old: Side, n_old: int) -> None:
    """Pair every new row with every old one. The scores are errors, in bandwidths."""
    values, weights, sums = old.values, old.weights, old.sums
    for i in range(n_new):
        value, weight, total = new.values[i], new.weights[i], _ZERO
        for j in range(n_old):
            slope = entropy_derivative(value - values[j])
            total += weights[j] * slope
            sums[j] -= weight * slope
        new.sums[i] = weight * total
    _finish(new, n_new, old, n_old)


@helper
def _filled_side(loss: int, scores: Array, weights: Array, centre: float) -> Side:
    side = new_side(len(scores))
    for i in range(len(scores)):
        side.scores[i], side.weights[i] = scores[i], weights[i]
    prepare_side(loss, side, len(scores), centre)
    return side


class ScoredRows(NamedTuple):
    scores: Array
    y: Array
    weights: Array


@kernel
def window_gradients(loss: int, rows: ScoredRows, window: ScoredRows) -> tuple[Array, Array]:
    """For a loop in Python: the gradient at the rows' scores, and at those of the window."""
    centre = rough_median(window.scores, len(window.scores))
    new = _filled_side(loss, rows.scores, rows.weights, centre)
    old = _filled_side(loss, window.scores, window.weights, centre)
    graded_gradients(loss, new, rows.y, old, window.y)
    return new.gradients, old.gradients
