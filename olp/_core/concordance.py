"""The share of pairs that a score orders as the labels do, without forming the pairs."""

import numpy as np

from olp._core.types import Array
from olp._core.vectors import as_codes


def ordered_share(y: Array, scores: Array, weights: Array | None, qid: Array | None) -> float:
    """Over the pairs of one query with different labels. Tied scores count half."""
    weights = np.ones(len(y)) if weights is None else weights
    queries = np.zeros(len(y), np.int64) if qid is None else as_codes(qid, "qid", len(y))[0]
    levels = np.unique(y, return_inverse=True)[1]
    ranks = np.unique(scores, return_inverse=True)[1]
    right = total = 0.0
    # Two labels first differ at one bit of their ranks. Among the rows that agree on the higher
    # bits, those pairs are a two-class problem.
    for bit in range(int(levels.max()).bit_length()):
        is_high = (levels >> bit) & 1
        groups = np.unique(queries * len(y) + (levels >> (bit + 1)), return_inverse=True)[1]
        cells, cell_of_row = np.unique(groups * len(y) + ranks, return_inverse=True)
        high = np.bincount(cell_of_row, weights * is_high)
        low = np.bincount(cell_of_row, weights * (1 - is_high))
        group_of_cell = cells // len(y)
        low_in_group = np.bincount(group_of_cell, low)
        low_before_group = (low_in_group.cumsum() - low_in_group)[group_of_cell]
        right += float(high @ (low.cumsum() - low / 2 - low_before_group))
        total += float(high @ low_in_group[group_of_cell])
    return right / total if total else float("nan")
