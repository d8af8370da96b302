"""A score that is a sum of leaf weights: stepped on the stream, and boosted on a sample."""

from collections.abc import Callable

import numpy as np

from olp._core.averaging import fold_in
from olp._core.batch import Batch, count_rows, take_rows
from olp._core.rows import Rows
from olp._core.state import Stateful, stored
from olp._core.types import Array
from olp._models.trees.forest import MAX_LEAVES, MAX_TREES, Forest
from olp._models.trees.growing import Grower
from olp._models.trees.kernels import step_leaves, sum_leaves
from olp._solvers.settings import Setup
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


class LeafModel(Stateful):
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
