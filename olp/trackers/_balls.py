"""What the regret trackers need to know of each task's ball, beyond its projection."""

import math

import numpy as np

from olp._kernels.kernel_task import RBF, KernelTask
from olp._kernels.linear_tasks import RankingTask
from olp._kernels.matrix_balls import COLUMNWISE, ENTRYWISE, FROBENIUS, MATRIX_BALLS, TRACE
from olp._kernels.matrix_tasks import MetricTask, SimilarityTask
from olp._kernels.tasks import Task
from olp._types import Array
from olp.bounds._constants import Constants, loss_constants

TASKS = (RankingTask, MetricTask, SimilarityTask, KernelTask)


def support(task: Task, direction: Array) -> float:
    """The largest inner product of a model in the ball with this direction.

    Within the PSD cone, the entrywise and columnwise balls get an upper bound.
    """
    if isinstance(task, RankingTask | KernelTask):
        sizes = direction.clip(0) if isinstance(task, KernelTask) else np.abs(direction)
        return task.radius * _norm(sizes, math.inf if task.p == 1 else 1 / (1 - 1 / task.p))
    matrix = direction.reshape(task.width, task.width)
    if not task.psd:
        return float(task.radius * _dual_norm(matrix, task.ball))
    matrix = (matrix + matrix.T) / 2
    values, vectors = np.linalg.eigh(matrix)
    # Adding a PSD matrix to the direction cannot lower its inner product with a PSD model.
    positive = (vectors * values.clip(0)) @ vectors.T
    duals = [_dual_norm(part, task.ball) for part in (matrix, positive)]
    return float(task.radius * min(duals))


def _dual_norm(matrix: Array, ball: int) -> float:
    if ball == COLUMNWISE:
        return float(np.linalg.norm(matrix, axis=0).max())
    if ball == ENTRYWISE:
        return float(np.abs(matrix).max())
    return float(np.linalg.norm(matrix, {FROBENIUS: None, TRACE: 2}[ball]))


def _norm(sizes: Array, q: float) -> float:
    largest = float(sizes.max(initial=0.0))
    return largest and largest * float(np.linalg.norm(sizes / largest, q))


def task_constants(
    task: Task, loss: str, n_parameters: int, max_norm: float, lowest: float, highest: float
) -> Constants:
    """For rows no longer than ``max_norm``, whose values lie from ``lowest`` to ``highest``."""
    extent, column = 2 * max_norm, highest - lowest
    norm: str | float
    if isinstance(task, RankingTask):
        name, norm, width, psd = "ranking", task.p, n_parameters, False
    elif isinstance(task, KernelTask):
        name, norm, width, psd = "kernel", f"l{task.p:g}", n_parameters, False
        extent = column = _largest_kernel(task, max_norm)
    else:
        name, width, psd = "metric", task.width, task.psd
        norm = next(key for key, ball in MATRIX_BALLS.items() if ball == task.ball)
        if isinstance(task, SimilarityTask):
            name, extent, column = "similarity", max_norm, max(highest, -lowest)
    sizes = {"radius": task.radius, "extent": extent, "column_extent": column}
    return loss_constants(name, n_features=width, norm=norm, loss=loss, psd=psd, **sizes)


def _largest_kernel(task: KernelTask, max_norm: float) -> float:
    kernels = task.kernels
    gammas = np.maximum.reduceat(kernels.gammas, kernels.starts[:-1])
    polynomials = (np.abs(kernels.constants) + gammas * max_norm**2) ** kernels.degrees
    return float(np.where(kernels.degrees == RBF, 1.0, polynomials).max())
