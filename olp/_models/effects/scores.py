"""The scores that rows had before they were learned, and those of a model that had stopped.

Once learning stops, the fading effects die away, the fastest first, and the highest scores go with
them. So there is a histogram for each stage: at stage k, the k fastest time scales are gone.
A histogram is of many past models, whose level wandered. So it is moved to the present one's mean.
"""

import math

import numpy as np

from olp._base.rows import WEIGHT
from olp._base.state import State, Stateful, check_like
from olp._base.types import Array
from olp._models.calibration import Calibration, Goal
from olp._models.histogram import MIDDLES, N_BINS, WIDTHS, count_pairs, fading

_FAR = 16.0  # in log-odds: stands for the infinite cut of a goal that is out of reach


class ScoreStages(Stateful):
    def __init__(self, n_stages: int) -> None:
        # Each is [stage, class, bin]: up to the last refresh, and since.
        self._both = np.zeros((2, n_stages, 2, N_BINS))
        self.kept, self.new = self._both
        self.totals = np.zeros((2, 2))  # the class totals at that refresh
        self._cuts: dict[Goal, Array] = {}  # of the last goal

    def refresh(self, totals: Array, decay: float) -> None:
        self.kept *= fading(count_pairs(self.totals), count_pairs(totals), decay)
        self.kept += self.new
        self.new[:], self.totals[:] = 0.0, totals
        self._cuts = {}

    def cut_steps(self, goal: Goal, cut: float, means: Array) -> Array:
        """How far the score that meets a goal moves from each stage to the next.

        ``cut`` is that score at the first stage, and ``means`` are the mean scores at the others.
        """
        if not (len(means) and math.isfinite(cut) and self.kept.any(axis=2).all()):
            return np.zeros(len(self.kept) - 1)
        if goal not in self._cuts:
            masses = self.kept[1:] * (self.totals[WEIGHT] / self.kept[1:].sum(axis=2))[..., None]
            self._cuts = {goal: np.array([_cut_from_mean(stage, goal) for stage in masses])}
        return np.diff(means + self._cuts[goal], prepend=cut)

    def _get_state(self) -> State:
        places = np.flatnonzero(self._both).astype(np.uint16)
        return {"places": places, "masses": self._both.flat[places], "totals": self.totals.copy()}

    def _set_state(self, state: State) -> None:
        check_like("totals", state["totals"], self.totals)
        self._both[:], self.totals[:] = 0.0, state["totals"]
        self._both.flat[state["places"]] = state["masses"]
        self._cuts = {}


def _cut_from_mean(masses: Array, goal: Goal) -> float:
    bins = np.flatnonzero(masses.any(axis=0))
    cut = Calibration(1.0, 0.0, MIDDLES[bins], WIDTHS[bins], masses[:, bins]).cut(goal)
    mean = np.average(MIDDLES, weights=masses.sum(axis=0))
    return float(np.clip(cut if goal.positive else -cut, -_FAR, _FAR) - mean)
