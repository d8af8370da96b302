"""A score that is a sum of leaf weights: stepped on the stream, and boosted on a sample."""

import math
from collections.abc import Callable

import numpy as np

from olp._base.arithmetic import fold_in
from olp._base.jit import kernel, unsigned
from olp._base.rows import Batch, Rows, count_rows, take_rows
from olp._base.state import Stateful, stored
from olp._base.types import Array
from olp._models.settings import Setup
from olp._models.trees.forest import MAX_LEAVES, MAX_TREES, Forest
from olp._models.trees.growing import Grower
from olp.losses._loss import LOGISTIC, MarginLoss

DEFAULT_ETA = 0.04
STEP_DAMPING = 1.0  # in squared gradients: a leaf's first rows move it by less than a full step
AVERAGE_POWER = 4.0  # the average weighs the iterate at a share t of the stream by about t³

ROUND_TREES = 6
ROUND_SHRINK = 0.95  # trees that were fitted to fewer rows fade before they are dropped
TREE_RATE = 0.15
LEAF_PENALTY = 3.0  # in gradients: pulls the first value of a small leaf towards 0
MARGIN_PACE = 0.3  # the other losses aim at a margin of 1, where log-odds run to several

_PIECE_ROWS = 384


class Ensemble(Stateful):
    _fields = stored("forest", "weights", "averages", "squares", "mass", "rng")

    def __init__(self, setup: Setup, loss: MarginLoss) -> None:
        shape = setup.constant("max_trees", MAX_TREES), setup.constant("max_leaves", MAX_LEAVES)
        self.forest = Forest(setup.width, *shape)
        self.weights, self.averages, self.squares = np.zeros((3, *shape))
        self.mass = 0.0
        self.rng = setup.generator("trees")
        pace = 1.0 if loss is LOGISTIC else MARGIN_PACE
        self.eta, self.tree_rate = setup.eta or pace * DEFAULT_ETA, pace * TREE_RATE
        self.average = setup.average

    @property
    def served(self) -> Array:
        return self.averages if self.average else self.weights

    def score(self, X: Rows) -> Array:
        if count_rows(X) == 1:
            return sum_leaves(self.forest.leaves(X), self.served)
        ids = np.arange(count_rows(X))
        scores = np.empty(len(ids))
        for start in range(0, len(ids), _PIECE_ROWS):
            piece = ids[start : start + _PIECE_ROWS]
            scores[piece] = sum_leaves(self.forest.leaves(take_rows(X, piece)), self.served)
        return scores

    def step(self, leaves: Array, gradients: Array, mass: float, decay: float) -> None:
        """Descend along the gradients at some rows' scores."""
        if decay < 1.0:
            self.squares *= decay
        step_leaves(leaves, gradients, self.weights, self.squares, self.eta, STEP_DAMPING)
        self.mass = fold_in(self.averages, self.weights, self.mass, mass, decay, AVERAGE_POWER)

    def boost(self, sample: Batch, gradients_at: Callable[[Array], Array]) -> None:
        """Add a round of trees."""
        self.weights *= ROUND_SHRINK
        self.averages *= ROUND_SHRINK
        places = (self.forest.next_place + np.arange(ROUND_TREES)) % self.forest.max_trees
        self.weights[places] = self.averages[places] = self.squares[places] = 0.0
        scores = self.score(sample.X)
        grower, n_leaves = None, self.forest.max_leaves
        for place in places:
            gradients = gradients_at(scores)
            grower = grower or Grower(sample.X, self.forest.width, gradients, self.rng)
            tree, leaves = grower.grow(gradients, n_leaves, exact=place % 2 == 0)
            # |gradient| stands in for the curvature, which it bounds under the logistic loss.
            steps = self.tree_rate / (
                np.bincount(leaves, np.abs(gradients), n_leaves) + LEAF_PENALTY
            )
            values = -steps * np.bincount(leaves, gradients, n_leaves)
            self.forest.add(tree)
            self.weights[place] = self.averages[place] = values
            scores += values[leaves]


@kernel(exact=True)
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
