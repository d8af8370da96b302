"""One row's way down the trees, split by split. For many rows, ``routing.route`` is quicker."""

import numpy as np

from olp._core.jit import kernel, unsigned
from olp._core.types import Array

STAYED, MOVED = 0, 1


@kernel
def link_splits(parents: Array) -> Array:
    """[tree, split, STAYED or MOVED]: the split that such a row meets next, or −1 less its leaf."""
    n_trees, n_splits = parents.shape
    links, next_of = np.zeros((n_trees, n_splits, 2), np.int8), np.empty(n_splits + 1, np.int8)
    for tree in range(n_trees):
        for leaf in range(n_splits + 1):
            next_of[leaf] = -1 - leaf
        for k in range(n_splits - 1, -1, -1):
            parent = parents[tree, k]
            if 0 <= parent <= k:
                links[tree, k, STAYED], links[tree, k, MOVED] = next_of[parent], next_of[k + 1]
                next_of[parent] = k
            else:
                links[tree, k, STAYED] = links[tree, k, MOVED] = -1
    return links


@kernel
def walk(X: Array, links: Array, columns: Array, thresholds: Array, missing_moves: Array) -> Array:
    """The leaves of X's first row, as [tree, 1].

    All trees go down a level at a time, with no branch, so that their loads overlap.
    """
    n_open = len(links)
    leaves, at, trees = (
        np.empty((n_open, 1), np.uint8),
        np.zeros(n_open, np.int8),
        np.arange(n_open),
    )
    while n_open:
        n_before, n_open = n_open, 0
        for place in range(n_before):
            tree = unsigned(trees[place])
            k = unsigned(at[tree])
            value = X[0, unsigned(columns[tree, k])]
            moves = (value > thresholds[tree, k]) | ((value != value) & missing_moves[tree, k])
            link = links[tree, k, unsigned(moves)]
            at[tree], leaves[tree, 0], trees[unsigned(n_open)] = link, (-1 - link) & 127, tree
            n_open += link >= 0
    return leaves
