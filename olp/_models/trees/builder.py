"""Grow one regression tree by weighted least squares, always splitting the leaf that gains most."""

import numpy as np

from olp._core.jit import helper, int64, kernel, unsigned
from olp._core.types import Array

_NO_SPLIT = -1.0  # as a gain


@helper
def _gain(left_sum: float, left_weight: float, total: float, weight: float) -> float:
    """The fall in the squared error."""
    return (left_sum - total * left_weight / weight) ** 2 * (
        weight / max(left_weight * (weight - left_weight), 1e-300)
    )


@helper
def _exact_split(
    ranks: Array,
    orders: Array,
    rows: tuple[Array, Array, Array],
    totals: tuple[float, float],
    draws: Array,
    limits: tuple[int, int],
) -> tuple[float, int, float]:
    """The best threshold of a few columns, and of more while those prove constant."""
    (is_member, sums, weights), (least, n_tried) = rows, limits
    best, best_column, best_cut, varies = _NO_SPLIT, 0, 0.0, False
    columns, members = np.arange(len(orders)), np.empty(len(ranks) + 1, np.uint32)
    for turn in range(len(columns)):
        if turn >= n_tried and varies:
            break
        drawn = turn + int(draws[turn] * (len(columns) - turn))
        column, columns[drawn] = columns[drawn], columns[turn]
        n_members = unsigned(0)
        for k in range(len(ranks)):
            members[n_members] = orders[column, k]
            n_members += unsigned(is_member[orders[column, k]])
        n_rows, left_sum, left_weight = np.int64(n_members), 0.0, 0.0
        varies |= ranks[members[0], column] < ranks[members[n_rows - 1], column]
        for k in range(n_rows - least):
            row = members[k]
            left_sum, left_weight = left_sum + sums[row], left_weight + weights[row]
            below, above = ranks[row, column], ranks[members[k + 1], column]
            gain = _gain(left_sum, left_weight, totals[0], totals[1])
            if gain > best and below < above and k + 1 >= least:
                best, best_column, best_cut = gain, column, (below + above) / 2
    return best, best_column, best_cut


@helper
def _random_split(
    ranks: Array,
    rows: tuple[Array, Array, Array],
    totals: tuple[float, float],
    draws: Array,
    least: int,
) -> tuple[float, int, float]:
    """The best of one random threshold in each column."""
    (is_member, sums, weights), width = rows, ranks.shape[1]
    lows, cuts = np.empty(width), np.empty(width)
    left_sums, left_weights, n_left, n_rows = np.zeros(width), np.zeros(width), np.zeros(width), 0
    for j in range(width):
        lows[j], cuts[j] = np.inf, -np.inf
    for i in range(len(ranks)):
        if is_member[i]:
            n_rows += 1
            for j in range(width):
                rank, low, high = ranks[i, j], lows[j], cuts[j]
                lows[j], cuts[j] = rank if rank < low else low, rank if rank > high else high
    for j in range(width):
        cuts[j] = lows[j] + draws[j] * (cuts[j] - lows[j])
    for i in range(len(ranks)):
        if is_member[i]:
            row_sum, row_weight = sums[i], weights[i]
            for j in range(width):
                is_left = 1.0 if ranks[i, j] <= cuts[j] else 0.0
                left_sums[j] += is_left * row_sum
                left_weights[j] += is_left * row_weight
                n_left[j] += is_left
    best, best_column = _NO_SPLIT, 0
    for j in range(width):
        gain = _gain(left_sums[j], left_weights[j], totals[0], totals[1])
        if gain > best and least <= n_left[j] <= n_rows - least:
            best, best_column = gain, j
    return best, best_column, cuts[best_column]


@kernel
def build_tree(
    ranks: Array, orders: Array, sums: Array, draws: Array, least: int, n_tried: int
) -> tuple[Array, Array, Array, Array]:
    """Each split's parent, column and threshold, and whether most of its rows move.

    A row's target is the sign of its entry in ``sums``, and its weight the size. A leaf has at
    ``least`` so many rows. ``orders`` are the rows as each column sorts them, for exact splits of
    ``n_tried`` columns; with none, splits are random. ``draws`` are uniform, as [node, column].
    """
    n_rows, max_splits = len(ranks), len(draws) // 2
    leaves, is_member, weights = (
        np.zeros(n_rows, np.int64),
        np.empty(n_rows, np.bool_),
        np.abs(sums),
    )
    parents, columns = np.zeros(max_splits, np.int64), np.zeros(max_splits, np.int64)
    cuts, most_move = np.zeros(max_splits), np.empty(max_splits, np.bool_)
    gains, its_column, its_cut = np.zeros(len(draws)), np.zeros(len(draws)), np.zeros(len(draws))
    rows, n_splits, parent = (is_member, sums, weights), 0, 0
    while n_splits < max_splits:
        for side in range(2 if n_splits else 1):
            leaf, n_members, total, weight = n_splits if side else parent, 0, 0.0, 0.0
            for i in range(n_rows):
                is_member[i] = leaves[i] == leaf
                n_members += leaves[i] == leaf
                total += sums[i] if leaves[i] == leaf else 0.0
                weight += weights[i] if leaves[i] == leaf else 0.0
            drawn, totals = draws[2 * n_splits + side], (total, weight)
            if n_members < 2 * least or abs(total) >= weight * (1 - 1e-12):
                found = _NO_SPLIT, int64(0), 0.0
            elif len(orders):
                found = _exact_split(ranks, orders, rows, totals, drawn, (least, n_tried))
            else:
                found = _random_split(ranks, rows, totals, drawn, least)
            gains[leaf], its_column[leaf], its_cut[leaf] = found
        for leaf in range(n_splits + 1):
            parent = leaf if gains[leaf] > gains[parent] else parent
        if gains[parent] == _NO_SPLIT:
            break
        column, cut, lead = int(its_column[parent]), its_cut[parent], 0
        for i in range(n_rows):
            if leaves[i] == parent:
                leaves[i] = n_splits + 1 if ranks[i, column] > cut else parent
                lead += 1 if ranks[i, column] > cut else -1
        parents[n_splits], columns[n_splits] = parent, column
        cuts[n_splits], most_move[n_splits] = cut, lead > 0
        n_splits += 1
    return parents[:n_splits], columns[:n_splits], cuts[:n_splits], most_move[:n_splits]
