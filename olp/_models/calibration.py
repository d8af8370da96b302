"""A fitted calibration: what turns a model's scores into probabilities and alert thresholds."""

import math
import warnings
from typing import NamedTuple

import numpy as np

from olp._base.arithmetic import exp_minus, log1p
from olp._base.checks import check_number
from olp._base.jit import kernel
from olp._base.types import Array

# A fitted calibration: what turns a model's scores into probabilities and alert thresholds.
#
# It is plain data, and imports nothing but NumPy. ``calibrator.py`` fits it.

_STEPS_A_BIN = 16
_ROUNDING = 1e-12


class Goal(NamedTuple):
    """What alerts are to achieve."""

    positive: int  # the label to flag
    measure: str  # "alert_rate", "precision" or "recall"
    value: float


def goal_of(
    positive: int,
    alert_rate: float | None = None,
    precision: float | None = None,
    recall: float | None = None,
) -> Goal:
    goals = {"alert_rate": alert_rate, "precision": precision, "recall": recall}
    given = [name for name, goal in goals.items() if goal is not None]
    if len(given) != 1:
        raise ValueError(
            "Give exactly one of alert_rate, precision and recall"
            + (f", not {' and '.join(given)}." if given else ".")
        )
    return Goal(positive, given[0], check_number(given[0], goals[given[0]], high=1, closed=True))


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

    def threshold(self, positive: int, *values: float | None, **named: float | None) -> float:
        """As ``cut``, for the arguments of ``goal_of``. It warns of a goal that is out of reach."""
        goal = goal_of(positive, *values, **named)
        if (cut := self.cut(goal)) == math.inf:
            warnings.warn(
                f"No threshold has reached a {goal.measure} of {goal.value:g}, so this one flags "
                "nothing.",
                stacklevel=5,
            )
        return cut

    def cut(self, goal: Goal) -> float:
        """To flag rows above, on ``score + intercept``, negated if the goal's label is 0.

        It is infinite if no cut meets the goal.
        """
        cuts, flagged, hits = self._operating_points(goal.positive)
        if goal.measure == "alert_rate":
            return float(cuts[flagged.searchsorted(goal.value + _ROUNDING, side="right") - 1])
        if goal.measure == "recall" and hits[-1]:
            is_all = goal.value == 1  # new rows may score below all that came before
            return -math.inf if is_all else float(cuts[hits.searchsorted(goal.value * hits[-1])])
        met = np.flatnonzero((hits > 0) & (hits >= (goal.value - _ROUNDING) * flagged))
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


@kernel
def fit_sigmoid(z: Array, targets: Array, masses: Array, least_slope: float) -> tuple[float, float]:
    """The slope and offset that minimise the log loss, by damped Newton steps.

    ``masses`` sum to 1, and z is roughly standardised. The slope is at least ``least_slope``, so
    that probabilities rank as the scores do.
    """
    rate = 0.0
    for i in range(len(z)):
        rate += masses[i] * targets[i]
    slope, offset = 1.0, math.log(rate / (1.0 - rate))
    best, slope_step, offset_step = np.inf, 0.0, 0.0
    for _ in range(200):
        trial_slope, trial_offset = max(slope - slope_step, least_slope), offset - offset_step
        loss = g_slope = g_offset = h_slope = h_cross = h_offset = 0.0
        for i in range(len(z)):
            logit = trial_slope * z[i] + trial_offset
            tail = exp_minus(min(abs(logit), 32.0))  # so that some curvature is left
            probability = (1.0 if logit > 0.0 else tail) / (1.0 + tail)
            loss += masses[i] * ((logit if logit > 0.0 else 0.0) + log1p(tail) - targets[i] * logit)
            error = masses[i] * (probability - targets[i])
            curvature = masses[i] * tail / ((1.0 + tail) * (1.0 + tail))
            g_slope += error * z[i]
            g_offset += error
            h_slope += curvature * z[i] * z[i]
            h_cross += curvature * z[i]
            h_offset += curvature
        if loss <= best:
            best, slope, offset = loss, trial_slope, trial_offset
            h_slope += 1e-9 * h_offset
            slope_step = (h_offset * g_slope - h_cross * g_offset) / (
                h_slope * h_offset - h_cross * h_cross
            )
            slope_step = min(slope_step, slope - least_slope)
            offset_step = (g_offset - h_cross * slope_step) / h_offset
        else:
            slope_step, offset_step = slope_step / 2, offset_step / 2
        if not abs(slope_step) + abs(offset_step) > 1e-4:
            break
    return slope, offset


@kernel
def probabilities(scores: Array, slope: float) -> Array:
    both = np.empty((len(scores), 2))
    for i in range(len(scores)):
        logit = slope * scores[i]
        odds = math.exp(-abs(logit))
        smaller = odds / (1.0 + odds)
        both[i, 0] = smaller if logit > 0.0 else 1.0 - smaller
        both[i, 1] = 1.0 - smaller if logit > 0.0 else smaller
    return both
