"""The compiled loops over blocks for real labels: in one stream, and within queries."""

from typing import NamedTuple

import numpy as np

from olp._base.arithmetic import clip
from olp._base.jit import helper, int64, kernel
from olp._base.rows import ROWS, WEIGHT
from olp._base.types import Array
from olp._models.blocks import NewRows
from olp._models.linear.descent import (
    Linear,
    Snapshots,
    Step,
    gather_gradient,
    score_rows,
    take_all,
    take_snapshot,
    take_step,
)
from olp._models.pairing import (
    balance_graded,
    draw_window,
    drop_wild,
    entropy_gradients,
    even_out,
    graded_gradients,
    new_side,
    normalise,
    prepare_side,
    rough_median,
)
from olp._models.queries import Segments
from olp.buffers._reservoir import Buffers, apply_writes
from olp.losses._compiled import derivative

# In median gaps between two errors. For normal errors that is 2.4 standard deviations of one,
# which keeps about 90% of least squares' efficiency.
_AUTO_BANDWIDTH = 2.5
# An error of one bandwidth moves the loss about as far as a margin of several units does.
_ENTROPY_REACH = 0.6


class Grading(NamedTuple):
    loss: int
    window: int
    max_rows: int  # in a block
    is_regression: bool  # under the entropy loss
    bandwidth: float  # of the entropy loss; 0 follows the errors as they shrink


@kernel
def learn_graded(
    model: Linear,
    grading: Grading,
    rows: NewRows,
    buffers: Buffers,
    writes: Array,
    snapshots: Snapshots,
) -> bool:
    """Take one step a block. False if a row holds an infinity, which spoils the model."""
    X, y, weight, blocks, n_before, n_blocks_before, _ = rows
    new, old = new_side(grading.max_rows), new_side(grading.window)
    old_y, gaps = np.empty(grading.window), np.empty(grading.window)
    counts = np.empty(grading.max_rows)
    start = n_written = n_snapshots = 0
    for b in range(len(blocks.ends)):
        stop, totals = blocks.ends[b], blocks.totals[b]
        n_written = apply_writes(buffers.slots, buffers.filled, writes, int64(n_written), stop)
        turn, n_new = n_blocks_before + b, stop - start
        n_old = draw_window(buffers.slots[0], buffers.filled[0], grading.window, turn, old.ids)
        take_all(new.ids, counts[:n_new], int64(start))
        step = Step(new, counts[:n_new], buffers.X, old, n_old, float(n_before + stop))
        n_touched = score_rows(X, model, step)
        if n_touched < 0:
            return False
        for k in range(n_old):
            old.gradients[k], old_y[k] = buffers.weight[old.ids[k]], buffers.y[old.ids[k]]
        for k in range(n_old if len(snapshots.windows) else 0):
            snapshots.windows[b, k] = old.ids[k]
        normalise(old, 0, n_old)
        exposure, mass, stepper = 0.0, n_new * totals[ROWS, 0], model
        for i in range(n_new):
            new.weights[i] = weight[start + i] * totals[ROWS, 0] / totals[WEIGHT, 0]
            exposure += new.weights[i]

        if grading.is_regression:
            for k in range(n_old):
                old.scores[k] -= old_y[k]
            # No step until there are enough rows for one outlier not to set the median.
            unit = _median_gap(old_y, n_old, gaps) if n_before + stop >= 16 else 0.0
            gap = max(_median_gap(old.scores, n_old, gaps), 1e-9 * unit, 1e-140)
            bandwidth = grading.bandwidth or _AUTO_BANDWIDTH * gap
            for k in range(n_old):
                old.scores[k] /= bandwidth
            for i in range(n_new):
                new.scores[i] = (new.scores[i] - y[start + i]) / bandwidth
            # The weights are in y's units, and steps shrink with the errors. Early iterates are
            # far worse than late ones, so the average forgets them faster than a ranker's does.
            stepper = _in_units(
                model, _ENTROPY_REACH * _AUTO_BANDWIDTH * min(gap, 2 * unit), unit or np.inf
            )
            mass *= totals[ROWS, 0]
        centre = rough_median(old.scores, n_old)
        drop_wild(new, n_new, centre)
        drop_wild(old, n_old, centre)
        prepare_side(grading.loss, new, n_new, centre)
        prepare_side(grading.loss, old, n_old, centre)
        if grading.is_regression:
            entropy_gradients(new, n_new, old, n_old)
        else:
            graded_gradients(grading.loss, new, y[start:stop], old, old_y[:n_old])
        if n_new >= 16:  # fewer rows seldom total both ways, and the stream is still short
            balance_graded(new, n_new, old, n_old)
        if len(model.cells) and not grading.is_regression:  # which it makes worse
            even_out(new, n_new, old, n_old)

        gather_gradient(X, stepper, step, n_touched)
        take_step(stepper, n_touched, stepper.alpha * exposure, mass, blocks.decays[b])
        n_snapshots = take_snapshot(model, snapshots, n_snapshots, stop)
        start = stop
    return True


