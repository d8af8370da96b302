"""Replay a run's pairs for the regret trackers: the loss of each step, and the gradient."""

from typing import NamedTuple

import numpy as np

from olp._core.jit import helper, int64, kernel
from olp._core.rows import Rows, add_row
from olp._core.types import Array
from olp._solvers.tasks import RowPairs, Task, add_gradient, margins, project
from olp.buffers._slots import GROUP, ROW, SLOT, STORED, apply_writes
from olp.losses._shortcuts import sum_losses
from olp.trackers._rounds import filled_dot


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
    writes: Array  # see olp.buffers._slots; those of negative rows come before the first step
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
def replay_scores(_: Task, pairs: Pairs, models: Models, sums: Sums) -> None:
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
def replay_task(task: Task, pairs: Pairs, models: Models, sums: Sums) -> None:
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
def project_model(task: Task, model: Array) -> None:
    project(task, model)
