"""Fit one tree to a sample's gradient on the ranks of its values."""

import numpy as np

from olp._base.jit import helper, int64, kernel, unsigned
from olp._base.rows import Rows, is_sparse
from olp._base.types import Array
from olp._models.trees.forest import Splits, gather_columns, paginate, route, sparse_entries

MAX_COLUMNS = 256  # that one grower looks at
TREE_ROWS = 1024  # that one tree is fitted to, at most and on average
KEEP_AT_MOST = 0.7  # a row's greatest chance of being among them
LEAF_ROWS = 3
EXACT_COLUMNS = 0.25  # the share that an exact split searches


class Grower:
    """Grows trees on one sample of rows.

    The builder sees only each value's rank. It draws thresholds evenly, so raw values would give
    most of them to outliers.
    """

    def __init__(self, X: Rows, width: int, gradients: Array, rng: np.random.Generator) -> None:
        self.rng = rng
        self.columns = _choose_columns(X, width, gradients, rng)
        self.table = gather_columns(X, self.columns)
        self.ranks = np.empty(self.table.T.shape, np.int32)
        self.levels = []  # each column's distinct values, in order
        self.missing_ranks = np.zeros(len(self.columns))  # 0 where nothing is missing
        for column, values in enumerate(self.table.T.copy()):
            levels, self.ranks[column] = np.unique(values, return_inverse=True)
            if np.isnan(levels[-1]):
                # Far enough past either end that one threshold in five parts NaN from the rest.
                levels, gap = levels[:-1], 1 + len(levels) // 4
                self.missing_ranks[column] = rng.choice([-gap, len(levels) + gap])
                self.ranks[column, np.isnan(values)] = self.missing_ranks[column]
            self.levels.append(levels)

    def grow(self, gradients: Array, max_leaves: int, exact: bool) -> tuple[Splits, Array]:
        """A tree that parts rising rows from falling ones, and each sample row's leaf in it.

        Exact trees search every threshold of some columns, and find sharp steps. The others try
        one random threshold in every column, and add up to a smoother score.
        """
        sizes = np.abs(gradients)
        chances = np.minimum(KEEP_AT_MOST, sizes * (TREE_ROWS / (sizes.sum() or 1.0)))
        rows = np.flatnonzero(self.rng.random(len(sizes)) < chances)
        tree = Splits.empty(max_leaves - 1)
        if len(rows):
            ranks = self.ranks.take(rows, axis=1)
            built = build_tree(
                np.ascontiguousarray(ranks.T, np.float64),
                sorted_rows(ranks if exact else ranks[:0]),
                gradients[rows] / chances[rows],
                self.rng.random((2 * (max_leaves - 1), len(ranks))),
                min(LEAF_ROWS, 1 + len(rows) // 16),
                max(1, int(EXACT_COLUMNS * len(ranks))),
            )
            self._read_splits(tree, *built)
        leaves = route(self.table, *paginate(*(part[None] for part in tree)))[0]
        return tree._replace(columns=self.columns[tree.columns]), leaves

    def _read_splits(
        self, tree: Splits, parents: Array, columns: Array, cuts: Array, most_move: Array
    ) -> None:
        made, missing_ranks = slice(len(parents)), self.missing_ranks[columns]
        tree.parents[made], tree.columns[made] = parents, columns
        levels = (self.levels[column] for column in columns.tolist())
        tree.thresholds[made] = list(map(_threshold, levels, cuts.tolist()))
        # Where the sample shows no NaN, a later one follows the crowd.
        tree.missing_moves[made] = np.where(missing_ranks, missing_ranks > cuts, most_move)


def sorted_rows(ranks: Array) -> Array:
    """A stable argsort of each column's ranks, in a fraction of NumPy's time for one."""
    keys = ranks.astype(np.int64) << 32 | np.arange(ranks.shape[1])
    return np.sort(keys).astype(np.uint32)


def _threshold(levels: Array, cut: float) -> float:
    """The raw value that parts the levels as ``cut`` parts their ranks."""
    if cut < 0:
        return -np.inf
    if cut >= len(levels) - 1:
        return np.inf
    below, above = levels[int(cut)], levels[int(cut) + 1]
    middle = below / 2 + above / 2
    return float(middle if below <= middle < above else below)


def _choose_columns(X: Rows, width: int, gradients: Array, rng: np.random.Generator) -> Array:
    """All columns; or of many, half for what one split would gain and half at random."""
    if width <= MAX_COLUMNS:
        return np.arange(width)
    if is_sparse(X):
        rows, indices, _ = sparse_entries(X)
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            means = X.sum(axis=0, where=~np.isnan(X)) / len(X)
        rows, indices = np.nonzero(~(X <= means))  # noqa: SIM300
    columns, places = np.unique(indices, return_inverse=True)
    if len(columns) <= MAX_COLUMNS:
        return np.union1d(columns, [0])
    sizes = np.abs(gradients)
    sums, masses = np.bincount(places, gradients[rows]), np.bincount(places, sizes[rows])
    gains = sums**2 / (masses + 1) + (gradients.sum() - sums) ** 2 / (sizes.sum() - masses + 1)
    best, others = np.split(columns[np.argsort(-gains, kind="stable")], [MAX_COLUMNS // 2])
    return np.union1d(best, rng.choice(others, MAX_COLUMNS // 2, replace=False))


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
