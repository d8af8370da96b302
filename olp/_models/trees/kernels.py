"""Read and step the weights of the leaves that rows reach."""

import math

import numpy as np

from olp._core.jit import kernel, strict_kernel, unsigned
from olp._core.types import Array


@strict_kernel
def sum_leaves(leaves: Array, values: Array) -> Array:
    """For each row, the sum over the trees of its leaf's value."""
    sums, n_grouped = np.zeros(leaves.shape[1]), len(leaves) // 4 * 4
    for tree in range(0, n_grouped, 4):  # four trees share each load and store of a sum
        for i in range(len(sums)):
            total = sums[i]
            for k in range(4):
                total += values[unsigned(tree + k), leaves[unsigned(tree + k), i]]
            sums[i] = total
    for tree in range(n_grouped, len(leaves)):
        for i in range(len(sums)):
            sums[i] += values[unsigned(tree), leaves[unsigned(tree), i]]
    return sums


@kernel
def step_leaves(
    leaves: Array, at_scores: Array, weights: Array, squares: Array, eta: float, damping: float
) -> None:
    """One AdaGrad step, given the gradient at each row's score."""
    # Rows take turns at four sums, so that those of one leaf need not wait for each other.
    parts, n_grouped = np.zeros((4, weights.shape[1])), len(at_scores) // 4 * 4
    gradients = np.empty(weights.shape[1])
    for tree in range(len(leaves)):
        for i in range(0, n_grouped, 4):
            for k in range(4):
                parts[k, leaves[tree, unsigned(i + k)]] += at_scores[unsigned(i + k)]
        for i in range(n_grouped, len(at_scores)):
            parts[0, leaves[tree, i]] += at_scores[i]
        for leaf in range(len(gradients)):
            gradients[leaf] = parts[0, leaf] + parts[1, leaf] + parts[2, leaf] + parts[3, leaf]
        parts[:] = 0.0
        for leaf in range(len(gradients)):
            square = squares[tree, leaf] + gradients[leaf] ** 2
            squares[tree, leaf] = square
            weights[tree, leaf] -= eta * gradients[leaf] / math.sqrt(square + damping)
