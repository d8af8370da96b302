"""Both solvers' loops for pairs that are confined to a query."""

from typing import NamedTuple

import numpy as np

from olp._kernels.blocks import ROWS, WEIGHT, Blocks
from olp._kernels.columns import clip
from olp._kernels.descent import Linear, Step, gather_gradient, score_rows, take_step
from olp._kernels.jit import helper, int64, kernel
from olp._kernels.losses import loss_slope
from olp._kernels.pairs import new_side
from olp._kernels.published import Published, StepLog, descend, weigh_slopes
from olp._kernels.rows import Rows
from olp._kernels.tasks import Task, add_gradient, margins
from olp._types import Array


class Segments(NamedTuple):
    """A segment is the rows of one query within one block, and that query's earlier rows."""

    rows: Array  # the batch's rows, segment after segment; a block's rows stay together
    row_ends: Array
    partners: Array  # rows of X below, segment after segment
    partner_ends: Array
    X: Rows
    y: Array
    weight: Array


@kernel
def learn_in_queries(
    model: Linear,
    loss: int,
    X: Rows,
    y: Array,
    weight: Array,
    blocks: Blocks,
    segments: Segments,
    n_before: int,
    max_partners: int,
) -> bool:
    """Step once a block, on the sum over its segments of the mean loss of their pairs."""
    new, old = new_side(256), new_side(max_partners)
    start = segment = first_row = first_partner = 0
    for b in range(len(blocks.ends)):
        stop, totals, last = blocks.ends[b], blocks.totals[b], segment
        while segments.row_ends[last] < stop:
            last += 1
        block_partners = first_partner
        n_old = segments.partner_ends[last] - block_partners
        for k in range(n_old):
            old.ids[k], old.factors[k] = segments.partners[block_partners + k], 0.0
        step = Step(X, int64(start), stop, new, segments.X, old, n_old, float(n_before + stop))
        n_touched = score_rows(model, step)
        if n_touched < 0:
            return False
        per_weight, n_ranked = totals[ROWS, 0] / totals[WEIGHT, 0], 0
        for i in range(stop - start):
            new.weights[i] = weight[start + i] * per_weight
        for k in range(n_old):
            old.weights[k] = segments.weight[old.ids[k]] * per_weight

        for s in range(segment, last + 1):
            rows = segments.rows[first_row : segments.row_ends[s]]
            partners = range(
                first_partner - block_partners, segments.partner_ends[s] - block_partners
            )
            n_pairs = 0
            for place, row in enumerate(rows):
                i, pull, own = row - start, 0.0, new.weights[row - start]
                for other in rows[:place]:
                    if y[other] != y[row]:
                        gap = new.scores[i] - new.scores[other - start]
                        slope = (
                            own * new.weights[other - start] * _slope(loss, y[row] > y[other], gap)
                        )
                        new.factors[other - start] -= slope
                        pull += slope
                        n_pairs += 1
                for k in partners:
                    other = old.ids[k]
                    if segments.y[other] != y[row]:
                        slope = _slope(
                            loss, y[row] > segments.y[other], new.scores[i] - old.scores[k]
                        )
                        slope *= own * old.weights[k]
                        old.factors[k] -= slope
                        pull += slope
                        n_pairs += 1
                new.factors[i] = pull
            share = 1.0 / max(n_pairs, 1)
            for row in rows:
                new.factors[row - start] *= share
            for k in partners:
                old.factors[k] *= share
            n_ranked += n_pairs > 0
            first_row, first_partner = segments.row_ends[s], segments.partner_ends[s]

        gather_gradient(model, step, n_touched)
        take_step(
            model, n_touched, float(n_ranked), (stop - start) * totals[ROWS, 0], blocks.decays[b]
        )
        start, segment = stop, last + 1
    return True


@helper
def _slope(loss: int, is_higher: bool, gap: float) -> float:
    """The loss's derivative with respect to the first row's score."""
    sign = 1.0 if is_higher else -1.0
    return sign * loss_slope(loss, clip(sign * gap, -80.0, 80.0))


@kernel
def learn_published_in_queries(
    task: Task, model: Published, X: Rows, y: Array, weight: Array, segments: Segments, log: StepLog
) -> None:
    """OLP, with the row's query for its buffer. Each row is a segment."""
    gradient, slopes = np.empty(len(model.iterate)), np.empty(len(segments.partners))
    first = 0
    for i in range(len(y)):
        ids = segments.partners[first : segments.partner_ends[i]]
        gradient[:] = 0.0
        if len(ids):
            margins(task, model.iterate, X, i, y[i], segments.X, segments.y, ids, slopes)
            weigh_slopes(model.loss, weight[i] / len(ids), segments.weight, ids, slopes)
            add_gradient(task, gradient, X, i, y[i], segments.X, segments.y, ids, slopes)
        model.counts[0] += 1
        descend(task, model, gradient, model.counts[0], log, i)
        first = segments.partner_ends[i]
