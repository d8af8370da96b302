"""A weighted logistic regression on one score, and its probabilities."""

import math

import numpy as np

from olp._core.arithmetic import exp_minus, log1p
from olp._core.jit import kernel
from olp._core.types import Array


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
