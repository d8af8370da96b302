"""Norms of square matrices, alone or within the PSD cone: proximal steps, balls and support."""

from typing import Any

import numpy as np

from olp._core.balls import project_l1, project_l2
from olp._core.jit import helper, kernel
from olp._core.types import Array

FROBENIUS, TRACE, ENTRYWISE, COLUMNWISE = range(4)
MATRIX_BALLS = {"fro": FROBENIUS, "trace": TRACE, "l1": ENTRYWISE, "l21": COLUMNWISE}

DYKSTRA_TOLERANCE = 1e-10  # of the radius
DYKSTRA_ROUNDS = 2000  # enough to reach that tolerance


@kernel
def project_matrix(
    matrix: Array, ball: int, radius: float, psd: bool, max_rounds: int, shrink: float
) -> None:
    """Move a C-ordered square V, in place, to the M of the set with the least ½‖M − V‖² + s·‖M‖.

    s is ``shrink``, and its norm is the ball's. At 0 this is the nearest point of the set.
    Where that takes Dykstra's method, too few rounds give a point of the set near the best.
    A matrix that has overflowed is left as it is, for the caller to report.
    """
    if not np.isfinite(_entrywise_norm(matrix)):
        return
    if not psd:
        _project_on_ball(matrix, ball, radius, shrink)
    elif ball in (FROBENIUS, TRACE):
        _project_spectrum(matrix, ball, radius, shrink)
    else:
        _dykstra(matrix, ball, radius, max_rounds, shrink)


@helper
def _shrink_l1(v: Array, radius: float, shrink: float) -> None:
    """A penalty and a ball of one norm both take a threshold off, and the larger one holds."""
    if shrink > 0.0:
        for j in range(len(v)):
            v[j] = np.sign(v[j]) * max(abs(v[j]) - shrink, 0.0)
    project_l1(v, radius)


@helper
def _shrink_l2(v: Array, radius: float, shrink: float) -> None:
    if shrink > 0.0:
        share = 1.0 - shrink / max(np.sqrt(np.dot(v, v)), shrink)
        for j in range(len(v)):
            v[j] *= share
    project_l2(v, radius)


@helper
def _project_on_ball(matrix: Array, ball: int, radius: float, shrink: float) -> None:
    if ball == FROBENIUS:
        _shrink_l2(matrix.reshape(-1), radius, shrink)
    elif ball == ENTRYWISE:
        _shrink_l1(matrix.reshape(-1), radius, shrink)
    elif ball == COLUMNWISE:
        norms = _column_norms(matrix)
        shrunk = norms.copy()
        _shrink_l1(shrunk, radius, shrink)
        for i in range(len(matrix)):
            for j in range(len(matrix)):
                if norms[j] > 0.0:
                    matrix[i, j] *= shrunk[j] / norms[j]
    # The columns' norms add up to a cap on the trace norm, which costs no SVD.
    elif shrink > 0.0 or _column_norms(matrix).sum() > radius:
        left, values, right = np.linalg.svd(matrix)
        _shrink_l1(values, radius, shrink)
        _recompose(left, values, right, matrix)


@helper
def _project_spectrum(matrix: Array, ball: int, radius: float, shrink: float) -> None:
    _symmetrise(matrix)
    values, vectors = np.linalg.eigh(matrix)
    for k in range(len(values)):
        values[k] = max(values[k], 0.0)
    if ball == FROBENIUS:
        _shrink_l2(values, radius, shrink)
    else:
        _shrink_l1(values, radius, shrink)
    _recompose(vectors, values, np.asfortranarray(vectors.T.copy()), matrix)
    _symmetrise(matrix)


