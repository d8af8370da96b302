"""What OLP learns. A task is a margin that is affine in a flat model, and a set to keep it in.

The learner and the regret trackers are written once against these members of a named tuple:

    margins(model, pairs, out)          ``out[k]`` is NaN if the two rows make no pair
    add_gradient(out, pairs, factors)   out += Σ factors[k]·∇margin_k
    project(model, step)                the nearest allowed model, in place; where the norm has a
                                        penalty too, its proximal map after a step of that size
    support(direction), constants(...)  for the regret trackers, if the task can have them

The first three are compiled. Kernels call them as ``margins(task, ...)`` and so on.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from olp._base.jit import by_type, helper
from olp._base.rows import Rows, add_row, dot
from olp._base.types import Array
from olp.online.balls import (
    describe_ball,
    project_lp,
    project_square,
    square_support,
    vector_support,
)

MarginTask: TypeAlias = Any


class RowPairs(NamedTuple):
    """Row i of X, whose label is y, with each row ``ids[k]`` of B, whose labels are By."""

    X: Rows
    i: int
    y: float
    B: Rows
    By: Array
    ids: Array


class RowRange(NamedTuple):
    """What the theorems need to know of the rows."""

    max_norm: float
    lowest: float  # value in any column
    highest: float


margins = by_type(lambda task: task.margins)
add_gradient = by_type(lambda task: task.add_gradient)
project = by_type(lambda task: task.project)


class RankingTask(NamedTuple):
    """The margin is w·(x⁺ − x⁻), where x⁺ has the higher label. Equal labels make no pair."""

    p: float
    radius: float

    def project(self, w: Array, step: float) -> None:
        project_lp(w, self.p, self.radius)

    def margins(self, w: Array, pairs: RowPairs, out: Array) -> None:
        X, i, y, B, By, ids = pairs
        own = dot(X, i, w)
        for k in range(len(ids)):
            j = ids[k]
            out[k] = np.nan if By[j] == y else np.sign(y - By[j]) * (own - dot(B, j, w))

    def add_gradient(self, out: Array, pairs: RowPairs, factors: Array) -> None:
        (X, i, y, B, By, ids), total = pairs, 0.0
        for k in range(len(ids)):
            if factors[k] != 0.0:
                factor = factors[k] * np.sign(y - By[ids[k]])
                add_row(B, ids[k], -factor, out)
                total += factor
        add_row(X, i, total, out)

    def support(self, direction: Array) -> float:
        return vector_support(np.abs(direction), self.p, self.radius)

    def constants(self, n_parameters: int, rows: RowRange) -> dict[str, Any]:
        ball = {"n_features": n_parameters, "norm": self.p, "radius": self.radius}
        extents = {"extent": 2 * rows.max_norm, "column_extent": rows.highest - rows.lowest}
        return {"task": "ranking", **ball, **extents}


class ResidualTask(NamedTuple):
    """The margin is ((y − y′) − w·(x − x′))/bandwidth."""

    p: float
    radius: float
    bandwidth: float

    def project(self, w: Array, step: float) -> None:
        project_lp(w, self.p, self.radius)

    def margins(self, w: Array, pairs: RowPairs, out: Array) -> None:
        X, i, y, B, By, ids = pairs
        own = y - dot(X, i, w)
        for k in range(len(ids)):
            out[k] = (own - (By[ids[k]] - dot(B, ids[k], w))) / self.bandwidth

    def add_gradient(self, out: Array, pairs: RowPairs, factors: Array) -> None:
        (X, i, _, B, _, ids), total = pairs, 0.0
        for k in range(len(ids)):
            add_row(B, ids[k], factors[k] / self.bandwidth, out)
            total += factors[k]
        add_row(X, i, -total / self.bandwidth, out)


class MetricTask(NamedTuple):
    """The margin is Y·(1 − (x − x′)ᵀM(x − x′))."""

    width: int
    ball: int  # see olp.online.balls
    radius: float
    psd: bool
    penalty: float  # times the norm of the ball

    def project(self, M: Array, step: float) -> None:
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


class SimilarityTask(NamedTuple):
    """The margin is Y·xᵀMx′."""

    width: int
    ball: int  # see olp.online.balls
    radius: float
    psd: bool
    penalty: float  # times the norm of the ball

    def project(self, M: Array, step: float) -> None:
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


@helper(inline=True)
def agreement(y: float, other: float) -> float:
    """Y: +1 for two rows of one class, and −1 otherwise."""
    return 1.0 if y == other else -1.0
