"""The solvers for the weights of base kernels.

The kernels' values are the features here, so the adaptive solver centres and scales those too.
"""

import math
from typing import Self

import numpy as np

from olp._core.batch import Batch
from olp._core.state import State, stored
from olp._core.types import Array
from olp._models.kernel.bank import KernelBank
from olp._models.kernel.task import (
    DIFFERENT,
    GRADIENTS,
    SAME,
    SQUARES,
    KernelTask,
    clip_to_ball,
    sum_pairs,
)
from olp._published.solver import PublishedSolver
from olp._solvers.combining import Combiner, Weights
from olp._solvers.settings import Setup
from olp._solvers.windows import WindowCombiner, WindowSolver
from olp.losses._loss import LOGISTIC, MarginLoss


def _task(bank: KernelBank, p: float, radius: float) -> KernelTask:
    return KernelTask(bank.arrays, np.ones(len(bank)), np.zeros(len(bank)), np.zeros(1), p, radius)


class KernelSolver(WindowSolver):
    """The iterate holds each weight times its kernel's standard deviation over pairs."""

    _fields = stored("sums", "gammas")
    task: KernelTask
    loss: MarginLoss
    window_rows = 32

    def __init__(self, setup: Setup, bank: KernelBank, loss: MarginLoss, p: float) -> None:
        self.bank, self.task, self.loss = bank, _task(bank, p, setup.radius), loss
        self.sums = np.zeros((3, len(bank) + 1))  # as `sum_pairs` has them, less the gradients
        self.gammas = bank.arrays.gammas
        super().__init__(setup, np.zeros(len(bank)), 1.0)
        self.refresh()

    def prepare(self, block: Batch, totals: Array, decay: float) -> None:
        super().prepare(block, totals, decay)
        self.sums *= decay
        self._block_rows = len(block)

    def gradient(self, anchors: Batch, partners: Batch) -> Array:
        weights = np.outer(anchors.weight, partners.weight / len(partners))
        weights[anchors.position[:, None] == partners.position] = 0.0
        rows = (anchors.X, anchors.y, partners.X, partners.y)
        sums = sum_pairs(self.task, self.iterate, self.loss.code, rows, weights)
        self.sums += self._block_rows * sums[:GRADIENTS]
        self.refresh()
        gradients = sums[GRADIENTS]
        return np.asarray(self.task.gains * (gradients[:-1] - self.task.centres * gradients[-1]))

    def project(self) -> None:
        clip_to_ball(self.iterate, self.task.p, self.task.radius)

    def weights(self) -> Array:
        """Only their proportions say anything about the kernel, so their norm is made 1."""
        weights = self.served() * self.task.gains
        if not np.isfinite(weights).all():
            raise ValueError(
                "A base kernel overflowed. Lower its gamma, coef0 or degree, or mend your own."
            )
        weights = weights if weights.any() else np.ones(len(weights))
        return np.asarray(weights / np.linalg.norm(weights, self.task.p))

    def refresh(self) -> None:
        """Bring the task and the bank up to date with the sums."""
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
        if self.loss is LOGISTIC:
            task.offset[:] = math.log(n_same / n_different)
        self.bank.focus(same / n_same - different / n_different)

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.bank.arrays.gammas[:] = self.gammas
        self.gammas = self.bank.arrays.gammas
        self.refresh()

    def combiner(self) -> Combiner:
        return KernelCombiner(self)


class KernelCombiner(WindowCombiner):
    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        weights = super().weights_since(base, share, n_branches)
        weights.sums["pairs"] = self.solver.sums - base.solver.sums
        return weights

    def combine(self, base: Self, weights: Weights) -> None:
        self.solver.sums = base.solver.sums + weights.sums["pairs"]
        self.solver.refresh()
        super().combine(base, weights)


class PublishedKernelSolver(PublishedSolver):
    def __init__(self, setup: Setup, bank: KernelBank, loss: MarginLoss, p: float) -> None:
        super().__init__(setup, _task(bank, p, setup.radius), loss, len(bank))
        self.bank = bank

    def weights(self) -> Array:
        return self.served()
