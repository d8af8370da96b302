"""Pairs of one class or of two: from each pair's closeness to the loss's gradient at it.

Closeness is a float32 array [anchor, partner], and is overwritten.
"""

import math

import numpy as np

from olp._base.arithmetic import exp32
from olp._base.jit import kernel
from olp._base.types import Array
from olp._models.blocks import cut_blocks
from olp.losses._compiled import derivative
from olp.online.tasks import agreement

# The loss is −ln(FLOOR + p). An anchor far from its class may be mislabelled, and pulls little.
FLOOR = 0.1
STATED_FLOOR = 0.01  # one mate is picked far less often than any of a class
_ZERO, _ONE = np.float32(0), np.float32(1)
_FAR = np.float32(-1e30)
_NEGLIGIBLE = np.float32(-20)  # smaller terms would end as subnormal numbers, which are slow


@kernel
def exclude_copies(closeness: Array, keys: Array, partner_keys: Array) -> None:
    """A row is no neighbour of itself, nor of a copy from another slot or an earlier pass."""
    for i in range(len(keys)):
        row, key = closeness[i], keys[i]
        for k in range(len(partner_keys)):
            row[k] = _FAR if partner_keys[k] == key else row[k]


@kernel
def neighbor_gradients(
    closeness: Array, nearest: Array, y: Array, weight: Array, By: Array, B_weight: Array
) -> None:
    """An anchor picks a partner by softmax, and p is the chance that it picks its own class."""
    for i in range(len(y)):
        row, label, top = closeness[i], y[i], max(nearest[i], _FAR / np.float32(2))
        total = own = _ZERO
        for k in range(len(row)):
            gap = row[k] - top
            odds = B_weight[k] * exp32(gap if gap > _NEGLIGIBLE else _NEGLIGIBLE)
            odds = odds if gap > _NEGLIGIBLE else _ZERO
            row[k] = odds
            total += odds
            own += odds if By[k] == label else _ZERO
        total = max(total, np.float32(1e-30))
        chance = own / total
        factor = np.float32(weight[i] / (total * (FLOOR + chance)))
        for k in range(len(row)):
            row[k] *= factor * (chance - _ONE if By[k] == label else chance)


@kernel
def pair_gradients(
    closeness: Array, loss: int, y: Array, weight: Array, By: Array, B_weight: Array
) -> None:
    """The loss is the mean over the partners of φ(Y·closeness)."""
    for i in range(len(y)):
        row, share = closeness[i], weight[i] / len(By)
        for k in range(len(row)):
            sign = agreement(y[i], By[k])
            row[k] = share * B_weight[k] * sign * derivative(loss, sign * row[k])


@kernel
def stated_neighbor_gradients(
    closeness: Array, is_similar: Array, weight: Array, B_weight: Array
) -> None:
    """The partners are a window, then each anchor's mate. It picks from the window and its own.

    p is the chance that it picks the mate of a similar pair, or does not pick a dissimilar one.
    """
    n = len(B_weight)
    for i in range(len(weight)):
        row = closeness[i]
        top = mate = row[n + i]
        for k in range(n):
            top = max(top, row[k])
        total = own = exp32(max(mate - top, _NEGLIGIBLE))
        for k in range(n):
            gap = row[k] - top
            odds = B_weight[k] * exp32(gap if gap > _NEGLIGIBLE else _NEGLIGIBLE)
            row[k] = odds if gap > _NEGLIGIBLE else _ZERO
            total += row[k]
        chance = own / total
        slope = 1 / (STATED_FLOOR + chance) if is_similar[i] else -1 / (STATED_FLOOR + 1 - chance)
        factor = np.float32(weight[i] * slope * chance / total)
        for k in range(len(row)):
            row[k] = factor * row[k] if k < n else _ZERO
        row[n + i] = factor * (own - total)


@kernel
def stated_pair_gradients(
    closeness: Array, loss: int, is_similar: Array, weight: Array, B_weight: Array
) -> None:
    """The loss is φ(Y·closeness) with the mate, plus for a similar pair the window's mean φ(−…)."""
    n = len(B_weight)
    for i in range(len(weight)):
        row, sign = closeness[i], 1.0 if is_similar[i] else -1.0
        at_mate = weight[i] * sign * derivative(loss, sign * row[n + i])
        for k in range(len(row)):
            is_contrast = k < n and is_similar[i]
            row[k] = -weight[i] * B_weight[k] * derivative(loss, -row[k]) / n if is_contrast else 0
        row[n + i] = at_mate


# Pairs that the user says are similar or not, in a stream that may hold labelled rows too.
#
# A pair is two rows in a row. Their labels are below 0, where no class's code is.

FIRST, SIMILAR, DISSIMILAR = -1.0, -2.0, -3.0  # the second row says what the pair is


def pair_labels(similar: Array) -> Array:
    """The labels of the pairs' rows."""
    labels = np.full(2 * len(similar), FIRST)
    labels[1::2] = np.where(similar, SIMILAR, DISSIMILAR)
    return labels


def cut_between_pairs(
    y: Array, weight: Array, totals: Array, max_rows: int, growth: float, half_life: float
) -> tuple[Array, Array, Array]:
    """As ``cut_blocks``, but an end that would part a pair moves by one row."""
    ends: list[int] = []
    all_totals: list[Array] = []
    decays: list[float] = []
    start = 0
    while True:
        part = slice(start, start + max_rows)
        found = cut_blocks(y[part], weight[part], totals, max_rows, growth, half_life)
        if not len(found[0]):
            return np.array(ends, np.int64), np.array(all_totals), np.array(decays)
        length, after, decay = (values[0] for values in found)
        if y[start + length - 1] == FIRST:
            length += 1 if length < max_rows else -1
            decay = 2.0 ** (-length / half_life)
            after = decay * totals + [[length], [math.fsum(weight[start : start + length])]]
        start, totals = start + length, after
        ends.append(start)
        all_totals.append(totals)
        decays.append(decay)
