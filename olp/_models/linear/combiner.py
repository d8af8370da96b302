"""How linear models merge."""

import math
from typing import Any, Self

import numpy as np

from olp._core.balls import project_lp
from olp._core.batch import Batch
from olp._core.types import Array
from olp._models.linear import descent
from olp._models.linear.descent import CARRY, GRADIENT2, MASS, N_WHITENED, NORM2, SHRINK
from olp._models.linear.levelling import find_changes
from olp._scaling.columns import ITERATE, LAG
from olp._scaling.moments import Moments
from olp._scaling.rare import N_PLACES
from olp._solvers.combining import LAST, SHARE, Combiner, Weights
from olp.losses._loss import ENTROPY


class LinearCombiner(Combiner):
    def __init__(self, solver: Any) -> None:
        super().__init__(solver)
        self.totals = solver.model.totals

    def branch(self, n_branches: int) -> None:
        self.scales.restart_lags()
        self.totals[[CARRY, MASS]] = 0.0
        self.totals[GRADIENT2] /= n_branches
        # The mean of n branches has an n-th of the noise, so each can bear √n times the step.
        self.solver.model.eta *= math.sqrt(n_branches)

    def _models(self, columns: Array) -> Array:
        """The last iterate and the average."""
        iterate, lag = self.scales.read(columns)[[ITERATE, LAG]]
        mixes = np.array([descent.served_mix(self.totals, mean) for mean in (False, True)])
        return np.asarray(mixes[:, :1] * iterate + mixes[:, 1:] * lag)

    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        squares = self.totals[GRADIENT2] - base.totals[GRADIENT2] / n_branches
        columns, by_column = self._spreads(share if self.totals[GRADIENT2] else 0.0)
        by_column[LAST:] = by_column[SHARE] * self._models(columns)
        mass = self.totals[MASS] / self._mean_length(base)
        sums = {
            "squares": squares,
            "mass": mass,
            "outer products": self._outer_products() - base._outer_products(),
            "leading": self._leading() - base._leading(),
            "n_whitened": self.totals[N_WHITENED] - base.totals[N_WHITENED],
        }
        return Weights(columns, by_column, sums)

    def _leading(self) -> Array:
        """An eigenvector has no sign of its own, so give it one that all parts share."""
        leading = self.solver.model.leading
        return np.asarray(leading if leading.sum() >= 0 else -leading)

    def _outer_products(self) -> Array:
        return np.linalg.inv(self.solver.model.whitening)

    def combine(self, base: Self, weights: Weights) -> None:
        columns, share = weights.columns, weights.by_column[SHARE]
        inverse = base.scales.inverse_scale[columns]
        before = base._models(columns)
        before *= self._stretch(columns, 1 / np.where(inverse > 0, inverse, np.inf))
        new = weights.by_column[LAST:] / np.where(share > 0, share, 1.0)
        new *= self._stretch(columns, self._mean_spreads(weights))
        last, average = np.ascontiguousarray(np.where(share > 0, new, before))
        new_mass = weights.sums["mass"] * self._mean_length(base)
        mass = base.totals[MASS] + new_mass
        if mass:
            average += (before[1] - average) * (base.totals[MASS] / mass)
        self._set_models(columns, last, average, mass)
        squares = base.totals[GRADIENT2] + weights.sums["squares"]
        inverse = np.linalg.inv(base._outer_products() + weights.sums["outer products"])
        self.solver.model.whitening[:] = (inverse + inverse.T) / 2
        self.solver.model.leading[:] = base._leading() + weights.sums["leading"]
        self.totals[N_WHITENED] = base.totals[N_WHITENED] + weights.sums["n_whitened"]
        self.totals[GRADIENT2] = squares

    def level(self, base: Self, moments: Moments) -> bool:
        solver, n_before = self.solver, base.solver.n_seen

        def buffered() -> tuple[Batch, Array]:
            rows = solver.reservoir.contents()
            return rows, solver.score(rows.X)

        n_rows, loss = solver.n_seen - n_before, solver.pair_loss
        changes = find_changes(moments, n_rows, self.scales, buffered, loss, not n_before)
        if changes is not None:
            last, average = self._models(moments.columns) + changes
            self._set_models(moments.columns, last, average, self.totals[MASS])
        return changes is not None

    def _set_models(self, columns: Array, last: Array, average: Array, mass: float) -> None:
        """Of all the columns in use."""
        if self.solver.loss is not ENTROPY:  # whose ball is in y's units, which only a step knows
            for model in (last, average):
                project_lp(model, self.solver.task.p, self.solver.task.radius)
        fields = self.scales.read(columns)
        fields[ITERATE], fields[LAG] = last, mass * average
        self.scales.write(columns, fields, self.solver.n_seen)
        squared_norm = np.sum(self.scales.table[ITERATE, : self.scales.tally[N_PLACES]] ** 2)
        self.totals[[SHRINK, NORM2, MASS]] = 1.0, squared_norm, mass
