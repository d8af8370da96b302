"""A fitted calibration: what turns a solver's scores into probabilities and alert thresholds.

It is plain data, and imports nothing but NumPy. ``calibrator.py`` fits it.
"""

import math
import warnings
from typing import NamedTuple

import numpy as np

from olp._core.checks import check_number
from olp._core.types import Array

_STEPS_A_BIN = 16
_ROUNDING = 1e-12


class Calibration(NamedTuple):
    """The log-odds of label 1 are ``slope·(score + intercept)``, in every family.

    The arrays say how new rows will score: ``masses[label, k]`` of the stream lies evenly over an
    interval of ``widths[k]`` about ``scores[k]``.
    """

    slope: float
    intercept: float
    scores: Array
    widths: Array
    masses: Array

    def threshold(
        self,
        positive: int,
        alert_rate: float | None = None,
        precision: float | None = None,
        recall: float | None = None,
    ) -> float:
        """The cut to flag rows above, on ``score + intercept``, negated if ``positive`` is 0."""
        goals = {"alert_rate": alert_rate, "precision": precision, "recall": recall}
        given = [name for name, goal in goals.items() if goal is not None]
        if len(given) != 1:
            raise ValueError(
                "Give exactly one of alert_rate, precision and recall"
                + (f", not {' and '.join(given)}." if given else ".")
            )
        goal = check_number(given[0], goals[given[0]], high=1, closed=True)
        cuts, flagged, hits = self._operating_points(positive)
        if alert_rate is not None:
            return float(cuts[flagged.searchsorted(goal + _ROUNDING, side="right") - 1])
        if recall is not None and hits[-1]:
            is_all = goal == 1  # new rows may score below all that came before
            return -math.inf if is_all else float(cuts[hits.searchsorted(goal * hits[-1])])
        met = np.flatnonzero((hits > 0) & (hits >= (goal - _ROUNDING) * flagged))
        if not len(met):
            warnings.warn(
                f"No threshold has reached a {given[0]} of {goal:g}, so this one flags nothing.",
                stacklevel=3,
            )
        return float(cuts[met[-1]]) if len(met) else math.inf

    def _operating_points(self, positive: int) -> tuple[Array, Array, Array]:
        """Falling cuts, and the share of the stream above each: all rows, and the positive ones."""
        places = (np.arange(_STEPS_A_BIN) + 0.5) / _STEPS_A_BIN - 0.5
        scores = self.scores[:, None] + self.widths[:, None] * places + self.intercept
        lows, groups = np.unique(-scores if positive else scores, return_inverse=True)
        flagged, hits = (
            np.append(0.0, np.bincount(groups.ravel(), masses.repeat(_STEPS_A_BIN)).cumsum())
            for masses in (self.masses.sum(axis=0), self.masses[positive])
        )
        return np.append(-lows, -math.inf), flagged / flagged[-1], hits / flagged[-1]
