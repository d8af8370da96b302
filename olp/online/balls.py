"""Projections on the norm balls of vectors and of square matrices, and the balls' support."""

import math
from typing import Any

import numpy as np

from olp._base.jit import helper, kernel
from olp._base.types import Array


@kernel
def project_l2(v: Array, radius: float) -> None:
    square = 0.0
    for j in range(len(v)):
        square += v[j] * v[j]
    if square > radius * radius:
        _rescale(v, radius / _norm(v, 2.0))


@kernel
def project_l1(v: Array, radius: float) -> None:
    # The threshold only rises as entries drop out, so this ends without sorting.
    threshold, n_before = 0.0, -1
    while True:
        total, n_above = 0.0, 0
        for j in range(len(v)):
            if abs(v[j]) > threshold:
                total += abs(v[j])
                n_above += 1
        if total <= radius or n_above == n_before:
            break
        threshold, n_before = max(threshold, (total - radius) / n_above), n_above
    for j in range(len(v)):
        v[j] = np.sign(v[j]) * max(abs(v[j]) - threshold, 0.0)


@kernel
def project_lp(v: Array, p: float, radius: float) -> None:
    """Project on the ball of any p from 1 to infinity."""
    if p == 2.0:
        project_l2(v, radius)
    elif p == 1.0:
        project_l1(v, radius)
    elif p == np.inf:
        for j in range(len(v)):
            v[j] = min(max(v[j], -radius), radius)
    elif _norm(v, p) > radius:
        _rescale(v, 1.0 / radius)
        _project_on_unit_sphere(v, p)
        _rescale(v, radius)


@helper
def _project_on_unit_sphere(v: Array, p: float) -> None:
    """Find the λ at which the solutions of a + λ·a^(p−1) = |v_j| have norm 1."""
    low, high = 0.0, _norm(v, p / (p - 1.0))
    multiplier = high / 2
    for _ in range(200):
        total = slope = 0.0
        for j in range(len(v)):
            a = _shrink(abs(v[j]), multiplier, p)
            if a > 0.0:
                power = a**p
                total += power
                slope += power * power / (a * (a + (p - 1.0) * (abs(v[j]) - a)))
        if abs(total - 1.0) < 1e-14 or high - low < 1e-15 * high:
            break
        if total > 1.0:
            low = multiplier
        else:
            high = multiplier
        # Newton on the norm to the power 1 − p, which is nearly linear in λ.
        multiplier += (total ** (2.0 - 1.0 / p) - total) / ((p - 1.0) * slope)
        if not low < multiplier < high:
            multiplier = (low + high) / 2
    for j in range(len(v)):
        v[j] = np.sign(v[j]) * _shrink(abs(v[j]), multiplier, p)


@helper
def _shrink(size: float, multiplier: float, p: float) -> float:
    """Solve a + multiplier·a^(p−1) = size, in a variable that makes the left side convex."""
    if size == 0.0:
        return 0.0
    linear, curved, power = (1.0, multiplier, p - 1.0) if p > 2 else (multiplier, 1.0, 1 / (p - 1))
    t = min(size / linear, (size / curved) ** (1.0 / power))
    for _ in range(100):
        rise = curved * t ** (power - 1.0)
        step = ((linear + rise) * t - size) / (linear + power * rise)
        t -= step
        if step <= 1e-15 * t:
            break
    return float(t if p > 2 else t**power)


@helper
def _norm(v: Array, p: float) -> float:
    largest = total = 0.0
    for j in range(len(v)):
        largest = max(largest, abs(v[j]))
    if largest == 0.0:
        return 0.0
    for j in range(len(v)):
        share = abs(v[j]) / largest
        total += share * share if p == 2.0 else share**p
    return float(largest * total ** (1.0 / p))


@helper
def _rescale(v: Array, factor: float) -> None:
    for j in range(len(v)):
        v[j] *= factor


def vector_support(sizes: Array, p: float, radius: float) -> float:
    """The largest inner product of a point of the ball with these sizes, none of them negative."""
    largest, q = float(sizes.max(initial=0.0)), math.inf if p == 1 else 1 / (1 - 1 / p)
    return radius * (largest and largest * float(np.linalg.norm(sizes / largest, q)))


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
