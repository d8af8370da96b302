"""The pair loss's slopes between some rows and a window, for solvers whose loop is in Python."""

from olp._kernels.jit import kernel
from olp._kernels.pairs import Side, graded_factors, new_side, prepare, rough_median
from olp._types import Array


@kernel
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
    """The derivatives at the rows' scores and at those of the window, which is sorted by label."""
    centre = rough_median(window_scores, len(window_scores))
    new = _filled_side(loss, scores, weights, centre)
    old = _filled_side(loss, window_scores, window_weights, centre)
    graded_factors(loss, new, y, old, window_y)
    return new.factors, old.factors
