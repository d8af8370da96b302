"""The task whose model is a non-negative weight for each base kernel. Rows are dense."""

from typing import NamedTuple

import numpy as np

from olp._kernels.balls import project_l1, project_l2
from olp._kernels.jit import helper, inlined, kernel
from olp._kernels.losses import loss_slope
from olp._kernels.matrix_tasks import agreement
from olp._kernels.rows import add_row, dot
from olp._types import Array

RBF = 0  # in place of a polynomial's degree
DIFFERENT, SAME, SQUARES, SLOPES = range(4)  # the sums that `sum_pairs` keeps for each kernel
_TILE = 256  # partners at a time, so that their columns stay in cache


class BaseKernels(NamedTuple):
    """Kernel i is (constant + Σ γ_j·x_j·x′_j)^degree or exp(−Σ γ_j·(x_j − x′_j)²).

    Its columns j and their γ_j are the entries from ``starts[i]`` up to ``starts[i + 1]``.
    """

    degrees: Array
    constants: Array
    starts: Array
    columns: Array
    gammas: Array


class KernelTask(NamedTuple):
    """The margin is Y·(offset + Σ μ_i·gain_i·(K_i(x, x′) − centre_i)).

    As published, the gains are 1 and the rest 0. The adaptive solver moves them in place.
    """

    kernels: BaseKernels
    gains: Array
    centres: Array
    offset: Array  # of one element
    p: float
    radius: float


@inlined
def _decay(t: float) -> float:
    """exp(−t) for t ≥ 0, within 1e-13, by a series and six squarings, which vectorise."""
    u, value = (t if t < 40.0 else 40.0) * (-1 / 64), 1.0
    for order in range(9, 0, -1):
        value = 1.0 + value * u * (1 / order)
    for _ in range(6):
        value *= value
    return value if t < 40.0 else 0.0


@helper
def _evaluate(kernels: BaseKernels, which: int, x: Array, columns: Array, out: Array) -> None:
    """One base kernel between a row and others, which come as [column, row]."""
    degree = kernels.degrees[which]
    out[:] = kernels.constants[which]
    for entry in range(kernels.starts[which], kernels.starts[which + 1]):
        j, gamma = kernels.columns[entry], kernels.gammas[entry]
        own, others = x[j], columns[j]
        if gamma == 0.0:
            continue
        if degree == RBF:
            for k in range(len(out)):
                out[k] += gamma * (own - others[k]) ** 2
        else:
            for k in range(len(out)):
                out[k] += gamma * own * others[k]
    if degree == RBF:
        for k in range(len(out)):
            out[k] = _decay(out[k])
    elif degree == 2:
        for k in range(len(out)):
            out[k] *= out[k]
    elif degree > 2:
        for k in range(len(out)):
            out[k] **= degree


@helper
def _as_columns(B: Array, ids: Array) -> Array:
    columns = np.empty((B.shape[1], len(ids)))
    for k in range(len(ids)):
        for j in range(B.shape[1]):
            columns[j, k] = B[ids[k], j]
    return columns


@kernel
def _evaluate_all(kernels: BaseKernels, x: Array, columns: Array) -> Array:
    values = np.empty((len(kernels.degrees), columns.shape[1]))
    for which in range(len(values)):
        _evaluate(kernels, which, x, columns, values[which])
    return values


@kernel
def combine(kernels: BaseKernels, weights: Array, A: Array, B: Array, out: Array) -> None:
    """Add the weighted sum of the kernels, for every row of A with every row of B."""
    for start in range(0, len(B), _TILE):
        stop = min(start + _TILE, len(B))
        columns, values = _as_columns(B, np.arange(start, stop)), np.empty((1, stop - start))
        for i in range(len(A)):
            for which in range(len(weights)):
                if weights[which] != 0.0:
                    _evaluate(kernels, which, A[i], columns, values[0])
                    add_row(values, 0, weights[which], out[i, start:stop])


@helper
def _margins(
    task: KernelTask, model: Array, values: Array, y: float, By: Array, ids: Array, out: Array
) -> None:
    out[: len(ids)], offset = 0.0, task.offset[0]
    for which in range(len(model)):
        weight = model[which] * task.gains[which]
        add_row(values, which, weight, out)
        offset -= weight * task.centres[which]
    for k in range(len(ids)):
        out[k] = agreement(y, By[ids[k]]) * (offset + out[k])


def kernel_margins(
    task: KernelTask,
    model: Array,
    X: Array,
    i: int,
    y: float,
    B: Array,
    By: Array,
    ids: Array,
    out: Array,
) -> None:
    _margins(task, model, _evaluate_all(task.kernels, X[i], _as_columns(B, ids)), y, By, ids, out)


def kernel_gradient(
    task: KernelTask,
    out: Array,
    X: Array,
    i: int,
    y: float,
    B: Array,
    By: Array,
    ids: Array,
    slopes: Array,
) -> None:
    values, signed = _evaluate_all(task.kernels, X[i], _as_columns(B, ids)), np.empty(len(ids))
    for k in range(len(ids)):
        signed[k] = slopes[k] * agreement(y, By[ids[k]])
    total = signed.sum()
    for which in range(len(values)):
        out[which] += task.gains[which] * (dot(values, which, signed) - task.centres[which] * total)


def project_weights(task: KernelTask, model: Array) -> None:
    clip_to_ball(model, task.p, task.radius)


@kernel
def clip_to_ball(model: Array, p: float, radius: float) -> None:
    for which in range(len(model)):
        if model[which] < 0.0:
            model[which] = 0.0
    if p == 1.0:
        project_l1(model, radius)
    else:
        project_l2(model, radius)


@kernel
def sum_pairs(
    task: KernelTask,
    model: Array,
    loss: int,
    A: Array,
    Ay: Array,
    B: Array,
    By: Array,
    weights: Array,
) -> Array:
    """Weighted sums over the pairs of A and B, as [kind of sum, kernel].

    An extra, last kernel is the constant 1. SLOPES sums Y·φ′(margin)·K, and SQUARES sums K².
    """
    ids = np.arange(len(B))
    columns, margins = _as_columns(B, ids), np.empty(len(B))
    sums, factors = np.zeros((4, len(model) + 1)), np.empty((4, len(B)))
    for i in range(len(A)):
        values = _evaluate_all(task.kernels, A[i], columns)
        _margins(task, model, values, Ay[i], By, ids, margins)
        for k in range(len(B)):
            sign, weight = agreement(Ay[i], By[k]), weights[i, k]
            factors[DIFFERENT, k], factors[SAME, k] = weight * (sign < 0), weight * (sign > 0)
            factors[SQUARES, k] = weight
            factors[SLOPES, k] = weight * sign * loss_slope(loss, margins[k])
            for kind in range(4):
                sums[kind, -1] += factors[kind, k]
        for which in range(len(model)):
            different = same = squares = slopes = 0.0
            for k in range(len(B)):
                value = values[which, k]
                different += factors[DIFFERENT, k] * value
                same += factors[SAME, k] * value
                squares += factors[SQUARES, k] * value * value
                slopes += factors[SLOPES, k] * value
            sums[DIFFERENT, which] += different
            sums[SAME, which] += same
            sums[SQUARES, which] += squares
            sums[SLOPES, which] += slopes
    return sums
