"""The tasks whose model is a weight vector: ranking, and regression by error entropy."""

from typing import NamedTuple

import numpy as np

from olp._kernels.balls import project_lp
from olp._kernels.rows import Rows, add_row, dot
from olp._types import Array


class RankingTask(NamedTuple):
    """The margin is w·(x⁺ − x⁻), where x⁺ has the higher label. Equal labels make no pair."""

    p: float
    radius: float


class ResidualTask(NamedTuple):
    """The margin is ((y − y′) − w·(x − x′))/bandwidth."""

    p: float
    radius: float
    bandwidth: float


def ranking_margins(
    task: RankingTask,
    w: Array,
    X: Rows,
    i: int,
    y: float,
    B: Rows,
    By: Array,
    ids: Array,
    out: Array,
) -> None:
    own = dot(X, i, w)
    for k in range(len(ids)):
        j = ids[k]
        out[k] = np.nan if By[j] == y else np.sign(y - By[j]) * (own - dot(B, j, w))


def ranking_gradient(
    task: RankingTask,
    out: Array,
    X: Rows,
    i: int,
    y: float,
    B: Rows,
    By: Array,
    ids: Array,
    slopes: Array,
) -> None:
    total = 0.0
    for k in range(len(ids)):
        if slopes[k] != 0.0:
            factor = slopes[k] * np.sign(y - By[ids[k]])
            add_row(B, ids[k], -factor, out)
            total += factor
    add_row(X, i, total, out)


def residual_margins(
    task: ResidualTask,
    w: Array,
    X: Rows,
    i: int,
    y: float,
    B: Rows,
    By: Array,
    ids: Array,
    out: Array,
) -> None:
    own = y - dot(X, i, w)
    for k in range(len(ids)):
        out[k] = (own - (By[ids[k]] - dot(B, ids[k], w))) / task.bandwidth


def residual_gradient(
    task: ResidualTask,
    out: Array,
    X: Rows,
    i: int,
    y: float,
    B: Rows,
    By: Array,
    ids: Array,
    slopes: Array,
) -> None:
    total = 0.0
    for k in range(len(ids)):
        add_row(B, ids[k], slopes[k] / task.bandwidth, out)
        total += slopes[k]
    add_row(X, i, -total / task.bandwidth, out)


def project_vector(task: RankingTask | ResidualTask, w: Array) -> None:
    project_lp(w, task.p, task.radius)
