"""The tasks whose model is a square matrix, flattened: a metric and a bilinear similarity.

Rows are dense. Y is +1 for two rows of one class, and −1 otherwise.
"""

from typing import NamedTuple

import numpy as np

from olp._kernels.jit import helper, inlined
from olp._kernels.matrix_balls import DYKSTRA_ROUNDS, project_matrix
from olp._kernels.rows import add_row, dot
from olp._types import Array


class MetricTask(NamedTuple):
    """The margin is Y·(1 − (x − x′)ᵀM(x − x′))."""

    width: int
    ball: int  # see olp._kernels.matrix_balls
    radius: float
    psd: bool


class SimilarityTask(NamedTuple):
    """The margin is Y·xᵀMx′."""

    width: int
    ball: int
    radius: float
    psd: bool


@inlined
def agreement(y: float, other: float) -> float:
    return 1.0 if y == other else -1.0


def metric_margins(
    task: MetricTask,
    M: Array,
    X: Array,
    i: int,
    y: float,
    B: Array,
    By: Array,
    ids: Array,
    out: Array,
) -> None:
    gaps = _gaps(X[i], B, ids)
    images = np.dot(gaps, M.reshape(task.width, task.width))
    for k in range(len(ids)):
        out[k] = agreement(y, By[ids[k]]) * (1.0 - dot(gaps, k, images[k]))


def metric_gradient(
    task: MetricTask,
    out: Array,
    X: Array,
    i: int,
    y: float,
    B: Array,
    By: Array,
    ids: Array,
    slopes: Array,
) -> None:
    gaps = _gaps(X[i], B, ids)
    weighted = np.zeros(gaps.shape)
    for k in range(len(ids)):
        add_row(gaps, k, slopes[k] * agreement(y, By[ids[k]]), weighted[k])
    total = np.dot(weighted.T, gaps).reshape(-1)
    for j in range(len(total)):
        out[j] -= total[j]


@helper
def _gaps(x: Array, B: Array, ids: Array) -> Array:
    gaps = np.empty((len(ids), len(x)))
    for k in range(len(ids)):
        other = B[ids[k]]
        for j in range(len(x)):
            gaps[k, j] = x[j] - other[j]
    return gaps


def similarity_margins(
    task: SimilarityTask,
    M: Array,
    X: Array,
    i: int,
    y: float,
    B: Array,
    By: Array,
    ids: Array,
    out: Array,
) -> None:
    square, image = M.reshape(task.width, task.width), np.zeros(task.width)
    for j in range(task.width):
        add_row(square, j, X[i, j], image)
    for k in range(len(ids)):
        out[k] = agreement(y, By[ids[k]]) * dot(B, ids[k], image)


def similarity_gradient(
    task: SimilarityTask,
    out: Array,
    X: Array,
    i: int,
    y: float,
    B: Array,
    By: Array,
    ids: Array,
    slopes: Array,
) -> None:
    square, pull = out.reshape(task.width, task.width), np.zeros((1, task.width))
    for k in range(len(ids)):
        add_row(B, ids[k], slopes[k] * agreement(y, By[ids[k]]), pull[0])
    for j in range(task.width):
        add_row(pull, 0, X[i, j], square[j])


def project_square(task: MetricTask | SimilarityTask, M: Array) -> None:
    square = M.reshape(task.width, task.width)
    project_matrix(square, task.ball, task.radius, task.psd, DYKSTRA_ROUNDS)
