"""OLP as Kar et al. publish it, for any task: one projected gradient step a row."""

from typing import NamedTuple

import numpy as np

from olp._core.jit import helper, int64, kernel, strict_helper
from olp._core.rows import Rows
from olp._core.types import Array
from olp._pairing.queries import Segments
from olp._solvers.tasks import RowPairs, Task, add_gradient, margins, prox
from olp.buffers._slots import Buffers, apply_writes
from olp.losses._compiled import derivative


class Published(NamedTuple):
    iterate: Array
    total: Array  # the sum of the iterates that have met a row, the first row aside
    counts: Array  # the rows seen in each buffer's group
    loss: int
    alpha: float
    average: bool


class StepLog(NamedTuple):
    """What each row's step did, for trackers. An array with no rows is not wanted."""

    served: Array  # [row, parameter], after the step
    iterates: Array  # [row, parameter], after the step
    gradient_squares: Array  # [row]


class Arrivals(NamedTuple):
    X: Rows
    y: Array
    weight: Array
    step_sizes: Array


@kernel
def learn_published(
    task: Task, model: Published, new: Arrivals, buffers: Buffers, writes: Array, log: StepLog
) -> None:
    (X, y, weight, step_sizes), counts = new, model.counts
    gradient, factors = np.empty(len(model.iterate)), np.empty(buffers.slots.shape[1])
    n_written = int64(0)
    for i in range(len(y)):
        n_before = counts.sum()
        gradient[:] = 0.0
        for group in range(len(counts)):
            ids = buffers.slots[group, : buffers.filled[group]]
            if len(ids):
                # With one buffer a class, each stands for its class's share of the past.
                share = weight[i] * counts[group] / (n_before * len(ids))
                pairs = RowPairs(X, i, y[i], buffers.X, buffers.y, ids)
                margins(task, model.iterate, pairs, factors)
                _weigh_derivatives(model.loss, share, buffers.weight, ids, factors)
                add_gradient(task, gradient, pairs, factors)
        counts[int(y[i]) if len(counts) == 2 else 0] += 1
        _descend(task, model, gradient, n_before + 1, step_sizes[i], log, i)
        n_written = apply_writes(buffers.slots, buffers.filled, writes, n_written, i + 1)


@kernel
def learn_published_in_queries(
    task: Task, model: Published, new: Arrivals, segments: Segments, log: StepLog
) -> None:
    """OLP, with the row's query for its buffer. Each row is a segment."""
    X, y, weight, step_sizes = new
    gradient, factors = np.empty(len(model.iterate)), np.empty(len(segments.partners))
    first = 0
    for i in range(len(y)):
        ids = segments.partners[first : segments.partner_ends[i]]
        gradient[:] = 0.0
        if len(ids):
            pairs = RowPairs(X, i, y[i], segments.X, segments.y, ids)
            margins(task, model.iterate, pairs, factors)
            _weigh_derivatives(model.loss, weight[i] / len(ids), segments.weight, ids, factors)
            add_gradient(task, gradient, pairs, factors)
        model.counts[0] += 1
        _descend(task, model, gradient, model.counts[0], step_sizes[i], log, i)
        first = segments.partner_ends[i]


@strict_helper
def _weigh_derivatives(loss: int, share: float, weight: Array, ids: Array, margins: Array) -> None:
    """Replace each margin by its pair's weight times the loss's derivative there."""
    for k in range(len(ids)):
        margin = margins[k]
        margins[k] = share * weight[ids[k]] * derivative(loss, margin) if margin == margin else 0.0


@helper
def _descend(
    task: Task, model: Published, gradient: Array, t: int, rate: float, log: StepLog, row: int
) -> None:
    """Step t. The first has no pair, and leaves the model alone."""
    iterate, total, square = model.iterate, model.total, 0.0
    if t > 1:
        for j in range(len(iterate)):
            slope = gradient[j] + model.alpha * iterate[j]
            square += slope * slope
            total[j] += iterate[j]
            iterate[j] -= rate * slope
        prox(task, iterate, rate)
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
