"""Score a block with the served model before it is learned, for the calibrator.

The weights move, and columns may lie far from 0, so each score is taken less the *centre*: the
score of the columns' means. For dense rows it is also divided by a *unit*, the weights' norm.
"""

import math
from typing import NamedTuple

import numpy as np

from olp._base.jit import helper, kernel, unsigned
from olp._base.rows import ROWS, Rows, dense_or_sparse
from olp._base.scale_table import FILL, INVERSE_SCALE, ITERATE, LAG, dot_one, dot_with_fills
from olp._base.types import Array
from olp._models.blocks import NewRows
from olp._models.histogram import Bins, fade, record
from olp._models.linear.descent import MASS, Linear, Step, raw_weights, served_mix, store_of
from olp._models.linear.sparse import score_row
from olp._models.pairing import Side

_ALL_ROWS = 2048  # of a class; past that, its ordinary rows are sampled
_MAX_STRIDE = 64
_GOLDEN = (math.sqrt(5) - 1) / 2  # its multiples sample a stream evenly, whatever its period


class FreshScores(NamedTuple):
    bins: Bins
    is_repeat: Array = np.empty(0, np.bool_)  # it may end before the new rows do


@helper
def record_fresh(
    fresh: FreshScores,
    model: Linear,
    rows: NewRows,
    b: int,
    step: Step,
    sizes: tuple[int, int],
    room: Side,
) -> None:
    """After ``score_rows`` for block b. ``sizes`` count the window's label 0 and the columns."""
    totals, n_new, (n_low, n_touched) = rows.blocks.totals[b], step.stop - step.start, sizes
    bins, is_repeat = fresh
    fade(bins, totals, rows.blocks.decays[b])
    if model.totals[MASS] == 0.0:
        return
    # Thresholds lie in the tails. So a row that the iterate puts outside the window's range for
    # the commoner class is always scored, and a sample stands for the rest.
    low, high = math.inf, -math.inf
    first, last = (0, n_low) if totals[ROWS, 0] >= totals[ROWS, 1] else (n_low, step.n_old)
    for k in range(first, last):
        low, high = min(low, step.old.scores[k]), max(high, step.old.scores[k])
    strides = _stride(totals[ROWS, 0]), _stride(totals[ROWS, 1])
    start = rows.blocks.ends[b] - n_new  # the step may hold a copy of the block
    y, weight, scores = rows.y[start : start + n_new], rows.weight[start:], step.new.scores
    counts, ids, n_chosen = room.gradients, room.ids, 0
    for i in range(n_new):  # how many rows each stands for; apart from the next loop, it vectorises
        stride = strides[1] if y[i] > 0.0 else strides[0]
        stride = stride if (low < scores[i]) & (scores[i] < high) else 1.0
        coin = (step.n_rows - np.float64(np.int32(i))) * _GOLDEN
        counts[i] = stride if (coin - np.floor(coin)) * stride < 1.0 else 0.0
    for i in range(min(n_new, len(is_repeat) - start)):
        counts[i] = 0.0 if is_repeat[start + i] else counts[i]
    for i in range(n_new):
        ids[unsigned(n_chosen)] = step.start + i
        n_chosen += counts[i] > 0.0
    _score(rows.X, model, n_touched, ids[:n_chosen], room.scores)
    for k in range(n_chosen):
        i = unsigned(ids[k] - step.start)
        record(bins, room.scores[k], y[i], counts[i] * weight[i], totals)


@helper(inline=True)
def _stride(n_rows: float) -> float:
    stride = 1.0
    while stride < _MAX_STRIDE and n_rows > _ALL_ROWS * stride:
        stride *= 2
    return stride


def _score_dense(X: Rows, model: Linear, n_touched: int, ids: Array, scores: Array) -> None:
    table, weights, centre = model.table, model.weights, 0.0
    of_iterate, of_lag = served_mix(model.totals, model.average)
    raw_weights(table, of_iterate, of_lag, weights)
    for j in range(len(weights)):
        centre += weights[j] * table[FILL, j]
    unit = _norm(table, (of_iterate, of_lag))
    for k in range(len(ids)):
        total = dot_one(X, ids[k], weights)
        scores[k] = total if total == total else dot_with_fills(table, X, ids[k], weights)
        scores[k] = (scores[k] - centre) / unit


def _score_sparse(X: Rows, model: Linear, n_touched: int, ids: Array, scores: Array) -> None:
    table, mix = model.table, served_mix(model.totals, model.average)
    centre = 0.0
    for k in range(n_touched):
        j = unsigned(model.columns[k])
        centre += _weight(table, j, mix) * _far_mean(table, j)
    for row in range(len(ids)):
        later = ids[min(row + 1, len(ids) - 1)]
        scores[row] = score_row(store_of(model), X, ids[row], mix, later) - centre


_score = dense_or_sparse(_score_dense, _score_sparse)


@helper(inline=True)
def _weight(table: Array, j: int, mix: tuple[float, float]) -> float:
    return float((mix[0] * table[ITERATE, j] + mix[1] * table[LAG, j]) * table[INVERSE_SCALE, j])


@helper(inline=True)
def _norm(table: Array, mix: tuple[float, float]) -> float:
    square = 1e-100
    for j in range(table.shape[1]):
        square += (mix[0] * table[ITERATE, j] + mix[1] * table[LAG, j]) ** 2
    return math.sqrt(square)


@helper(inline=True)
def _far_mean(table: Array, j: int) -> float:
    """For sparse rows, a mean counts only beyond one spread from 0.

    A column where it does is seldom zero, so every step touches it.
    """
    distance = abs(table[FILL, j]) * table[INVERSE_SCALE, j]
    return float(table[FILL, j] * (1.0 - 1.0 / distance)) if distance > 1.0 else 0.0


@kernel
def centre_of(model: Linear, columns: Array, sparse: bool) -> tuple[float, float]:
    """The present centre and unit. ``columns`` need list only those of a few dozen rows."""
    table, mix, centre = model.table, served_mix(model.totals, model.average), 0.0
    for column in columns:
        j = model.cells[column]["place"] - 1 if len(model.cells) else column
        if j < 0:  # rare, so its mean is near 0
            continue
        centre += _weight(table, j, mix) * (_far_mean(table, j) if sparse else table[FILL, j])
    return centre, 1.0 if sparse else _norm(table, mix)
