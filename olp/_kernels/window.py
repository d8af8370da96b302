"""Partners and the pair loss's slopes, for solvers whose loop over blocks is in Python."""

import math

import numpy as np

from olp._kernels.jit import helper, kernel
from olp._kernels.losses import loss_slope
from olp._kernels.pairs import Side, graded_factors, new_side, prepare, rough_median
from olp._kernels.slots import draw_window
from olp._types import Array


@helper
def _filled_side(loss: int, scores: Array, weights: Array, centre: float) -> Side:
    side = new_side(len(scores))
    for i in range(len(scores)):
        side.scores[i], side.weights[i] = scores[i], weights[i]
    prepare(loss, side, len(scores), centre)
    return side


@kernel
def window_slopes(
    loss: int,
    scores: Array,
    y: Array,
    weights: Array,
    window_scores: Array,
    window_y: Array,
    window_weights: Array,
) -> tuple[Array, Array]:
    """The derivatives at the rows' scores and at those of the window."""
    centre = rough_median(window_scores, len(window_scores))
    new = _filled_side(loss, scores, weights, centre)
    old = _filled_side(loss, window_scores, window_weights, centre)
    graded_factors(loss, new, y, old, window_y)
    return new.factors, old.factors


@kernel
def draw_windows(slots: Array, filled: Array, sizes: Array, turn: int) -> Array:
    """The stored rows in a window of each group's slots."""
    ids, n_drawn = np.empty(sizes.sum(), np.int64), 0
    for group in range(len(sizes)):
        n_drawn += draw_window(slots[group], filled[group], sizes[group], turn, ids[n_drawn:])
    return ids[:n_drawn]


@kernel
def query_slopes(
    loss: int, scores: Array, y: Array, weights: Array, ends: Array, is_new: Array
) -> tuple[Array, float]:
    """Pair each new row with the earlier rows of its query. Queries are runs of rows.

    A query of n pairs weighs √n, which is about its number of rows. Returns the derivative at
    each score, and the queries' total weight.
    """
    slopes, exposure, start = np.zeros(len(y)), 0.0, 0
    for stop in ends:
        n_pairs = 0
        for i in range(start, stop):
            for j in range(start, i if is_new[i] else start):
                if y[i] != y[j]:
                    sign = 1.0 if y[i] > y[j] else -1.0
                    slope = sign * loss_slope(loss, sign * (scores[i] - scores[j]))
                    slopes[i] += weights[i] * weights[j] * slope
                    slopes[j] -= weights[i] * weights[j] * slope
                    n_pairs += 1
        for i in range(start, stop):
            slopes[i] /= math.sqrt(max(n_pairs, 1))
        exposure += math.sqrt(n_pairs)
        start = stop
    return slopes, exposure
