"""The solvers for the weights of base kernels.

The kernels' values are the features here, so the adaptive solver centres and scales those too.
"""

import math
from typing import ClassVar

import numpy as np

from olp._batch import Batch
from olp._features.families import Family
from olp._kernels.kernel_task import (
    DIFFERENT,
    SAME,
    SLOPES,
    SQUARES,
    KernelTask,
    clip_to_ball,
    sum_pairs,
)
from olp._kernels.losses import LOGISTIC
from olp._solvers.base import Setup
from olp._solvers.published import PublishedSolver
from olp._solvers.windows import WindowSolver
from olp._state import State
from olp._types import Array


def _task(family: Family, p: float, radius: float) -> KernelTask:
    return KernelTask(
        family.arrays, np.ones(len(family)), np.zeros(len(family)), np.zeros(1), p, radius
    )


class KernelSolver(WindowSolver):
    """The iterate holds each weight times its kernel's standard deviation over pairs."""

    _fields: ClassVar[tuple[str, ...]] = (*WindowSolver._fields, "sums", "gammas")
    task: KernelTask
    loss: int
    window_rows = 32

    def __init__(self, setup: Setup, family: Family, loss: int, p: float) -> None:
        self.family, self.task, self.loss = family, _task(family, p, setup.radius), loss
        self.sums = np.zeros((3, len(family) + 1))  # as `sum_pairs` has them, less the slopes
        self.gammas = family.arrays.gammas
        super().__init__(setup, np.zeros(len(family)), 1.0)
        self._refresh()

    def prepare(self, block: Batch, n_rows: float, decay: float) -> None:
        super().prepare(block, n_rows, decay)
        self.sums *= decay
        self._block_rows = len(block)

    def gradient(self, anchors: Batch, partners: Batch) -> Array:
        weights = np.outer(anchors.weight, partners.weight / len(partners))
        weights[anchors.position[:, None] == partners.position] = 0.0
        rows = (anchors.X, anchors.y, partners.X, partners.y)
        sums = sum_pairs(self.task, self.iterate, self.loss, *rows, weights)
        self.sums += self._block_rows * sums[:SLOPES]
        self._refresh()
        slopes = sums[SLOPES]
        return np.asarray(self.task.gains * (slopes[:-1] - self.task.centres * slopes[-1]))

    def project(self) -> None:
        clip_to_ball(self.iterate, self.task.p, self.task.radius)

    def weights(self) -> Array:
        """Only their proportions say anything about the kernel, so their norm is made 1."""
        weights = self.served() * self.task.gains
        if not np.isfinite(weights).all():
            raise ValueError("A base kernel overflowed. Lower its gamma, coef0 or degree.")
        weights = weights if weights.any() else np.ones(len(weights))
        return np.asarray(weights / np.linalg.norm(weights, self.task.p))

    def _refresh(self) -> None:
        """Bring the task and the family up to date with the sums."""
        task, (n_different, n_same, n_pairs) = self.task, self.sums[:, -1]
        if not (n_different and n_same):
            task.gains[:], task.centres[:], task.offset[:] = 0.0, 0.0, 0.0
            return
        different, same = self.sums[DIFFERENT, :-1], self.sums[SAME, :-1]
        task.centres[:], squares = (different + same) / n_pairs, self.sums[SQUARES, :-1] / n_pairs
        variances = squares - task.centres**2
        task.gains[:] = np.where(variances > 1e-12 * squares, variances, np.inf) ** -0.5
        # The best guess at Y with no kernel at all, so that kernels need explain only the rest.
        task.offset[:] = (n_same - n_different) / n_pairs
        if self.loss == LOGISTIC:
            task.offset[:] = math.log(n_same / n_different)
        self.family.focus(same / n_same - different / n_different)

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.family.arrays.gammas[:] = self.gammas
        self.gammas = self.family.arrays.gammas
        self._refresh()


class PublishedKernelSolver(PublishedSolver):
    def __init__(self, setup: Setup, family: Family, loss: int, p: float) -> None:
        super().__init__(setup, _task(family, p, setup.radius), loss, len(family))
        self.family = family

    def weights(self) -> Array:
        return self.served()
