"""The task whose model is a non-negative weight for each base kernel. Rows are dense."""

from typing import Any, NamedTuple

import numpy as np

from olp._base.arithmetic import exp_minus
from olp._base.jit import helper, kernel
from olp._base.rows import add_row, dot
from olp._base.types import Array
from olp._base.user_code import call_on_rows
from olp.losses._compiled import derivative
from olp.losses._loss import MissingConstant
from olp.online.balls import project_l1, project_l2, vector_support
from olp.online.tasks import RowPairs, RowRange, agreement

RBF, USERS = 0, -1  # in place of a polynomial's degree
DIFFERENT, SAME, SQUARES, GRADIENTS = range(4)  # the sums that `sum_pairs` keeps for each kernel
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
    addresses: Array  # of a user's compiled function of those columns, in place of a formula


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

    def margins(self, model: Array, pairs: RowPairs, out: Array) -> None:
        X, i, y, B, By, ids = pairs
        _margins(
            self, model, _evaluate_all(self.kernels, X[i], _as_columns(B, ids)), y, By, ids, out
        )

    def add_gradient(self, out: Array, pairs: RowPairs, factors: Array) -> None:
        X, i, y, B, By, ids = pairs
        values, signed = _evaluate_all(self.kernels, X[i], _as_columns(B, ids)), np.empty(len(ids))
        for k in range(len(ids)):
            signed[k] = factors[k] * agreement(y, By[ids[k]])
        total = signed.sum()
        for which in range(len(values)):
            out[which] += self.gains[which] * (
                dot(values, which, signed) - self.centres[which] * total
            )

    def project(self, model: Array, step: float) -> None:
        clip_to_ball(model, self.p, self.radius)

    def support(self, direction: Array) -> float:
        return vector_support(direction.clip(0), self.p, self.radius)

    def constants(self, n_parameters: int, rows: RowRange) -> dict[str, Any]:
        kernels = self.kernels
        if kernels.addresses.any():
            raise MissingConstant("nothing caps the values of a base kernel of your own")
        gammas = np.maximum.reduceat(kernels.gammas, kernels.starts[:-1])
        polynomials = (np.abs(kernels.constants) + gammas * rows.max_norm**2) ** kernels.degrees
        largest = float(np.where(kernels.degrees == RBF, 1.0, polynomials).max())
        ball = {"n_features": n_parameters, "norm": f"l{self.p:g}", "radius": self.radius}
        return {"task": "kernel", **ball, "extent": largest, "column_extent": largest}


@helper
def _evaluate(kernels: BaseKernels, which: int, x: Array, columns: Array, out: Array) -> None:
    """One base kernel between a row and others, which come as [column, row]."""
    degree = kernels.degrees[which]
    if degree == USERS:
        _evaluate_users(kernels, which, x, columns, out)
        return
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
            out[k] = exp_minus(out[k])
    elif degree == 2:
        for k in range(len(out)):
            out[k] *= out[k]
    elif degree > 2:
        for k in range(len(out)):
            out[k] **= degree


@helper
def _evaluate_users(kernels: BaseKernels, which: int, x: Array, columns: Array, out: Array) -> None:
    used = kernels.columns[kernels.starts[which] : kernels.starts[which + 1]]
    both = np.empty((2, len(used)))
    for k in range(len(out)):
        for place, j in enumerate(used):
            both[0, place], both[1, place] = x[j], columns[j, k]
        out[k] = call_on_rows(kernels.addresses[which], both[0], both[1])
    both[:] = 0.0  # numba frees an array after its last use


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
    rows: tuple[Array, Array, Array, Array],
    weights: Array,
) -> Array:
    """Weighted sums over the pairs of rows A and B, as [kind of sum, kernel].

    An extra, last kernel is the constant 1. GRADIENTS sums Y·φ′(margin)·K, and SQUARES sums K².
    """
    A, Ay, B, By = rows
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
            factors[GRADIENTS, k] = weight * sign * derivative(loss, margins[k])
            for kind in range(4):
                sums[kind, -1] += factors[kind, k]
        for which in range(len(model)):
            different = same = squares = gradients = 0.0
            for k in range(len(B)):
                value = values[which, k]
                different += factors[DIFFERENT, k] * value
                same += factors[SAME, k] * value
                squares += factors[SQUARES, k] * value * value
                gradients += factors[GRADIENTS, k] * value
            sums[DIFFERENT, which] += different
            sums[SAME, which] += same
            sums[SQUARES, which] += squares
            sums[GRADIENTS, which] += gradients
    return sums
