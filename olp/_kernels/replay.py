"""Replay a run's pairs for the regret trackers: the loss of each step, and the gradient."""

from typing import Any, NamedTuple

import numpy as np

from olp._kernels.jit import helper, inlined, kernel
from olp._kernels.kernel_task import _decay
from olp._kernels.losses import HINGE, LOGISTIC, SQUARED
from olp._kernels.rounds import filled_dot
from olp._kernels.rows import Rows, add_row
from olp._kernels.slots import GROUP, ROW, SLOT, STORED, apply_writes
from olp._kernels.tasks import Task, add_gradient, margins, project
from olp._types import Array


class Pairs(NamedTuple):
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
    writes: Array  # see olp._kernels.slots; those of negative rows come before the first step
    n_groups: int
    n_slots: int
    by_class: bool  # the mean is over the slots of the other label alone


class Models(NamedTuple):
    starts: Array  # model k is in force from step starts[k] on, and the first from the start
    parameters: Array  # [model, parameter]
    fills: Array  # [model, column]: what NaN reads as


class Sums(NamedTuple):
    """What a replay fills in. The hinge's slope is smoothed over ``width`` below its kink."""

    loss: int
    width: float
    losses: Array  # [step]
    # Added to, if it has entries: the value of the plane under the loss whose slope is
    # `gradient`, and the value of the smoothed loss.
    smoothed: Array
    gradient: Array


@kernel
def replay_scores(_: Task, pairs: Pairs, models: Models, sums: Sums) -> None:
    """For ranking, where a slot needs only its score and pairs cost the same at any width."""
    X, y, shares, B, By, weights, writes, n_groups, n_slots, by_class = pairs
    ids = np.zeros((n_groups, n_slots), np.int64) - 1
    scores, labels, heft, pulls = _four(n_groups, n_slots)
    signs, values, factors, _spare = _four(1, n_slots)
    filled, scored_by = np.zeros(n_groups, np.int64), np.zeros(n_groups, np.int64)
    copy = done = 0
    for t in range(len(y)):
        while copy + 1 < len(models.starts) and models.starts[copy + 1] <= t:
            copy += 1
        model, fills = models.parameters[copy], models.fills[copy]
        while done < len(writes) and writes[done, ROW] < t:
            g, k, j = writes[done, GROUP], writes[done, SLOT], writes[done, STORED]
            if pulls[g, k] != 0.0:
                add_row(B, ids[g, k], pulls[g, k], sums.gradient)
            ids[g, k], pulls[g, k], heft[g, k], filled[g] = j, 0.0, 0.0, max(filled[g], k + 1)
            if j >= 0:
                labels[g, k], heft[g, k] = By[j], weights[j]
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
            factors[0, k] = heft[g, k] * abs(sign)
            count += 1.0 if (factors[0, k] if by_class else heft[g, k]) > 0.0 else 0.0
        share = shares[t] / max(count, 1.0)
        _add_losses(sums, t, share, values[0], factors[0], n)
        if len(sums.gradient):
            total = 0.0
            for k in range(n):
                pull = factors[0, k] * signs[0, k]
                pulls[g, k] -= pull
                total += pull
            add_row(X, t, total, sums.gradient)
    for g in range(n_groups):
        for k in range(n_slots):
            if pulls[g, k] != 0.0:
                add_row(B, ids[g, k], pulls[g, k], sums.gradient)


@helper
def _four(n_groups: int, n_slots: int) -> tuple[Array, Array, Array, Array]:
    arrays = np.zeros((4, n_groups, n_slots))
    return arrays[0], arrays[1], arrays[2], arrays[3]


@kernel
def replay_task(task: Task, pairs: Pairs, models: Models, sums: Sums) -> None:
    """For any task, given one group of slots, none of them emptied, and no NaN."""
    X, y, shares, B, By, weights, writes, _, n_slots, _ = pairs
    slots, filled = np.zeros((1, n_slots), np.int64), np.zeros(1, np.int64)
    values, factors = np.empty(n_slots), np.empty(n_slots)
    copy = 0
    done: Any = np.int64(0)  # a plain 0 would compile `apply_writes` twice
    for t in range(len(y)):
        while copy + 1 < len(models.starts) and models.starts[copy + 1] <= t:
            copy += 1
        done = apply_writes(slots, filled, writes, done, t)
        ids = slots[0, : filled[0]]
        if len(ids):
            margins(task, models.parameters[copy], X, t, y[t], B, By, ids, values)
            for k in range(len(ids)):
                factors[k] = weights[ids[k]]
            _add_losses(sums, t, shares[t] / len(ids), values, factors, len(ids))
            if len(sums.gradient):
                add_gradient(task, sums.gradient, X, t, y[t], B, By, ids, factors)


@helper
def _add_losses(sums: Sums, t: int, share: float, values: Array, factors: Array, n: int) -> None:
    """Sum the loss of the margins ``values``, and multiply their weights by its slopes.

    One loop for each loss, free of calls and branches, so that each vectorises.
    """
    total = slack = bend = 0.0
    if sums.loss == HINGE:
        steepness = 1.0 / sums.width
        for k in range(n):
            shortfall = _positive(1.0 - values[k])
            slope = shortfall * steepness if shortfall * steepness < 1.0 else 1.0
            total += factors[k] * shortfall
            slack += factors[k] * shortfall * (1.0 - slope)
            bend += factors[k] * slope * slope
            factors[k] *= -share * slope
    elif sums.loss == LOGISTIC:
        for k in range(n):
            odds = _decay(abs(values[k]))
            total += factors[k] * (_positive(-values[k]) + _log1p(odds))
            factors[k] *= -share * (odds if values[k] > 0.0 else 1.0) / (1.0 + odds)
    else:
        floor = -np.inf if sums.loss == SQUARED else 0.0
        for k in range(n):
            shortfall = floor if 1.0 - values[k] < floor else 1.0 - values[k]
            total += factors[k] * shortfall * shortfall
            factors[k] *= -2.0 * share * shortfall
    sums.losses[t] = share * total
    if len(sums.smoothed):
        sums.smoothed[0] += share * (total - slack)
        sums.smoothed[1] += share * (total - slack - bend * sums.width / 2)


@inlined
def _positive(x: float) -> float:
    return 0.0 if x < 0.0 else x


@inlined
def _log1p(x: float) -> float:
    """log(1 + x) on [0, 1], within 1e-13, by the series of 2·atanh."""
    z, series = x / (2.0 + x), 0.0
    for order in range(25, 0, -2):
        series = series * (z * z) + 2.0 / order
    return z * series


@kernel
def project_model(task: Task, model: Array) -> None:
    project(task, model)
