"""Route rows through small trees, and read and step the weights of their leaves."""

import math

import numpy as np

from olp._core.jit import kernel
from olp._core.types import Array


@kernel
def route(
    table: Array, parents: Array, columns: Array, thresholds: Array, missing_moves: Array
) -> Array:
    """The leaf of each row, as [tree, row], from a table that is [column, row].

    A tree is a list of splits. Rows start in leaf 0, and split k moves those of leaf
    ``parents[k]`` that are above its threshold to leaf k + 1. Testing every split on every row
    vectorises, which walking from node to node does not.
    """
    n_rows = table.shape[1]
    leaves = np.zeros((len(parents), n_rows), np.uint8)
    for tree in range(len(parents)):
        for k in range(parents.shape[1]):
            if parents[tree, k] < 0:
                break
            column, threshold = columns[tree, k], thresholds[tree, k]
            # Bytes and a maximum, in place of a branch, fill the most vector lanes.
            parent, child, zero = np.uint8(parents[tree, k]), np.uint8(k + 1), np.uint8(0)
            if missing_moves[tree, k]:
                for i in range(n_rows):
                    stays = (leaves[tree, i] != parent) | (table[column, i] <= threshold)
                    leaves[tree, i] = max(leaves[tree, i], zero if stays else child)
            else:
                for i in range(n_rows):
                    moves = (leaves[tree, i] == parent) & (table[column, i] > threshold)
                    leaves[tree, i] = max(leaves[tree, i], child if moves else zero)
    return leaves


@kernel
def sum_leaves(leaves: Array, values: Array) -> Array:
    """For each row, the sum over the trees of its leaf's value."""
    sums = np.zeros(leaves.shape[1])
    for tree in range(len(leaves)):
        for i in range(len(sums)):
            sums[i] += values[tree, leaves[tree, i]]
    return sums


@kernel
def step_leaves(
    leaves: Array, at_scores: Array, weights: Array, squares: Array, eta: float, damping: float
) -> None:
    """One AdaGrad step, given the gradient at each row's score."""
    gradient = np.zeros(weights.shape[1])
    for tree in range(len(leaves)):
        for i in range(len(at_scores)):
            gradient[leaves[tree, i]] += at_scores[i]
        for leaf in range(len(gradient)):
            squares[tree, leaf] += gradient[leaf] ** 2
            step = eta / math.sqrt(squares[tree, leaf] + damping)
            weights[tree, leaf] -= step * gradient[leaf]
            gradient[leaf] = 0.0