@helper
def _in_units(model: Linear, reach: float, unit: float) -> Linear:
    arrays = (model.table, model.cells, model.tally, model.totals, model.whitening, model.leading)
    scratch = (model.columns, model.gradient, model.weights, model.room, model.others)
    step = (model.eta * reach, model.alpha / unit, model.p, model.radius * unit)
    return Linear(*arrays, *scratch, *step, model.rescaling, model.average)


@helper
def _median_gap(values: Array, n: int, gaps: Array) -> float:
    """The median distance between neighbours that differ: a scale that outliers cannot move."""
    n_gaps = 0
    for k in range(1, n):
        gap, place = abs(values[k] - values[k - 1]), n_gaps
        if 0.0 < gap < np.inf:
            while place > 0 and gaps[place - 1] > gap:
                gaps[place] = gaps[place - 1]
                place -= 1
            gaps[place] = gap
            n_gaps += 1
    return float(gaps[(n_gaps - 1) // 2]) if n_gaps else 0.0


@kernel
def learn_in_queries(
    model: Linear,
    loss: int,
    rows: NewRows,
    segments: Segments,
    max_rows: int,
    max_partners: int,
) -> bool:
    """Step once a block, on the sum over its segments of the mean loss of their pairs."""
    X, y, weight, blocks, n_before, _, _ = rows
    new, old, counts = new_side(max_rows), new_side(max_partners), np.empty(max_rows)
    start = segment = first_row = first_partner = 0
    for b in range(len(blocks.ends)):
        stop, totals, last = blocks.ends[b], blocks.totals[b], segment
        while segments.row_ends[last] < stop:
            last += 1
        block_partners = first_partner
        n_old = segments.partner_ends[last] - block_partners
        for k in range(n_old):
            old.ids[k], old.gradients[k] = segments.partners[block_partners + k], 0.0
        take_all(new.ids, counts[: stop - start], int64(start))
        step = Step(new, counts[: stop - start], segments.X, old, n_old, float(n_before + stop))
        n_touched = score_rows(X, model, step)
        if n_touched < 0:
            return False
        per_weight, n_ranked = totals[ROWS, 0] / totals[WEIGHT, 0], 0
        for i in range(stop - start):
            new.weights[i] = weight[start + i] * per_weight
        for k in range(n_old):
            old.weights[k] = segments.weight[old.ids[k]] * per_weight

        for s in range(segment, last + 1):
            members = segments.rows[first_row : segments.row_ends[s]]
            partners = range(
                first_partner - block_partners, segments.partner_ends[s] - block_partners
            )
            n_pairs = 0
            for place, row in enumerate(members):
                i, total, own = row - start, 0.0, new.weights[row - start]
                for other in members[:place]:
                    if y[other] != y[row]:
                        gap = new.scores[i] - new.scores[other - start]
                        slope = (
                            own * new.weights[other - start] * _slope(loss, y[row] > y[other], gap)
                        )
                        new.gradients[other - start] -= slope
                        total += slope
                        n_pairs += 1
                for k in partners:
                    other = old.ids[k]
                    if segments.y[other] != y[row]:
                        slope = _slope(
                            loss, y[row] > segments.y[other], new.scores[i] - old.scores[k]
                        )
                        slope *= own * old.weights[k]
                        old.gradients[k] -= slope
                        total += slope
                        n_pairs += 1
                new.gradients[i] = total
            share = 1.0 / max(n_pairs, 1)
            for row in members:
                new.gradients[row - start] *= share
            for k in partners:
                old.gradients[k] *= share
            n_ranked += n_pairs > 0
            first_row, first_partner = segments.row_ends[s], segments.partner_ends[s]

        gather_gradient(X, model, step, n_touched)
        take_step(
            model,
            n_touched,
            model.alpha * n_ranked,
            (stop - start) * totals[ROWS, 0],
            blocks.decays[b],
        )
        start, segment = stop, last + 1
    return True


@helper
def _slope(loss: int, is_higher: bool, gap: float) -> float:
    """The loss's derivative with respect to the first row's score."""
    sign = 1.0 if is_higher else -1.0
    return float(sign * derivative(loss, clip(sign * gap, -80.0, 80.0)))
