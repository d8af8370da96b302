"""Where a number's knots lie: about evenly among the buffered values, and moved only when needed.

A knot's effect is found by its value, so each knot that stays keeps what it has learned.
"""

import numpy as np

from olp._core.jit import helper, kernel
from olp._core.types import Array

_LEAST_GAP, _WIDEST_GAP = 0.35, 1.5  # where evenly spread knots are 1 apart


@kernel
def place_knots(knots: Array, n_knots: int, sample: Array, n_wanted: int, limit: int) -> int:
    """Drop crowded knots and halve wide gaps, in place. ``sample`` is sorted, and has no NaN."""
    values, levels = _levels(sample, n_wanted)
    if len(values) < 2:
        return n_knots
    old, n_kept = np.empty(n_knots), 0
    for k in range(n_knots):
        old[k], knots[k] = knots[k], np.inf
    below, k = -0.5, 0  # the level of the last knot kept, and the next old knot
    while n_kept < limit:
        above = _level_of(old[k], values, levels) if k < n_knots else n_wanted + 0.5
        chosen = _split(levels, below, above, n_wanted)
        if chosen >= 0:
            knots[n_kept], below, n_kept = values[chosen], levels[chosen], n_kept + 1
        elif k == n_knots:
            break
        else:
            if not n_kept or above - below > _LEAST_GAP:
                knots[n_kept], below, n_kept = old[k], above, n_kept + 1
            k += 1
    return n_kept


@helper
def _levels(sample: Array, n_wanted: int) -> tuple[Array, Array]:
    """The distinct values, and each one's place from 0 to ``n_wanted``.

    That is half by rows and half by distinct values, so a column of mostly zeros keeps its detail.
    """
    values, levels, n, first = np.empty(len(sample)), np.empty(len(sample)), 0, 0
    for i in range(len(sample)):
        if i + 1 == len(sample) or sample[i + 1] != sample[i]:
            values[n], levels[n], n, first = (
                sample[i],
                (first + i + 1) / 2 / len(sample),
                n + 1,
                i + 1,
            )
    for k in range(n):
        levels[k] = n_wanted * (levels[k] + (k + 0.5) / n) / 2
    return values[:n], levels[:n]


@helper
def _level_of(knot: float, values: Array, levels: Array) -> float:
    k = 0
    while k + 1 < len(values) and values[k + 1] <= knot:
        k += 1
    return float(levels[k])


@helper
def _split(levels: Array, below: float, above: float, n_wanted: int) -> int:
    """The value for the next knot in a gap that is too wide, or −1."""
    if above - below < _WIDEST_GAP:
        return -1
    aim = 0.1 if below < 0.0 else below + (above - below) / round(above - below)
    aim = n_wanted - 0.1 if above > n_wanted and aim > n_wanted - 1.0 else aim
    best = -1
    for k in range(len(levels)):
        if below + _LEAST_GAP < levels[k] < above - _LEAST_GAP and (
            best < 0 or abs(levels[k] - aim) < abs(levels[best] - aim)
        ):
            best = k
    return best
