"""OLP as Kar et al. publish it, for any task: one projected gradient step a row."""

import math
from typing import NamedTuple

import numpy as np

from olp._kernels.jit import helper, int64, kernel
from olp._kernels.losses import ENTROPY, loss_slope
from olp._kernels.rows import Rows
from olp._kernels.slots import Buffers, apply_writes
from olp._kernels.tasks import Task, add_gradient, margins, project
from olp._types import Array


class Published(NamedTuple):
    iterate: Array
    total: Array  # the sum of the iterates that have met a row, the first row aside
    counts: Array  # the rows seen in each buffer's group
    loss: int
    eta: float
    alpha: float
    average: bool


class StepLog(NamedTuple):
    """What each row's step did, for trackers. An array with no rows is not wanted."""

    served: Array  # [row, parameter], after the step
    iterates: Array  # [row, parameter], after the step
    gradient_squares: Array  # [row]


@kernel
def learn_published(
    task: Task,
    model: Published,
    X: Rows,
    y: Array,
    weight: Array,
    buffers: Buffers,
    writes: Array,
    log: StepLog,
) -> None:
    counts = model.counts
    gradient, slopes = np.empty(len(model.iterate)), np.empty(buffers.slots.shape[1])
    n_written = int64(0)
    for i in range(len(y)):
        n_before = counts.sum()
        gradient[:] = 0.0
        for group in range(len(counts)):
            ids = buffers.slots[group, : buffers.filled[group]]
            if len(ids):
                # With one buffer a class, each stands for its class's share of the past.
                share = weight[i] * counts[group] / (n_before * len(ids))
                margins(task, model.iterate, X, i, y[i], buffers.X, buffers.y, ids, slopes)
                weigh_slopes(model.loss, share, buffers.weight, ids, slopes)
                add_gradient(task, gradient, X, i, y[i], buffers.X, buffers.y, ids, slopes)
        counts[int(y[i]) if len(counts) == 2 else 0] += 1
        descend(task, model, gradient, n_before + 1, log, i)
        n_written = apply_writes(buffers.slots, buffers.filled, writes, n_written, i + 1)


@helper
def weigh_slopes(loss: int, share: float, weight: Array, ids: Array, margins: Array) -> None:
    """Replace each margin by its pair's weight times the loss's slope there."""
    for k in range(len(ids)):
        margin = margins[k]
        margins[k] = share * weight[ids[k]] * loss_slope(loss, margin) if margin == margin else 0.0


@helper
def descend(task: Task, model: Published, gradient: Array, t: int, log: StepLog, row: int) -> None:
    """Step t. The first has no pair, and leaves the model alone."""
    iterate, total, square = model.iterate, model.total, 0.0
    if t > 1:
        is_strongly_convex = model.alpha > 0.0 and model.loss != ENTROPY
        rate = 1.0 / (model.alpha * (t - 1)) if is_strongly_convex else model.eta / math.sqrt(t)
        for j in range(len(iterate)):
            slope = gradient[j] + model.alpha * iterate[j]
            square += slope * slope
            total[j] += iterate[j]
            iterate[j] -= rate * slope
        project(task, iterate)
    log_step(model, t, square, log, row)


@helper
def log_step(model: Published, t: int, square: float, log: StepLog, row: int) -> None:
    if len(log.gradient_squares):
        log.gradient_squares[row] = square
        serve(model, t, log.served[row])
    if len(log.iterates):
        for j in range(len(model.iterate)):
            log.iterates[row, j] = model.iterate[j]


@kernel
def serve(model: Published, t: int, out: Array) -> None:
    """The mean of h_1 … h_(t−1), or the last iterate."""
    source, share = (
        (model.total, 1.0 / (t - 1)) if model.average and t > 1 else (model.iterate, 1.0)
    )
    for j in range(len(out)):
        out[j] = share * source[j]
