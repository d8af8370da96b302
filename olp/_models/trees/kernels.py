"""Read and step the weights of the leaves that rows reach."""

import math

import numpy as np

from olp._core.jit import kernel
from olp._core.types import Array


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