@helper
def _dykstra(matrix: Array, ball: int, radius: float, max_rounds: int, shrink: float) -> None:
    """Alternate between cone and ball, undoing the ball's last correction each time.

    Plain alternation would reach a point of both sets, but not the nearest. This is gradient
    ascent on the dual problem, so Nesterov's momentum applies, restarted when it overshoots.
    """
    flat = matrix.reshape(-1)
    start, correction, ahead = flat.copy(), np.zeros(flat.size), np.zeros(flat.size)
    # Under a penalty the ball may be far away, and its radius says nothing of the matrix's size.
    tolerance = DYKSTRA_TOLERANCE * (min(radius, _entrywise_norm(matrix)) if shrink else radius)
    since_restart = 0
    for round_ in range(max_rounds):
        for i in range(flat.size):
            flat[i] = start[i] - ahead[i]
        _project_spectrum(matrix, FROBENIUS, np.inf, 0.0)
        if round_ == 0 and shrink == 0.0 and _sparse_norm(matrix, ball) <= radius:
            return
        in_cone = flat.copy()
        for i in range(flat.size):
            flat[i] += ahead[i]
        _project_on_ball(matrix, ball, radius, shrink)
        momentum, gap, progress = since_restart / (since_restart + 3), 0.0, 0.0
        for i in range(flat.size):
            step = in_cone[i] - flat[i]
            change = ahead[i] + step - correction[i]
            correction[i] += change
            ahead[i] = correction[i] + momentum * change
            gap += step * step
            progress += step * change
        if np.sqrt(gap) <= tolerance:
            break
        since_restart = since_restart + 1 if progress > 0.0 else 0
    _make_feasible(matrix, ball, radius)


@helper
def _make_feasible(matrix: Array, ball: int, radius: float) -> None:
    """Put a nearly feasible matrix in both sets, keeping the zeros that the ball has made."""
    used = _column_norms(matrix)
    for i in range(len(matrix)):
        if used[i] == 0.0:
            matrix[i, :] = 0.0
    _symmetrise(matrix)
    lift = max(0.0, -np.linalg.eigh(matrix)[0][0])
    for i in range(len(matrix)):
        if used[i] > 0.0:
            matrix[i, i] += lift
    norm = _sparse_norm(matrix, ball)
    if norm > radius:
        flat = matrix.reshape(-1)
        for i in range(flat.size):
            flat[i] *= radius / norm


@helper
def _sparse_norm(matrix: Array, ball: int) -> float:
    return _entrywise_norm(matrix) if ball == ENTRYWISE else float(_column_norms(matrix).sum())


@helper
def _entrywise_norm(matrix: Array) -> float:
    total = 0.0
    for entry in matrix.reshape(-1):
        total += abs(entry)
    return total


@helper
def _column_norms(matrix: Array) -> Array:
    norms = np.zeros(len(matrix))
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            norms[j] += matrix[i, j] ** 2
    for j in range(len(matrix)):
        norms[j] = np.sqrt(norms[j])
    return norms


@helper
def _symmetrise(matrix: Array) -> None:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i] = (matrix[i, j] + matrix[j, i]) / 2


@helper
def _recompose(left: Array, values: Array, right: Array, out: Array) -> None:
    """Write left · diag(values) · right, spoiling ``left``."""
    for k in range(len(values)):
        for i in range(len(left)):
            left[i, k] *= values[k]
    np.dot(left, right, out)


@helper
def project_square(task: Any, model: Array, step: float) -> None:
    """For a task whose model is a flattened matrix, after a gradient step of this size."""
    square, shrink = model.reshape(task.width, task.width), step * task.penalty
    project_matrix(square, task.ball, task.radius, task.psd, DYKSTRA_ROUNDS, shrink)


def square_support(task: Any, direction: Array) -> float:
    """The largest inner product of a model in the task's ball with this direction.

    Within the PSD cone, the entrywise and columnwise balls get an upper bound.
    """
    matrix = direction.reshape(task.width, task.width)
    if not task.psd:
        return float(task.radius * _dual_norm(matrix, task.ball))
    matrix = (matrix + matrix.T) / 2
    values, vectors = np.linalg.eigh(matrix)
    # Adding a PSD matrix to the direction cannot lower its inner product with a PSD model.
    positive = (vectors * values.clip(0)) @ vectors.T
    duals = [_dual_norm(part, task.ball) for part in (matrix, positive)]
    return float(task.radius * min(duals))


def describe_ball(task: Any) -> dict[str, Any]:
    """As ``olp.bounds.loss_constants`` takes it."""
    norm = list(MATRIX_BALLS)[task.ball]
    return {"n_features": task.width, "norm": norm, "psd": task.psd, "radius": task.radius}


def _dual_norm(matrix: Array, ball: int) -> float:
    if ball == COLUMNWISE:
        return float(np.linalg.norm(matrix, axis=0).max())
    if ball == ENTRYWISE:
        return float(np.abs(matrix).max())
    return float(np.linalg.norm(matrix, {FROBENIUS: None, TRACE: 2}[ball]))
