"""The top of the ranking: for the partial AUC, only the highest negatives are paired."""

import numpy as np

from olp._core.jit import helper, kernel
from olp._core.types import Array


@helper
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
