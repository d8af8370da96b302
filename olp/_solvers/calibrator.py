"""Intercepts, probabilities and alert thresholds, from the scores of the buffered rows.

A pair loss cannot see an intercept or the class shares. The buffers are a sample of each class
and the class totals are exact, so together they stand in for the stream.
"""

import math
from typing import Self

import numpy as np

from olp._core.state import State, Stateful, stored
from olp._core.types import Array
from olp._pairing.blocks import ROWS, WEIGHT
from olp._solvers.base import Solver
from olp._solvers.calibration import Calibration
from olp._solvers.sigmoid import fit_sigmoid

_LEAST_SLOPE = 1e-3  # log-odds for each standard deviation of the scores
_CORRUPT = 1e4  # interquartile ranges from the median, past which a score says nothing
_BLANK = Calibration(1.0, 0.0, np.zeros(1), np.zeros(1), np.array([[1.0], [0.0]]))


class _FromBuffers(Stateful):
    """Worked out when first read after a step, and saved only once ``frozen``."""

    def __init__(self) -> None:
        self.frozen = False
        self._n_learned = 0
        self._blank = super()._get_state()

    def updated(self, solver: Solver) -> Self:
        if not self.frozen and self._n_learned != solver.n_learned:
            self._fit(*solver.calibration_sample())
            self._n_learned = solver.n_learned
        return self

    def _fit(self, scores: Array, y: Array, weights: Array, totals: Array) -> None:
        raise NotImplementedError

    def _get_state(self) -> State:
        return super()._get_state() if self.frozen else self._blank

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._n_learned = 0


class Intercept(_FromBuffers):
    """The centre of a regressor's residuals."""

    _fields = stored("frozen", "value")

    def __init__(self, robust: bool) -> None:
        self.robust, self.value = robust, 0.0
        super().__init__()

    def _fit(self, scores: Array, y: Array, weights: Array, totals: Array) -> None:
        residuals = y - scores
        if not self.robust:
            self.value = float(np.average(residuals, weights=weights))
            return
        self.value = _median(residuals, weights)
        # Outliers on one side shift even the median, so climb from it to the mode.
        bandwidth = 3 * _median(np.abs(residuals - self.value), weights)
        for _ in range(5 if bandwidth else 0):
            gaps = np.clip((residuals - self.value) / bandwidth, -30, 30)
            self.value += bandwidth * np.average(gaps, weights=weights * np.exp(-gaps * gaps / 2))


class Calibrator(Stateful):
    """Fits a classifier's calibration when it is first read after a step."""

    def __init__(self) -> None:
        self.frozen: Calibration | None = None  # of a model that is saved for serving
        self._fitted, self._n_learned = _BLANK, 0

    def updated(self, solver: Solver) -> Calibration:
        """Quick enough for every prediction. For thresholds, see ``for_alerts``."""
        if self.frozen is None and self._n_learned != solver.n_learned:
            self._fitted, self._n_learned = _fit(*solver.calibration_sample()), solver.n_learned
        return self.frozen or self._fitted

    def for_alerts(self, solver: Solver) -> Calibration:
        """The same slope and intercept, with all that thresholds need."""
        return self.updated(solver)

    def _get_state(self) -> State:
        return {"frozen": self.frozen and self.frozen._asdict()}

    def _set_state(self, state: State) -> None:
        self.frozen = state["frozen"] and Calibration(**state["frozen"])
        self._fitted, self._n_learned = _BLANK, 0


def _fit(scores: Array, y: Array, weights: Array, totals: Array) -> Calibration:
    scores = np.fmin(np.fmax(scores, -1e150), 1e150)
    labels = y.astype(np.intp)
    in_buffer = np.bincount(labels, weights, minlength=2)
    masses = weights * (totals[WEIGHT] / np.where(in_buffer > 0, in_buffer, 1.0))[labels]
    masses /= masses.sum()
    slope, intercept = 1.0, 0.0
    if totals[WEIGHT].all():
        z, centre, spread = _standardise(scores)
        if in_buffer.all():
            # Platt's targets: a class of n rows supports odds of only about n to 1.
            targets = np.array([1.0, totals[ROWS, 1] + 1]) / (totals[ROWS] + 2)
            slope, offset = fit_sigmoid(z, targets[labels], masses, _LEAST_SLOPE)
        else:  # a shared buffer that holds one class: only the prior is known
            slope, offset = _LEAST_SLOPE, math.log(totals[WEIGHT, 1] / totals[WEIGHT, 0])
        slope /= spread
        intercept = offset / slope - centre
    by_label = np.array([masses * (1 - labels), masses * labels])
    return Calibration(slope, intercept, scores, np.zeros(len(scores)), by_label)


def _median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))


def _standardise(scores: Array) -> tuple[Array, float, float]:
    """Tame wild scores, which would flatten the slope, then centre and scale."""
    ordered = np.sort(scores)
    first, median, third = ordered[[len(scores) // 4, len(scores) // 2, 3 * len(scores) // 4]]
    reach = _CORRUPT * max(third - first, 1.0)
    if ordered[0] < median - reach or ordered[-1] > median + reach:
        scores = np.where(np.abs(scores - median) > reach, median, scores)
        ordered = np.sort(scores)
    low, high = ordered[len(scores) // 20], ordered[-1 - len(scores) // 20]
    if high > low:
        scores = np.minimum(np.maximum(scores, low - 2 * (high - low)), high + 2 * (high - low))
    centre = float(scores.sum()) / len(scores)
    deviations = scores - centre
    spread = math.sqrt(float(np.square(deviations).sum()) / len(scores)) or 1.0
    return deviations / spread, centre, spread
