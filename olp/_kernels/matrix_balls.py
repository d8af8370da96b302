"""Euclidean projections of a square matrix on a norm ball, alone or within the PSD cone."""

import numpy as np

from olp._kernels.balls import project_l1, project_l2
from olp._kernels.jit import kernel
from olp._types import Array

FROBENIUS, TRACE, ENTRYWISE, COLUMNWISE = range(4)
MATRIX_BALLS = {"fro": FROBENIUS, "trace": TRACE, "l1": ENTRYWISE, "l21": COLUMNWISE}

DYKSTRA_TOLERANCE = 1e-10  # of the radius
DYKSTRA_ROUNDS = 2000


@kernel
def project_matrix(matrix: Array, ball: int, radius: float, psd: bool) -> None:
    """Move a C-ordered square matrix, in place, to the nearest point of the set.

    A matrix that has overflowed is left as it is, for the caller to report.
    """
    if not np.isfinite(_entrywise_norm(matrix)):
        return
    if not psd:
        _project_on_ball(matrix, ball, radius)
    elif ball in (FROBENIUS, TRACE):
        _project_spectrum(matrix, ball, radius)
    else:
        _dykstra(matrix, ball, radius)


@kernel
def _project_on_ball(matrix: Array, ball: int, radius: float) -> None:
    if ball == FROBENIUS:
        project_l2(matrix.reshape(-1), radius)
    elif ball == ENTRYWISE:
        project_l1(matrix.reshape(-1), radius)
    elif ball == COLUMNWISE:
        norms = _column_norms(matrix)
        shrunk = norms.copy()
        project_l1(shrunk, radius)
        for i in range(len(matrix)):
            for j in range(len(matrix)):
                if norms[j] > 0.0:
                    matrix[i, j] *= shrunk[j] / norms[j]
    elif _column_norms(matrix).sum() > radius:  # that sum caps the trace norm, and costs no SVD
        left, values, right = np.linalg.svd(matrix)
        project_l1(values, radius)
        _recompose(left, values, right, matrix)


@kernel
def _project_spectrum(matrix: Array, ball: int, radius: float) -> None:
    _symmetrise(matrix)
    values, vectors = np.linalg.eigh(matrix)
    for k in range(len(values)):
        values[k] = max(values[k], 0.0)
    if ball == FROBENIUS:
        project_l2(values, radius)
    else:
        project_l1(values, radius)
    _recompose(vectors, values, np.asfortranarray(vectors.T), matrix)
    _symmetrise(matrix)


@kernel
def _dykstra(matrix: Array, ball: int, radius: float) -> None:
    """Alternate between cone and ball, each time undoing that set's last correction.

    Plain alternation would reach a point of both sets, but not the nearest.
    """
    flat = matrix.reshape(-1)
    corrections = np.zeros((2, flat.size))
    for round_ in range(DYKSTRA_ROUNDS):
        change = 0.0
        for side in range(2):
            correction = corrections[side]
            before = flat.copy()
            for i in range(flat.size):
                flat[i] += correction[i]
            if side == 0:
                _project_spectrum(matrix, np.int64(FROBENIUS), np.inf)
                if round_ == 0 and _sparse_norm(matrix, ball) <= radius:
                    return
            else:
                _project_on_ball(matrix, ball, radius)
            for i in range(flat.size):
                correction[i] += before[i] - flat[i]
                change += (before[i] - flat[i]) ** 2
        if np.sqrt(change) <= DYKSTRA_TOLERANCE * radius:
            break
    _make_feasible(matrix, ball, radius)


@kernel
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


@kernel
def _sparse_norm(matrix: Array, ball: int) -> float:
    return _entrywise_norm(matrix) if ball == ENTRYWISE else float(_column_norms(matrix).sum())


@kernel
def _entrywise_norm(matrix: Array) -> float:
    total = 0.0
    for entry in matrix.reshape(-1):
        total += abs(entry)
    return total


@kernel
def _column_norms(matrix: Array) -> Array:
    norms = np.zeros(len(matrix))
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            norms[j] += matrix[i, j] ** 2
    for j in range(len(matrix)):
        norms[j] = np.sqrt(norms[j])
    return norms


@kernel
def _symmetrise(matrix: Array) -> None:
    for i in range(len(matrix)):
        for j in range(i):
            matrix[i, j] = matrix[j, i] = (matrix[i, j] + matrix[j, i]) / 2


@kernel
def _recompose(left: Array, values: Array, right: Array, out: Array) -> None:
    """Write left · diag(values) · right, spoiling ``left``."""
    for k in range(len(values)):
        for i in range(len(left)):
            left[i, k] *= values[k]
    np.dot(left, right, out)
