"""Fit one tree to a sample's gradient on the ranks of its values."""

import numpy as np

from olp._core.batch import is_sparse
from olp._core.rows import Rows
from olp._core.types import Array
from olp._models.trees.builder import build_tree
from olp._models.trees.forest import Splits, gather_columns, sparse_entries
from olp._models.trees.routing import paginate, route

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
