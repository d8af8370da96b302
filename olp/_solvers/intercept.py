"""A regressor's intercept, which a pair loss cannot see, from the buffered rows."""

from typing import Self

import numpy as np

from olp._core.state import State, Stateful, stored
from olp._core.types import Array
from olp._solvers.base import Solver


class Intercept(Stateful):
    """The centre of the residuals: worked out when first read, and saved only once ``frozen``."""

    _fields = stored("frozen", "value")

    def __init__(self, robust: bool) -> None:
        self.robust, self.frozen, self.value = robust, False, 0.0
        self._n_learned = 0

    def updated(self, solver: Solver) -> Self:
        if not self.frozen and self._n_learned != solver.n_learned:
            rows = solver.scored_buffer()
            self.value = self._centre(rows.y - rows.scores, rows.weight)
            self._n_learned = solver.n_learned
        return self

    def _centre(self, residuals: Array, weights: Array) -> float:
        if not self.robust:
            return float(np.average(residuals, weights=weights))
        centre = _median(residuals, weights)
        # Outliers on one side shift even the median, so climb from it to the mode.
        bandwidth = 3 * _median(np.abs(residuals - centre), weights)
        for _ in range(5 if bandwidth else 0):
            gaps = np.clip((residuals - centre) / bandwidth, -30, 30)
            centre += bandwidth * np.average(gaps, weights=weights * np.exp(-gaps * gaps / 2))
        return centre

    def _get_state(self) -> State:
        return {"frozen": self.frozen, "value": float(self.value) if self.frozen else 0.0}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._n_learned = 0


def _median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))
