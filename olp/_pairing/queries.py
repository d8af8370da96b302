"""Pairs that are confined to a query. A stated pair is a query of two rows."""

import math
from typing import NamedTuple

import numpy as np

from olp._core.jit import kernel
from olp._core.rows import Rows
from olp._core.types import Array
from olp.losses._compiled import derivative


class Segments(NamedTuple):
    """A segment is the rows of one query within one block, and that query's earlier rows."""

    rows: Array  # the batch's rows, segment after segment; a block's rows stay together
    row_ends: Array
    partners: Array  # rows of X below, segment after segment
    partner_ends: Array
    X: Rows
    y: Array
    weight: Array


def stated_pairs(X: Rows, y: Array, weight: Array, by_row: bool) -> Segments:
    """Rows that come as pairs. A segment is a whole pair, or with ``by_row`` one row."""
    rows = np.arange(len(y))
    if by_row:
        return Segments(rows, rows + 1, rows[::2].copy(), (rows + 1) // 2, X, y, weight)
    none = np.zeros(len(y) // 2, np.int64)
    return Segments(rows, rows[1::2] + 1, none, none, X, y, weight)


@kernel
def query_gradients(
    loss: int, scores: Array, y: Array, weights: Array, ends: Array, is_new: Array
) -> tuple[Array, float]:
    """Pair each new row with the earlier rows of its query. Queries are runs of rows.

    A query of n pairs weighs √n, which is about its number of rows. Returns the gradient at
    each score, and the queries' total weight.
    """
    gradients, exposure, start = np.zeros(len(y)), 0.0, 0
    for stop in ends:
        n_pairs = 0
        for i in range(start, stop):
            for j in range(start, i if is_new[i] else start):
                if y[i] != y[j]:
                    sign = 1.0 if y[i] > y[j] else -1.0
                    slope = sign * derivative(loss, sign * (scores[i] - scores[j]))
                    gradients[i] += weights[i] * weights[j] * slope
                    gradients[j] -= weights[i] * weights[j] * slope
                    n_pairs += 1
        for i in range(start, stop):
            gradients[i] /= math.sqrt(max(n_pairs, 1))
        exposure += math.sqrt(n_pairs)
        start = stop
    return gradients, exposure
