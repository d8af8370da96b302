"""The best fixed model in the ball on a set of pairs, with a certificate of how near it is."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from olp._core.batch import is_sparse
from olp._core.types import Array
from olp._solvers.tasks import Task, scores_rows
from olp.losses._loss import MarginLoss
from olp.trackers._replay import Models, Pairs, Sums, project_model, replay_scores, replay_task

MAX_PASSES = 1000
OVERFLOW = "The loss overflows, so there is no regret to report. Scale the columns or the weights."
_MEMORY = 40  # of L-BFGS
_NONE = np.empty(0)


class Objective(NamedTuple):
    """A pair loss on a task's ball. Each step also pays ``alpha``/2 times the squared norm."""

    task: Task
    loss: MarginLoss
    alpha: float
    n_parameters: int

    def of_steps(self, pairs: Pairs, models: Models) -> Array:
        """Each step's loss, without the penalty."""
        return self.replay(pairs, models, 1.0, _NONE, _NONE)

    def replay(
        self, pairs: Pairs, models: Models, width: float, smoothed: Array, gradient: Array
    ) -> Array:
        sums = Sums(
            self.loss.code, width * self.loss.has_kink, np.zeros(len(pairs.y)), smoothed, gradient
        )
        kernel = replay_scores if scores_rows(self.task) else replay_task
        kernel(self.task, pairs, models, sums)
        return sums.losses


def fixed(model: Array) -> Models:
    return Models(np.zeros(1, np.int64), model[None], model[None])


def without_unused_columns(loss: Objective, pairs: Pairs) -> tuple[Objective, Pairs]:
    """The best model is 0 on a column that no row has, and hashed rows leave most unused."""
    if not is_sparse(pairs.X):
        return loss, pairs
    parts = [rows.indices[rows.indptr[0] : rows.indptr[-1]] for rows in (pairs.X, pairs.B)]
    used = np.unique(np.concatenate([np.zeros(1, np.int32), *parts]))
    X, B = (
        rows._replace(indices=used.searchsorted(rows.indices).astype(np.int32))
        for rows in (pairs.X, pairs.B)
    )
    return loss._replace(n_parameters=len(used)), pairs._replace(X=X, B=B)


class _Point(NamedTuple):
    model: Array
    gradient: Array
    value: float  # of the smoothed loss
    move: Array  # the projected gradient step
    envelope: float  # the value that a quadratic model has after that step
    is_blurred: bool  # it is the smoothing of a kink that holds the certificate open here


class Search:
    """Minimises the sum of the steps' losses. The minimum always lies from ``low`` to ``high``.

    Any model in the ball gives ``high``. The loss is convex, so any plane that lies under it gives
    ``low``, at the plane's lowest point in the ball. The steps are PANOC's (Stella et al. 2017):
    L-BFGS on the fixed point of the projected gradient step, which needs only a projection.
    """

    def __init__(self, loss: Objective, pairs: Pairs, precision: float) -> None:
        """Search until the ends are closer than ``precision`` times the zero model's loss."""
        self.objective, self.pairs = loss, pairs
        self.best = np.zeros(loss.n_parameters)
        self.low, self.high, self.n_passes = 0.0, math.inf, 0
        self._width, self._curvature = 1.0, 0.0
        here = self._visit(self.best, inside=True)
        self.at_zero, self._tolerance = self.high, precision * self.high
        while (model := self._descend(here)) is not None:
            self._width = max(self._width / 4, 1e-12)
            here = self._visit(model, inside=True)
        self.low = min(self.low, self.high)  # they can cross by a rounding error

    def _descend(self, here: _Point) -> Array | None:
        """Go on until done, or return the model from which to go on with less smoothing."""
        memory: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
        while self.high - self.low > self._tolerance and self.n_passes < MAX_PASSES:
            plain = self._visit(here.model + here.move, inside=True)
            if plain.is_blurred:
                return plain.model
            square, ceiling = here.move @ here.move, here.envelope + 1e-13 * abs(here.value)
            if not square:
                break
            if plain.value > ceiling:
                seen = 2 * (plain.value - here.value - here.gradient @ here.move) / square
                self._curvature = max(2 * self._curvature, 1.2 * seen)
                here = self._point(here.model, here.gradient, here.value)
                memory.clear()
                continue

            there, extra = plain, _quasi_newton(memory, here.move) - here.move
            for share in (1.0, 0.3, 0.1, 0.01) if memory else ():
                trial = self._visit(plain.model + share * extra, inside=False)
                if trial.envelope <= ceiling:
                    there = trial
                    break
            step, change = there.model - here.model, here.move - there.move
            if step @ change > 1e-12 * (step @ step):
                memory.append((step, change))
            here = there
        return None

    def _point(self, model: Array, gradient: Array, value: float) -> _Point:
        target = model - gradient / self._curvature
        project_model(self.objective.task, target)
        move = target - model
        envelope = value + float(move @ (gradient + self._curvature / 2 * move))
        return _Point(model, gradient, value, move, envelope, False)

    def _visit(self, model: Array, inside: bool) -> _Point:
        self.n_passes += 1
        task, smoothed, gradient = self.objective.task, np.zeros(2), np.zeros(len(model))
        value = self.objective.replay(
            self.pairs, fixed(model), self._width, smoothed, gradient
        ).sum()
        penalty = self.objective.alpha / 2 * (model @ model)
        gradient += self.objective.alpha * model
        value, (plane, smooth) = float(value + penalty), (smoothed + penalty).tolist()
        slope = math.sqrt(gradient @ gradient)
        if not math.isfinite(value + slope):
            raise ValueError(OVERFLOW)
        # The first step reaches the edge of the ball, and is then cut back.
        self._curvature = self._curvature or slope / task.radius or 1.0
        point = self._point(model, gradient, smooth)

        # What the projection cut off points straight out of the ball, so its lowest point is known.
        # Splitting it from the gradient closes the gap where `support` is only an upper bound.
        rest = self._curvature * point.move
        split = float((gradient + rest) @ (model + point.move)) - task.support(rest)
        low = plane - float(gradient @ model) + max(-task.support(-gradient), split)
        # With wild rows these terms can be huge and cancel, and rounding must not raise the end.
        rounding = 1e-12 * (abs(plane) + slope * float(np.linalg.norm([model, point.move])))
        self.low = max(self.low, low - rounding)
        if inside and value < self.high:
            self.best, self.high = model, value
        return point._replace(
            is_blurred=plane - low < value - plane and self.objective.loss.has_kink
        )


def _quasi_newton(memory: deque[tuple[Array, Array]], move: Array) -> Array:
    direction, shares = move.copy(), []
    for step, change in reversed(memory):
        shares.append(step @ direction / (step @ change))
        direction -= shares[-1] * change
    if memory:
        step, change = memory[-1]
        direction *= step @ change / (change @ change)
    for step, change in memory:
        direction += (shares.pop() - change @ direction / (step @ change)) * step
    return direction
