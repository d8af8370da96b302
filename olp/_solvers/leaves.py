"""A score that is a sum of leaf weights: stepped on the stream, and boosted on a sample."""

from collections.abc import Callable

import numpy as np

from olp._batch import Batch, count_rows, take_rows
from olp._features.forest import MAX_LEAVES, MAX_TREES, Forest
from olp._features.growing import Grower
from olp._kernels.losses import LOGISTIC
from olp._kernels.rows import Rows
from olp._kernels.trees import step_leaves, sum_leaves
from olp._solvers.base import Setup
from olp._state import Stateful
from olp._types import Array

DEFAULT_ETA = 0.04
STEP_DAMPING = 1.0  # in squared slopes: a leaf's first rows move it by less than a full step
AVERAGE_POWER = 4.0  # the average weighs the iterate at a share t of the stream by about t³

ROUND_TREES = 6
ROUND_SHRINK = 0.95  # trees that were fitted to fewer rows fade before they are dropped
TREE_RATE = 0.15
LEAF_PENALTY = 3.0  # in slopes: pulls the first value of a small leaf towards 0
MARGIN_PACE = 0.3  # the other losses aim at a margin of 1, where log-odds run to several

_PIECE_ROWS = 384


class LeafModel(Stateful):
    _fields = ("forest", "weights", "averages", "squares", "mass", "rng")

    def __init__(self, setup: Setup, loss: int) -> None:
        self.forest = Forest(setup.width)
        self.weights, self.averages, self.squares = np.zeros((3, MAX_TREES, MAX_LEAVES))
        self.mass = 0.0
        self.rng = setup.generator("trees")
        pace = 1.0 if loss == LOGISTIC else MARGIN_PACE
        self.eta, self.tree_rate = setup.eta or pace * DEFAULT_ETA, pace * TREE_RATE
        self.average = setup.average

    @property
    def served(self) -> Array:
        return self.averages if self.average else self.weights

    def score(self, X: Rows) -> Array:
        ids = np.arange(count_rows(X))
        scores = np.empty(len(ids))
        for start in range(0, len(ids), _PIECE_ROWS):
            piece = ids[start : start + _PIECE_ROWS]
            scores[piece] = sum_leaves(self.forest.leaves(take_rows(X, piece)), self.served)
        return scores

    def step(self, leaves: Array, slopes: Array, mass: float, decay: float) -> Array:
        """Descend along the slopes at some rows' scores. Returns each leaf's step size."""
        if decay < 1.0:
            self.squares *= decay
        steps = step_leaves(leaves, slopes, self.weights, self.squares, self.eta, STEP_DAMPING)
        self.mass = decay * self.mass + mass
        self.averages += min(1.0, AVERAGE_POWER * mass / self.mass) * (self.weights - self.averages)
        return steps

    def boost(self, sample: Batch, slopes_at: Callable[[Array], Array]) -> Array:
        """Add a round of trees. Returns how far each row's own slopes moved its score."""
        self.weights *= ROUND_SHRINK
        self.averages *= ROUND_SHRINK
        places = (self.forest.next_place + np.arange(ROUND_TREES)) % MAX_TREES
        self.weights[places] = self.averages[places] = self.squares[places] = 0.0
        scores, own_moves = self.score(sample.X), np.zeros(len(sample))
        grower = None
        for place in places:
            slopes = slopes_at(scores)
            grower = grower or Grower(sample.X, self.forest.width, slopes, self.rng)
            tree, leaves = grower.grow(slopes, exact=place % 2 == 0)
            # |slope| stands in for the curvature, which it bounds under the logistic loss.
            steps = self.tree_rate / (
                np.bincount(leaves, np.abs(slopes), MAX_LEAVES) + LEAF_PENALTY
            )
            values = -steps * np.bincount(leaves, slopes, MAX_LEAVES)
            self.forest.add(tree)
            self.weights[place] = self.averages[place] = values
            scores += values[leaves]
            own_moves -= steps[leaves] * slopes
        return own_moves
