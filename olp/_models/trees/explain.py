"""Each split on a row's path credits its column with the change in the expected leaf weight."""

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.jit import kernel
from olp._base.rows import Rows, count_rows, is_sparse
from olp._base.state import State
from olp._base.types import Array
from olp._models import shares
from olp._models.effects.explain import effects_shares
from olp._models.effects.views import CATEGORY, CLOCK, TEXT
from olp._models.shares import (
    Shares,
    Term,
    WordShares,
    keep_reference,
    numbered,
    reference_of,
    shares_of,
    summed,
)
from olp._models.trees.model import BoostedModel
from olp._models.trees.stacked import TreesOnEffects

_LEAST_COVER = 1e-6  # for a leaf that no buffered row reaches
_MOST_GAIN = 2.0  # by which the trees may be said to scale the effects
# What the trees read of a column of each kind: its own effects, and then its number.
_ASPECTS = {
    CATEGORY: (shares.VALUE, shares.FREQUENCY),
    CLOCK: (shares.HOUR, shares.HOUR),
    TEXT: (shares.WORDS, shares.LENGTH),
}


@kernel
def _credit(
    leaves: Array, parents: Array, columns: Array, weights: Array, covers: Array, out: Array
) -> float:
    """Add each row's credits to ``out``, and return the expected score."""
    expected, n_splits = 0.0, parents.shape[1]
    gains = np.zeros((n_splits, 2))  # for the rows that stay, and those that move
    for tree in range(len(leaves)):
        mass, total = covers[tree].copy(), covers[tree] * weights[tree]
        for k in range(n_splits - 1, -1, -1):  # undo the splits
            parent = parents[tree, k]
            if parent >= 0:
                stayed, moved = total[parent] / mass[parent], total[k + 1] / mass[k + 1]
                mass[parent] += mass[k + 1]
                total[parent] += total[k + 1]
                both = total[parent] / mass[parent]
                gains[k, 0], gains[k, 1] = stayed - both, moved - both
        expected += total[0] / mass[0]
        for i in range(len(out)):
            leaf = np.int64(leaves[tree, i])
            for k in range(n_splits - 1, -1, -1):
                if leaf == k + 1:
                    out[i, columns[tree, k]] += gains[k, 1]
                    leaf = np.int64(parents[tree, k])
                elif leaf == parents[tree, k]:
                    out[i, columns[tree, k]] += gains[k, 0]
    return expected


def leaf_covers(trees: BoostedModel, X: Rows, weights: Array) -> State:
    """The share of the rows that reaches each leaf."""
    model = trees.ensemble
    covers = np.zeros(model.served.shape)
    for tree, leaves in enumerate(model.forest.leaves(X)):
        covers[tree] = np.bincount(leaves, weights, model.forest.max_leaves)
    return {"covers": covers}


def tree_shares(trees: BoostedModel, X: Rows, as_of_now: bool = False) -> Shares:
    """Without covers, a leaf's squared gradients tell roughly how many rows reached it."""
    model, reference = trees.ensemble, reference_of(trees)
    forest, n_rows = model.forest, count_rows(X)
    covers = reference["covers"] + _LEAST_COVER if reference else model.squares + 1.0
    if covers.shape != model.served.shape:
        raise ValueError("The saved leaf sizes do not fit the model's trees.")
    used, places = np.unique(forest.columns, return_inverse=True)
    credits = np.zeros((n_rows, len(used)))
    expected = _credit(
        forest.leaves(X),
        forest.parents,
        places.reshape(forest.columns.shape),
        model.served,
        covers,
        credits,
    )
    starts = len(used) * np.arange(n_rows + 1)
    cells = scipy.sparse.csr_matrix(
        (credits.ravel(), np.tile(used, n_rows), starts), (n_rows, forest.width)
    )
    return Shares(cells if is_sparse(X) else cells.toarray(), np.full(n_rows, expected))


def keep_both_references(model: TreesOnEffects) -> None:
    model.kept_reference = reference_of(model)
    keep_reference(model.trees)


def stacked_shares(model: TreesOnEffects, X: Rows, as_of_now: bool = False) -> Shares:
    """The mean of both. What the trees make of the effects' score goes back to those effects."""
    effects, trees = (
        effects_shares(model, X, as_of_now).centred(),
        shares_of(model.trees, model.parts(X)),
    )
    own, of_score = effects.values, trees.values[:, :1]
    totals, sizes = own.sum(axis=1, keepdims=True), np.abs(own) + 1e-12
    gains = np.divide(of_score, totals, out=np.zeros_like(totals), where=totals != 0)
    gains = gains.clip(0.0, _MOST_GAIN)
    own = own * (1 + gains) + (of_score - gains * totals) * sizes / sizes.sum(axis=1, keepdims=True)
    read: list[Term] = [
        ((j, _ASPECTS.get(kind, (shares.VALUE, shares.VALUE))[part]),)
        for part in range(2)
        for j, kind in enumerate(model.posterior.kinds.tolist())
    ]
    terms, groups = numbered([*(effects.terms or ()), *read])
    values = summed(np.hstack([own, trees.values[:, 1:]]), groups, len(terms))
    words = {
        j: WordShares(rows, keys, each * (1 + gains[rows, 0]) / 2)
        for j, (rows, keys, each) in effects.words.items()
    }
    return Shares(values / 2, (effects.baseline + trees.baseline) / 2, terms, words=words)
