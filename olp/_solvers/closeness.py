"""What the metric and the similarity share: a matrix that says how close two rows are.

A step is a few matrix products of the anchors and the partners, in float32.
"""

import numpy as np

from olp._core.batch import Batch
from olp._core.matrix_balls import project_matrix
from olp._core.rows import dot_rows
from olp._core.types import Array
from olp._pairing.closeness import exclude_copies, neighbor_gradients, pair_gradients
from olp._solvers.settings import Setup
from olp._solvers.tasks import Task
from olp._solvers.windows import WindowSolver
from olp.losses._loss import MarginLoss

NEIGHBOR_WINDOW, PAIR_WINDOW = 384, 64
# Each is an eigendecomposition, and a noisy step gains nothing from an exact projection.
PROJECTION_ROUNDS = 20


class ClosenessSolver(WindowSolver):
    """``loss`` is None for the neighbour loss."""

    def __init__(
        self,
        setup: Setup,
        task: Task,
        loss: MarginLoss | None,
        start: Array,
        default_eta: float,
    ) -> None:
        self.task, self.loss = task, loss
        self.window_rows = NEIGHBOR_WINDOW if loss is None else PAIR_WINDOW
        self.shrinkage = 0.5 if loss is None else 0.0
        self._probe = np.random.default_rng(0).standard_normal(task.width)
        super().__init__(setup, start, default_eta)

    def project(self) -> None:
        project_matrix(
            self.iterate, self.task.ball, self.task.radius, self.task.psd, PROJECTION_ROUNDS
        )

    def at_pairs(self, closeness: Array, anchors: Batch, partners: Batch) -> Array:
        """Turn each pair's closeness into the loss's gradient at it, in place."""
        labels = (anchors.y, anchors.weight, partners.y, partners.weight)
        if self.loss is not None:
            pair_gradients(closeness, self.loss.code, *labels)
        else:
            exclude_copies(closeness, self._keys(anchors.X), self._keys(partners.X))
            neighbor_gradients(closeness, closeness.max(axis=1), *map(single, labels))
        return closeness

    def _keys(self, X: Array) -> Array:
        """A number that only equal rows share."""
        keys = np.empty(len(X))
        dot_rows(X, self._probe, keys)
        return keys


def single(array: Array) -> Array:
    return array.astype(np.float32)
