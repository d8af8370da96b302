"""The best fixed model in the ball on a run's pairs, with a certificate of how near it is."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from olp._base.jit import helper, int64, kernel
from olp._base.rows import Rows, add_row, is_sparse
from olp._base.types import Array
from olp.buffers._reservoir import GROUP, ROW, SLOT, STORED, apply_writes
from olp.losses._compiled import sum_losses
from olp.losses._loss import MarginLoss
from olp.online.tasks import MarginTask, RankingTask, RowPairs, add_gradient, margins, project
from olp.trackers._live_auc import filled_dot


class RunPairs(NamedTuple):
    """Step t pairs row t of X with the rows of B that fill a buffer, which starts empty.

    The step's loss is its share times the mean, over the slots, of the slot's weight times the
    pair's loss. With two groups of slots, a row meets the group of the other label.
    """

    X: Rows
    y: Array
    shares: Array
    B: Rows
    By: Array
    weights: Array
    writes: Array  # see olp.buffers._reservoir; those of negative rows come before the first step
    n_groups: int
    n_slots: int
    by_class: bool  # the mean is over the slots of the other label alone


class Models(NamedTuple):
    starts: Array  # model k is in force from step starts[k] on, and the first from the start
    parameters: Array  # [model, parameter]
    fills: Array  # [model, column]: what NaN reads as


class Sums(NamedTuple):
    """What a replay fills in. A loss with a kink is smoothed over ``width``; others have 0."""

    loss: int
    width: float
    losses: Array  # [step]
    # Added to, if it has entries: the value of the plane under the loss whose slope is
    # `gradient`, and the value of the smoothed loss.
    smoothed: Array
    gradient: Array


@kernel
def replay_scores(_: MarginTask, pairs: RunPairs, models: Models, sums: Sums) -> None:
    """For ranking, where a slot needs only its score and pairs cost the same at any width."""
    X, y, shares, B, By, weights, writes, n_groups, n_slots, by_class = pairs
    ids = np.zeros((n_groups, n_slots), np.int64) - 1
    scores, labels, slot_weights, at_slots = _four(n_groups, n_slots)
    signs, values, factors, _spare = _four(1, n_slots)
    filled, scored_by = np.zeros(n_groups, np.int64), np.zeros(n_groups, np.int64)
    copy = done = 0
    for t in range(len(y)):
        while copy + 1 < len(models.starts) and models.starts[copy + 1] <= t:
            copy += 1
        model, fills = models.parameters[copy], models.fills[copy]
        while done < len(writes) and writes[done, ROW] < t:
            g, k, j = writes[done, GROUP], writes[done, SLOT], writes[done, STORED]
            if at_slots[g, k] != 0.0:
                add_row(B, ids[g, k], at_slots[g, k], sums.gradient)
            ids[g, k], at_slots[g, k], slot_weights[g, k], filled[g] = (
                j,
                0.0,
                0.0,
                max(filled[g], k + 1),
            )
            if j >= 0:
                labels[g, k], slot_weights[g, k] = By[j], weights[j]
                scores[g, k] = filled_dot(B, j, model, fills)
            done += 1
        g = 1 - int(y[t]) if n_groups == 2 else 0
        n, own, label = filled[g], filled_dot(X, t, model, fills), y[t]
        if scored_by[g] != copy:
            scored_by[g] = copy
            for k in range(n):
                if ids[g, k] >= 0:
                    scores[g, k] = filled_dot(B, ids[g, k], model, fills)

        count = 0.0
        for k in range(n):
            sign = (1.0 if label > labels[g, k] else 0.0) - (1.0 if label < labels[g, k] else 0.0)
            signs[0, k], values[0, k] = sign, sign * (own - scores[g, k])
            factors[0, k] = slot_weights[g, k] * abs(sign)
            count += 1.0 if (factors[0, k] if by_class else slot_weights[g, k]) > 0.0 else 0.0
        share = shares[t] / max(count, 1.0)
        _add_losses(sums, t, share, values[0], factors[0], n)
        if len(sums.gradient):
            total = 0.0
            for k in range(n):
                at_pair = factors[0, k] * signs[0, k]
                at_slots[g, k] -= at_pair
                total += at_pair
            add_row(X, t, total, sums.gradient)
    for g in range(n_groups):
        for k in range(n_slots):
            if at_slots[g, k] != 0.0:
                add_row(B, ids[g, k], at_slots[g, k], sums.gradient)


@helper
def _four(n_groups: int, n_slots: int) -> tuple[Array, Array, Array, Array]:
    arrays = np.zeros((4, n_groups, n_slots))
    return arrays[0], arrays[1], arrays[2], arrays[3]


@kernel
def replay_task(task: MarginTask, pairs: RunPairs, models: Models, sums: Sums) -> None:
    """For any task, given one group of slots, none of them emptied, and no NaN."""
    X, y, shares, B, By, weights, writes, _, n_slots, _ = pairs
    slots, filled = np.zeros((1, n_slots), np.int64), np.zeros(1, np.int64)
    values, factors = np.empty(n_slots), np.empty(n_slots)
    copy = 0
    done = int64(0)
    for t in range(len(y)):
        while copy + 1 < len(models.starts) and models.starts[copy + 1] <= t:
            copy += 1
        done = apply_writes(slots, filled, writes, done, t)
        ids = slots[0, : filled[0]]
        if len(ids):
            step = RowPairs(X, t, y[t], B, By, ids)
            margins(task, models.parameters[copy], step, values)
            for k in range(len(ids)):
                factors[k] = weights[ids[k]]
            _add_losses(sums, t, shares[t] / len(ids), values, factors, len(ids))
            if len(sums.gradient):
                add_gradient(task, sums.gradient, step, factors)


@helper
def _add_losses(sums: Sums, t: int, share: float, values: Array, factors: Array, n: int) -> None:
    """Sum the loss of the margins ``values``, and multiply their weights by its derivatives."""
    total, slack, bend = sum_losses(sums.loss, sums.width, share, values, factors, n)
    sums.losses[t] = share * total
    if len(sums.smoothed):
        sums.smoothed[0] += share * (total - slack)
        sums.smoothed[1] += share * (total - slack - bend * sums.width / 2)


@kernel
def project_model(task: MarginTask, model: Array) -> None:
    project(task, model, 0.0)


MAX_PASSES = 1000
OVERFLOW = "The loss overflows, so there is no regret to report. Scale the columns or the weights."
_MEMORY = 40  # of L-BFGS
_NONE = np.empty(0)


class Objective(NamedTuple):
    """A pair loss on a task's ball. Each step also pays ``alpha``/2 times the squared norm."""

    task: MarginTask
    loss: MarginLoss
    alpha: float
    n_parameters: int

    def of_steps(self, pairs: RunPairs, models: Models) -> Array:
        """Each step's loss, without the penalty."""
        return self.replay(pairs, models, 1.0, _NONE, _NONE)

    def replay(
        self, pairs: RunPairs, models: Models, width: float, smoothed: Array, gradient: Array
    ) -> Array:
        sums = Sums(
            self.loss.code, width * self.loss.has_kink, np.zeros(len(pairs.y)), smoothed, gradient
        )
        kernel = replay_scores if isinstance(self.task, RankingTask) else replay_task
        kernel(self.task, pairs, models, sums)
        return sums.losses


def fixed(model: Array) -> Models:
    return Models(np.zeros(1, np.int64), model[None], model[None])


def without_unused_columns(loss: Objective, pairs: RunPairs) -> tuple[Objective, RunPairs]:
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

    def __init__(self, loss: Objective, pairs: RunPairs, precision: float) -> None:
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
