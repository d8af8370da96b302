"""The adaptive solver's loop for two classes: each block against a window of the buffers."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from olp._core.jit import by_type, helper, int64, kernel
from olp._core.lean import allocating
from olp._core.types import Array
from olp._models.linear.descent import (
    Linear,
    Snapshots,
    Step,
    gather_gradient,
    score_rows,
    take_snapshot,
    take_step,
)
from olp._models.linear.fresh_scores import record_fresh
from olp._pairing.blocks import ROWS, WEIGHT, NewRows, load_block
from olp._pairing.gradients import (
    Side,
    balance_two_classes,
    drop_wild,
    new_side,
    normalise,
    prepare_side,
    rough_median,
    two_class_gradients,
)
from olp._pairing.top import negatives_drawn, top_cut, weigh_top
from olp._pairing.windows import draw_window
from olp._solvers.histogram import Bins
from olp.buffers._slots import Buffers, apply_writes


class Pairing(NamedTuple):
    loss: int
    window: int  # slots drawn for each class
    top_share: float  # below 1, only this top-scoring share of the negatives is paired
    negative: int  # the negatives' label
    max_rows: int  # in a block
    bins: Bins  # for the scores that rows have before they are learned


@kernel
def learn_two_class(
    model: Linear,
    pairing: Pairing,
    rows: NewRows,
    buffers: Buffers,
    writes: Array,
    snapshots: Snapshots,
) -> bool:
    """Take one step a block. False if a row holds an infinity, which spoils the model."""
    new, fresh = new_side(pairing.max_rows), new_side(pairing.max_rows)
    old = new_side(pairing.window + negatives_drawn(pairing.window, pairing.top_share))
    return _learn_lean(model, pairing, rows, buffers, writes, snapshots, (new, old, fresh))


def _learn(
    model: Linear,
    pairing: Pairing,
    rows: NewRows,
    buffers: Buffers,
    writes: Array,
    snapshots: Snapshots,
    sides: tuple[Side, Side, Side],
) -> bool:
    (X, y, weight, blocks, n_before, n_blocks_before, singles), (new, old, fresh) = rows, sides
    start = n_written = n_snapshots = int64(0)
    for b in range(len(blocks.ends)):
        stop, totals = blocks.ends[b], blocks.totals[b]
        n_new, labels = stop - start, y[start:stop]
        n_written = apply_writes(buffers.slots, buffers.filled, writes, n_written, stop)
        n_low, n_old = _draw(buffers, pairing, n_blocks_before + b, n_new, old.ids)
        for k in range(n_old if len(snapshots.windows) else 0):
            snapshots.windows[b, k] = old.ids[k]

        first = load_block(X, singles, start, stop)
        step = Step(first, first + n_new, new, buffers.X, old, n_old, float(n_before + stop))
        n_touched = score_rows(X, model, step)
        if n_touched < 0:
            return False
        record_fresh(pairing.bins, model, rows, b, step, (n_low, n_touched), fresh)
        exposure = 0.0
        if 0 < n_low < n_old:
            exposure = _weigh_new(new, labels, weight[start:stop], totals)
            for k in range(n_old):
                old.gradients[k] = buffers.weight[old.ids[k]]
            if pairing.top_share < 1.0:
                _keep_top(pairing, new, labels, old, n_low, n_old)
            normalise(old, 0, n_low)
            normalise(old, n_low, n_old)
            centre = rough_median(old.scores, n_old)
            drop_wild(new, n_new, centre)
            drop_wild(old, n_old, centre)
            prepare_side(pairing.loss, new, n_new, centre)
            prepare_side(pairing.loss, old, n_old, centre)
            two_class_gradients(pairing.loss, new, labels, old, n_low, n_old)
            balance_two_classes(old, n_low, n_old)
        else:  # no pair yet, but the columns' scales must still follow the rows
            for i in range(n_new):
                new.gradients[i] = 0.0
            for k in range(n_old):
                old.gradients[k] = 0.0

        gather_gradient(X, model, step, n_touched)
        mass = n_new * min(totals[ROWS, 0], totals[ROWS, 1])
        take_step(model, n_touched, exposure, mass, blocks.decays[b])
        n_snapshots = take_snapshot(model, snapshots, n_snapshots, stop)
        start = stop
    return True


# Lean, but too long to be worth compiling a second time inside its caller.
_learn_lean: Callable[..., bool] = by_type(lambda kind: _learn, _nrt=False)


@helper
def _draw(buffers: Buffers, pairing: Pairing, turn: int, n_new: int, ids: Array) -> tuple[int, int]:
    """Draw a window with label 0 first; return the size of that part and of the whole."""
    slots, filled, larger = (
        buffers.slots,
        buffers.filled,
        negatives_drawn(pairing.window, pairing.top_share),
    )
    window = pairing.window
    if 2 * n_new > pairing.max_rows:  # a long stream, whose many steps average the window's noise
        window //= 4
        larger //= 4 if pairing.top_share == 1.0 else 2
    if len(filled) == 2:
        sizes = (larger, window) if pairing.negative == 0 else (window, larger)
        n_low = draw_window(slots[0], filled[0], sizes[0], turn, ids)
        return n_low, n_low + draw_window(slots[1], filled[1], sizes[1], turn, ids[n_low:])
    n_low, n_old = 0, draw_window(slots[0], filled[0], larger + window, turn, ids)
    for k in range(n_old):
        if buffers.y[ids[k]] == 0.0:
            ids[k], ids[n_low] = ids[n_low], ids[k]
            n_low += 1
    return n_low, n_old


@helper
def _weigh_new(new: Side, y: Array, weight: Array, totals: Array) -> float:
    """Weigh a row by the other class's share of the stream, as one buffer for both would.

    Sample weights count relative to their class's mean. Returns the sum.
    """
    n_rows = totals[ROWS, 0] + totals[ROWS, 1]
    both_shares = totals[ROWS, 0] * totals[ROWS, 1] / n_rows
    low, high = both_shares / totals[WEIGHT, 0], both_shares / totals[WEIGHT, 1]
    exposure = 0.0
    for i in range(len(y)):
        scaled = weight[i] * (high if y[i] > 0.0 else low)
        new.weights[i] = scaled
        exposure += scaled
    return exposure


@allocating
def _keep_top(pairing: Pairing, new: Side, y: Array, old: Side, n_low: int, n_old: int) -> None:
    """Give no weight to negatives outside the top share, for the partial AUC."""
    negative = pairing.negative
    a, b = (0, n_low) if negative == 0 else (n_low, n_old)
    cut = top_cut(old.scores[a:b], max(1, round(pairing.top_share * (b - a))), negative)
    labels = np.full(b - a, float(negative))
    weigh_top(old.scores[a:b], labels, old.gradients[a:b], negative, (cut[0], 1.0))
    weigh_top(new.scores, y, new.weights, negative, cut)
