"""How each kind of solver's weights are combined: a weighted mean, in a common scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from olp._features.moments import used_columns
from olp._features.scales import Scales
from olp._kernels import descent
from olp._kernels.balls import project_lp
from olp._kernels.columns import ITERATE, LAG
from olp._kernels.descent import CARRY, GRADIENT2, MASS, N_WHITENED, NORM2, SHRINK
from olp._kernels.losses import ENTROPY
from olp._solvers.adaptive import LinearBlockSolver
from olp._solvers.base import Solver
from olp._solvers.kernel_weights import KernelSolver
from olp._solvers.metric import FactorSolver, MetricSolver
from olp._solvers.published import PublishedSolver
from olp._solvers.windows import WindowSolver
from olp._types import Array

# A weight keeps its raw value unless the pooled column is over this many times as wide as the
# parts were. What a narrow slice of a timestamp taught says little about its whole range.
MAX_STRETCH = 2.0


@dataclass
class Weights:
    """Sums over the parts. A part's ``say`` is its weight in the mean."""

    columns: Array  # rising
    # [SAY, SPREAD, LAST or AVERAGE; column]: all but the first times the say
    by_column: Array
    sums: dict[str, Any]

    def negated(self) -> "Weights":
        by_column = np.concatenate([self.by_column[:LAST], -self.by_column[LAST:]])
        models = {name: -self.sums[name] for name in self.sums.keys() & {"last", "average"}}
        return Weights(self.columns, by_column, self.sums | models)


SAY, SPREAD, LAST, AVERAGE = range(4)


def pool_weights(parts: Sequence[Weights]) -> Weights:
    columns = np.unique(np.concatenate([part.columns for part in parts]))
    by_column = np.zeros((4, len(columns)))
    for part in parts:
        by_column[:, columns.searchsorted(part.columns)] += part.by_column
    sums = {name: sum(part.sums[name] for part in parts) for name in parts[0].sums}
    return Weights(columns, by_column, sums)


class Combiner:
    """A view of one solver."""

    solver: Any
    scales: Scales | None = None

    def __init__(self, solver: Solver) -> None:
        self.solver = solver

    def branch(self, n_branches: int) -> None:
        """Start a new average, and take the steps of a stream with an n-th of the history.

        Those are longer, which makes up for the mean of the branches' moves being taken.
        """

    def weights_since(self, base: Self, say: float, n_branches: int) -> Weights:
        raise NotImplementedError

    def combine(self, base: Self, weights: Weights) -> None:
        """Set a new solver's weights. Its counts and scales are in place."""
        raise NotImplementedError

    def _spreads(self, say: float) -> tuple[Array, Array]:
        """``columns`` and ``by_column``, with no say on a column that has not varied."""
        assert self.scales is not None
        columns = used_columns(self.scales)
        inverse, by_column = self.scales.inverse_scale[columns], np.zeros((4, len(columns)))
        by_column[SAY] = say * (inverse > 0)
        np.divide(say, inverse, out=by_column[SPREAD], where=inverse > 0)
        return columns, by_column

    def _stretch(self, columns: Array, spreads: Array) -> Array:
        """What takes weights from columns of these spreads to the solver's own scale."""
        assert self.scales is not None
        ratios = spreads * self.scales.inverse_scale[columns]
        return np.asarray(1 / np.where(ratios > 0, np.maximum(ratios, 1 / MAX_STRETCH), 1.0))

    def _mean_spreads(self, weights: Weights) -> Array:
        say = weights.by_column[SAY]
        return np.asarray(weights.by_column[SPREAD] / np.where(say > 0, say, 1.0))

    def _mean_length(self, base: Self) -> float:
        """The stream's, since the base.

        An iterate's mass in the average grows with the stream, and a branch has not seen the
        others' rows. So masses travel divided by this.
        """
        return float(max(base.solver.n_seen + self.solver.n_seen, 1) / 2)


