"""The metric's task. Rows are dense, and the model is the flattened matrix M."""

from typing import Any, NamedTuple

import numpy as np

from olp._core.jit import helper
from olp._core.matrix_balls import describe_ball, project_square, square_support
from olp._core.rows import add_row, dot
from olp._core.types import Array
from olp._pairing.closeness import agreement
from olp._solvers.tasks import RowPairs, RowRange


class MetricTask(NamedTuple):
    """The margin is Y·(1 − (x − x′)ᵀM(x − x′))."""

    width: int
    ball: int  # see olp._core.matrix_balls
    radius: float
    psd: bool
    penalty: float  # times the norm of the ball

    def project(self, M: Array) -> None:
        project_square(self, M, 0.0)

    def prox(self, M: Array, step: float) -> None:
        project_square(self, M, step)

    def support(self, direction: Array) -> float:
        return square_support(self, direction)

    def margins(self, M: Array, pairs: RowPairs, out: Array) -> None:
        X, i, y, B, By, ids = pairs
        gaps = _gaps(X[i], B, ids)
        images = np.dot(gaps, M.reshape(self.width, self.width))
        for k in range(len(ids)):
            out[k] = agreement(y, By[ids[k]]) * (1.0 - dot(gaps, k, images[k]))

    def add_gradient(self, out: Array, pairs: RowPairs, factors: Array) -> None:
        X, i, y, B, By, ids = pairs
        gaps = _gaps(X[i], B, ids)
        weighted = np.zeros(gaps.shape)
        for k in range(len(ids)):
            add_row(gaps, k, factors[k] * agreement(y, By[ids[k]]), weighted[k])
        total = np.dot(weighted.T, gaps).reshape(-1)
        for j in range(len(total)):
            out[j] -= total[j]

    def constants(self, n_parameters: int, rows: RowRange) -> dict[str, Any]:
        extents = {"extent": 2 * rows.max_norm, "column_extent": rows.highest - rows.lowest}
        return {"task": "metric", **describe_ball(self), **extents}


@helper
def _gaps(x: Array, B: Array, ids: Array) -> Array:
    gaps = np.empty((len(ids), len(x)))
    for k in range(len(ids)):
        other = B[ids[k]]
        for j in range(len(x)):
            gaps[k, j] = x[j] - other[j]
    return gaps
