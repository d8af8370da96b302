"""How metrics merge."""

from typing import Self

import numpy as np

from olp._core.types import Array
from olp._solvers.combining import Weights
from olp._solvers.windows import WindowCombiner


class MetricCombiner(WindowCombiner):
    def stretch(self, base: Self, weights: Weights) -> Array | float:
        # Only separate models have scales of their own: branches hold the base's.
        if base.solver.n_seen:
            return 1.0
        return self._of_columns(self._stretch(weights.columns, self._mean_spreads(weights)))

    def _of_columns(self, stretch: Array) -> Array:
        return np.outer(stretch, stretch)
