"""How the pair loss enters the step.

Against the recent scores of the other class, a row scoring z would have a pair gradient of size
a(z) if it were positive, and b(z) if it were negative. So its gradient is −(a + b)·(y − p), with
p = b/(a + b), and the Kalman step divides out a + b. ln(b/a) is tabulated here, less z and less
its mean, which leaves the scores' level to the labels.
"""

import numpy as np

from olp._base.arithmetic import clip
from olp._base.jit import helper
from olp._base.state import Stateful, stored
from olp._base.types import Array
from olp._models.histogram import MIDDLES
from olp.losses._loss import MarginLoss

# The tables: what to add to z; a row's weight, for max_fpr; and ln(b/a) at one pair's margin.
SHAPE, FOCUS, PREFERENCE = range(3)
SPAN = 16.0  # of the tables, either side of 0
KNOTS_A_UNIT = 4
N_LINK = int(2 * SPAN * KNOTS_A_UNIT) + 1

_SMOOTHING = 0.02  # the share of the logistic loss's slope that every loss gets, so none is 0
_LEAST_FOCUS = 0.5  # the weight of a row far below the top of the ranking
_KNOTS = np.arange(N_LINK) / KNOTS_A_UNIT - SPAN
_KNOT_OF_BIN = np.rint((MIDDLES.clip(-SPAN, SPAN) + SPAN) * KNOTS_A_UNIT).astype(np.intp)


@helper(lean=True)
def tabulated(link: Array, which: int, score: float) -> float:
    place = clip((score + SPAN) * KNOTS_A_UNIT, 0.0, N_LINK - 1.001)
    k = int(place)
    return float(link[which, k] + (place - k) * (link[which, k + 1] - link[which, k]))


class Link(Stateful):
    _fields = stored("tables")

    def __init__(self, loss: MarginLoss, top_share: float) -> None:
        margins = np.arange(1 - N_LINK, N_LINK) / KNOTS_A_UNIT  # between any two knots
        own = -loss.derivatives(margins)
        self._slopes = own + _SMOOTHING * abs(own[N_LINK - 1] or 1.0) / (1 + np.exp(margins))
        self.top_share, self.negative = top_share, 0
        self.tables = np.array([np.zeros(N_LINK), np.ones(N_LINK), np.zeros(N_LINK)])
        at_knots = self._slopes[N_LINK // 2 : N_LINK // 2 + N_LINK]
        self.tables[PREFERENCE] = np.log(at_knots[::-1] / at_knots)

    def update(self, scores: Array) -> None:
        """From the histogram of each class's scores."""
        masses = np.array([np.bincount(_KNOT_OF_BIN, row, N_LINK) for row in scores])
        if not (n_rarer := masses.sum(axis=1).min()):
            self.tables[SHAPE], self.tables[FOCUS] = 0.0, 1.0
            return
        if_positive = np.convolve(self._slopes, masses[0], "valid")
        if_negative = np.convolve(self._slopes[::-1], masses[1], "valid")
        shape = np.log(if_negative / if_positive) - _KNOTS
        # Where the classes overlap, since only there do the two parts of a gradient meet.
        both = masses[0] + masses[1]
        overlap = masses[0] * masses[1] / (both + 1e-300) + 1e-9 * both
        self.tables[SHAPE] = (shape - overlap @ shape / overlap.sum()) * (n_rarer / (n_rarer + 30))
        if self.top_share < 1:
            way = 1 if self.negative == 0 else -1
            above = masses[self.negative, ::-way].cumsum()[::-way] / masses[self.negative].sum()
            focus = np.clip(np.sqrt(self.top_share / np.maximum(above, 1e-12)), _LEAST_FOCUS, 1)
            # The mean weight stays 1, or else the priors would count for more than the rows.
            self.tables[FOCUS] = focus / (overlap @ focus / overlap.sum())


def never_rises(loss: MarginLoss) -> bool:
    return bool(np.all(loss.derivatives(2 * _KNOTS) <= 0))
