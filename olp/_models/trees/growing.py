"""Fit one tree to a sample's gradient with scikit-learn's builder, and read off its splits."""

from typing import Any

import numpy as np

from olp._core.batch import is_sparse
from olp._core.rows import Rows
from olp._core.types import Array
from olp._models.trees.forest import Splits, gather_columns, sparse_entries
from olp._models.trees.routing import paginate, route

MAX_COLUMNS = 256  # that one grower looks at
TREE_ROWS = 1024  # that one tree is fitted to, at most and on average
KEEP_AT_MOST = 0.7  # a row's greatest chance of being among them
LEAF_ROWS = 3
EXACT_COLUMNS = 0.25  # the share that an exact split searches


class Grower:
    """Grows trees on one sample of rows.

    The builder sees only each value's rank. It works in float32 and draws thresholds evenly, so
    raw values would lose their last digits and give most thresholds to outliers.
    """

    def __init__(self, X: Rows, width: int, gradients: Array, rng: np.random.Generator) -> None:
        self.rng = rng
        self.columns = _choose_columns(X, width, gradients, rng)
        self.table = gather_columns(X, self.columns)
        self.ranks = np.empty(self.table.T.shape, np.float32)
        self.levels = []  # each column's distinct values, in order
        self.missing_ranks = np.zeros(len(self.columns))  # 0 where nothing is missing
        for column, values in enumerate(self.table.T):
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
        from sklearn import config_context  # here, so that scoring does without it
        from sklearn.tree import DecisionTreeRegressor

        sizes = np.abs(gradients)
        chances = np.minimum(KEEP_AT_MOST, sizes * (TREE_ROWS / (sizes.sum() or 1.0)))
        rows = np.flatnonzero(self.rng.random(len(sizes)) < chances)
        tree = Splits.empty(max_leaves - 1)
        if len(rows):
            builder = DecisionTreeRegressor(
                splitter="best" if exact else "random",
                max_features=EXACT_COLUMNS if exact else None,
                max_leaf_nodes=max_leaves,
                min_samples_leaf=min(LEAF_ROWS, 1 + len(rows) // 16),
                random_state=int(self.rng.integers(2**31)),
            )
            ranks, weights = self.ranks.take(rows, axis=1).T, sizes[rows] / chances[rows]
            with config_context(assume_finite=True, skip_parameter_validation=True):
                builder.fit(ranks, np.sign(gradients[rows]), weights, check_input=False)
            self._read_splits(builder.tree_, tree)
        leaves = route(self.table, *paginate(*(part[None] for part in tree)))[0]
        return tree._replace(columns=self.columns[tree.columns]), leaves

    def _read_splits(self, built: Any, tree: Splits) -> None:
        lefts, rights, sizes = built.children_left, built.children_right, built.n_node_samples
        columns, cuts = built.feature, built.threshold
        leaf_of = np.zeros(len(lefts), np.int8)
        for k, node in enumerate(np.flatnonzero(lefts >= 0)):  # a node comes before its children
            left, right, column, cut = lefts[node], rights[node], columns[node], cuts[node]
            leaf_of[left], leaf_of[right] = leaf_of[node], k + 1
            tree.parents[k], tree.columns[k] = leaf_of[node], column
            tree.thresholds[k] = _threshold(self.levels[column], cut)
            missing_rank = self.missing_ranks[column]
            # Where the sample shows no NaN, a later one follows the crowd.
            tree.missing_moves[k] = (
                missing_rank > cut if missing_rank else sizes[right] > sizes[left]
            )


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
