"""The tasks whose model is a weight vector: ranking, and regression by error entropy."""

from typing import Any, NamedTuple

import numpy as np

from olp._core.balls import project_lp, vector_support
from olp._core.rows import add_row, dot
from olp._core.types import Array
from olp._solvers.tasks import RowPairs, RowRange


class RankingTask(NamedTuple):
    """The margin is w·(x⁺ − x⁻), where x⁺ has the higher label. Equal labels make no pair."""

    p: float
    radius: float

    @property
    def scores_rows(self) -> bool:
        return True

    def project(self, w: Array) -> None:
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

    def project(self, w: Array) -> None:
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
