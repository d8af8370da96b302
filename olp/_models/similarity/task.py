"""The similarity's task. Rows are dense, and the model is the flattened matrix M."""

from typing import Any, NamedTuple

import numpy as np

from olp._core.matrix_balls import describe_ball, project_square, square_support
from olp._core.rows import add_row, dot
from olp._core.types import Array
from olp._pairing.closeness import agreement
from olp._solvers.tasks import RowPairs, RowRange


class SimilarityTask(NamedTuple):
    """The margin is Y·xᵀMx′."""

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
        square, image = M.reshape(self.width, self.width), np.zeros(self.width)
        for j in range(self.width):
            add_row(square, j, X[i, j], image)
        for k in range(len(ids)):
            out[k] = agreement(y, By[ids[k]]) * dot(B, ids[k], image)

    def add_gradient(self, out: Array, pairs: RowPairs, factors: Array) -> None:
        X, i, y, B, By, ids = pairs
        square, total = out.reshape(self.width, self.width), np.zeros((1, self.width))
        for k in range(len(ids)):
            add_row(B, ids[k], factors[k] * agreement(y, By[ids[k]]), total[0])
        for j in range(self.width):
            add_row(total, 0, X[i, j], square[j])

    def constants(self, n_parameters: int, rows: RowRange) -> dict[str, Any]:
        extents = {"extent": rows.max_norm, "column_extent": max(rows.highest, -rows.lowest)}
        return {"task": "similarity", **describe_ball(self), **extents}