class LinearCombiner(Combiner):
    solver: LinearBlockSolver
    scales: Scales

    def __init__(self, solver: LinearBlockSolver) -> None:
        self.solver, self.scales, self.totals = solver, solver.model.scales, solver.model.totals

    def branch(self, n_branches: int) -> None:
        self.scales.table[LAG, used_columns(self.scales)] = 0.0
        self.totals[[CARRY, MASS]] = 0.0
        self.totals[GRADIENT2] /= n_branches
        # The mean of n branches has an n-th of the noise, so each can bear √n times the step.
        self.solver.model.eta *= math.sqrt(n_branches)

    def _models(self, columns: Array) -> Array:
        """The last iterate and the average."""
        iterate, lag = self.scales.table[ITERATE, columns], self.scales.table[LAG, columns]
        mixes = np.array([descent.served_mix(self.totals, mean) for mean in (False, True)])
        return np.asarray(mixes[:, :1] * iterate + mixes[:, 1:] * lag)

    def weights_since(self, base: Self, say: float, n_branches: int) -> Weights:
        squares = self.totals[GRADIENT2] - base.totals[GRADIENT2] / n_branches
        columns, by_column = self._spreads(say if self.totals[GRADIENT2] else 0.0)
        by_column[LAST:] = by_column[SAY] * self._models(columns)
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
        return leading if leading.sum() >= 0 else -leading

    def _outer_products(self) -> Array:
        return np.linalg.inv(self.solver.model.whitening)

    def combine(self, base: Self, weights: Weights) -> None:
        columns, say = weights.columns, weights.by_column[SAY]
        inverse = base.scales.inverse_scale[columns]
        before = base._models(columns)
        before *= self._stretch(columns, 1 / np.where(inverse > 0, inverse, np.inf))
        new = weights.by_column[LAST:] / np.where(say > 0, say, 1.0)
        new *= self._stretch(columns, self._mean_spreads(weights))
        last, average = np.ascontiguousarray(np.where(say > 0, new, before))
        new_mass = weights.sums["mass"] * self._mean_length(base)
        mass = base.totals[MASS] + new_mass
        if mass:
            average += (before[1] - average) * (base.totals[MASS] / mass)
        if self.solver.loss != ENTROPY:  # whose ball is in y's units, which only a step knows
            for model in (last, average):
                project_lp(model, self.solver.task.p, self.solver.task.radius)
        table = self.scales.table
        table[ITERATE, columns], table[LAG, columns] = last, mass * average
        squares = base.totals[GRADIENT2] + weights.sums["squares"]
        inverse = np.linalg.inv(base._outer_products() + weights.sums["outer products"])
        self.solver.model.whitening[:] = (inverse + inverse.T) / 2
        self.solver.model.leading[:] = base._leading() + weights.sums["leading"]
        self.totals[N_WHITENED] = base.totals[N_WHITENED] + weights.sums["n_whitened"]
        self.totals[[SHRINK, NORM2, GRADIENT2, MASS]] = 1.0, np.sum(last**2), squares, mass


class WindowCombiner(Combiner):
    solver: WindowSolver
    scales: Scales

    def __init__(self, solver: WindowSolver) -> None:
        self.solver, self.scales = solver, solver.scales

    def branch(self, n_branches: int) -> None:
        solver = self.solver
        solver.mass = 0.0
        solver.squares /= n_branches

    def weights_since(self, base: Self, say: float, n_branches: int) -> Weights:
        solver = self.solver
        say = say if solver.squares.any() else 0.0
        last, average = solver.iterate, solver.average
        if isinstance(solver, FactorSolver):
            # L and any rotation of it are one metric, so factors are turned to face the base's.
            left, _, right = np.linalg.svd(base.solver.average @ average.T)
            last, average = left @ right @ last, left @ right @ average
        sums = {
            "say": say,
            "last": say * last,
            "average": say * average,
            "mass": solver.mass / self._mean_length(base),
            "squares": solver.squares - base.solver.squares / n_branches,
        }
        if isinstance(solver, KernelSolver) and isinstance(base.solver, KernelSolver):
            sums["pairs"] = solver.sums - base.solver.sums
        return Weights(*self._spreads(say), sums)

    def combine(self, base: Self, weights: Weights) -> None:
        solver, before, sums = self.solver, base.solver, weights.sums
        solver.squares = before.squares + sums["squares"]
        if isinstance(solver, KernelSolver) and isinstance(before, KernelSolver):
            solver.sums = before.sums + sums["pairs"]
            solver._refresh()
        last, average, solver.mass = before.iterate.copy(), before.average.copy(), before.mass
        if sums["say"]:
            new_mass = float(sums["mass"] * self._mean_length(base))
            solver.mass += new_mass
            last = sums["last"] / sums["say"]
            average += (sums["average"] / sums["say"] - average) * (new_mass / solver.mass)
        # Only separate models have scales of their own: branches hold the base's.
        if isinstance(solver, MetricSolver) and not before.n_seen:
            stretch = self._stretch(weights.columns, self._mean_spreads(weights))
            stretch = stretch if isinstance(solver, FactorSolver) else np.outer(stretch, stretch)
            last, average = last * stretch, average * stretch
        solver.iterate = average
        solver.project()
        solver.average, solver.iterate = solver.iterate, last
        solver.project()


class PublishedCombiner(Combiner):
    """No scales, and every iterate counts alike. A mean of points in a ball is in the ball."""

    solver: PublishedSolver

    def weights_since(self, base: Self, say: float, n_branches: int) -> Weights:
        solver, n_steps = self.solver, self._n_steps - base._n_steps
        say = say if n_steps else 0.0
        average = (solver.total - base.solver.total) / max(n_steps, 1)
        sums = {"say": say, "last": say * solver.iterate, "average": say * average}
        return Weights(np.empty(0, np.int64), np.empty((4, 0)), sums)

    def combine(self, base: Self, weights: Weights) -> None:
        solver, sums = self.solver, weights.sums
        counts = [sampler.n_seen for sampler in solver.reservoir.samplers]
        solver.counts[:] = counts if len(counts) == 2 else solver.n_seen
        last = average = base.solver.iterate
        if sums["say"]:
            last, average = sums["last"] / sums["say"], sums["average"] / sums["say"]
        solver.iterate[:] = last
        solver.total[:] = base.solver.total + (self._n_steps - base._n_steps) * average

    @property
    def _n_steps(self) -> int:
        return max(self.solver.n_seen - 1, 0)


def combiner_for(solver: Solver) -> Combiner:
    if isinstance(solver, LinearBlockSolver):
        return LinearCombiner(solver)
    if isinstance(solver, WindowSolver):
        return WindowCombiner(solver)
    if isinstance(solver, PublishedSolver):
        return PublishedCombiner(solver)
    raise ValueError(f"Models learned by {type(solver).__name__} cannot be merged.")
