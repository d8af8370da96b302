"""The classifier's compiled loop over blocks."""

from typing import NamedTuple

import numpy as np

from olp._base.jit import helper, int64, kernel, unsigned
from olp._base.rows import ROWS, WEIGHT
from olp._base.types import Array
from olp._models.blocks import NewRows, load_block
from olp._models.histogram import fade
from olp._models.linear import sifting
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
from olp._models.linear.fresh_scores import FreshScores, frame_of, record_fresh, score_served
from olp._models.pairing import (
    ScoredRows,
    Side,
    balance_two_classes,
    draw_window,
    drop_wild,
    even_out,
    normalise,
    prepare_side,
    rough_median,
    top_cut,
    two_class_gradients,
    weigh_top,
)
from olp.buffers._reservoir import Buffers, apply_writes


class Room(NamedTuple):
    new: Side
    old: Side
    numbers: Array  # [fresh score or count or label, row of a block]


class Pairing(NamedTuple):
    loss: int
    windows: Array  # [short or long block, positives or negatives]: the slots drawn
    top_share: float | None  # of the negatives, if only those that score highest are paired
    negative: int  # the negatives' label
    replay_until: int  # rows of a class
    ridge: float  # meanwhile
    fresh: FreshScores
    room: Room


@kernel(lean=True)
def learn_two_class(
    model: Linear,
    pairing: Pairing,
    rows: NewRows,
    buffers: Buffers,
    writes: Array,
    snapshots: Snapshots,
) -> bool:
    """Take one step a block. False if a row holds an infinity, which spoils the model.

    A block's own step and its replays share one loop, so that the step is compiled once.
    """
    (new, old, numbers), blocks, width = pairing.room, rows.blocks, model.table.shape[1]
    (slots, filled), fresh, counts, labels = buffers[3:], numbers[0], numbers[1], numbers[2]
    start = n_written = n_snapshots = n_scored = int64(0)
    for b in range(len(blocks.ends)):
        stop, totals, decay = blocks.ends[b], blocks.totals[b], blocks.decays[b]
        n_block, n_rows = stop - start, np.float64(rows.n_before + stop)
        n_written = apply_writes(slots, filled, writes, n_written, stop)
        fade(pairing.fresh.bins, totals, decay)
        n_rarer = totals[ROWS, 0] if totals[ROWS, 0] < totals[ROWS, 1] else totals[ROWS, 1]
        need, n_steps, alpha = sifting.scarcity(n_rarer, width), 1, model.alpha
        replayed = sifting.replayed_a_row(need, totals, pairing.replay_until, len(model.cells) > 0)
        if replayed:
            n_steps, alpha = 1 + sifting.N_REPLAYS, pairing.ridge * need * need / n_rarer
            decay /= 1.0 + sifting.FORGETTING * n_block / n_rows

        for again in range(n_steps):
            turn = (rows.n_blocks_before + b) * n_steps + again
            window = pairing.windows[int64(2 * n_block > len(counts))]
            n_low, n_old = sizes = _draw(buffers, window, pairing.negative, turn, old.ids)
            has_pairs = 0 < n_low < n_old
            if again:
                (X, y, weight), decay = buffers[:3], 1.0
                held = (filled[0] + (filled[1] if len(filled) == 2 else 0)) / n_rows
                n_new = min(1 + int64(replayed * held * n_block), len(counts))
                n_new = sifting.draw_replayed(slots, filled, turn, new.ids, counts[:n_new])
            else:
                for k in range(n_old if len(snapshots.windows) else 0):
                    snapshots.windows[b, k] = old.ids[k]
                first, n_new = load_block(rows.X, rows.singles, start, stop), n_block
                X, y, weight = rows.X, rows.y[start - first :], rows.weight[start - first :]
                take_all(new.ids, counts[:n_new], first)
                gain = sifting.sifting_gain(totals, width, n_block) if has_pairs else 0.0
                n_scored = n_block if gain else sifting.n_to_calibrate(n_rarer, n_block)
                score_served(X, model, new.ids[:n_scored], fresh)
                if gain:
                    score_served(buffers.X, model, old.ids[:n_old], old.scores)
                    offset = sifting.log_odds_offset(old.scores[:n_old], n_low, totals)
                    rule = gain, offset, n_rows - n_block
                    scored = ScoredRows(fresh, rows.y[start:stop], rows.weight[start:stop])
                    n_new = sifting.sift(scored, totals, rule, new.ids, counts)

            step = Step(new, counts[:n_new], buffers.X, old, n_old, n_rows)
            n_touched = score_rows(X, model, step)
            if n_touched < 0:
                return False
            if not again:
                frame = frame_of(X, model, n_touched)
                record_fresh(pairing.fresh, rows, b, fresh[:n_scored], frame)
            exposure = 0.0
            if has_pairs:
                exposure = _weigh_new(new, step.counts, (y, weight), totals, labels)
                for k in range(n_old):
                    old.gradients[k] = buffers.weight[old.ids[k]]
                _keep_top(pairing.top_share, pairing.negative, new, labels[:n_new], old, sizes)
                normalise(old, int64(0), n_low)
                normalise(old, n_low, n_old)
                centre = rough_median(old.scores, n_old)
                drop_wild(new, n_new, centre)
                drop_wild(old, n_old, centre)
                prepare_side(pairing.loss, new, n_new, centre)
                prepare_side(pairing.loss, old, n_old, centre)
                two_class_gradients(pairing.loss, new, labels[:n_new], old, n_low, n_old)
                balance_two_classes(old, n_low, n_old)
                if len(model.cells):
                    even_out(new, n_new, old, n_old)
            else:  # the columns' scales must still follow the rows
                for i in range(n_new):
                    new.gradients[i] = 0.0
                for k in range(n_old):
                    old.gradients[k] = 0.0
            gather_gradient(X, model, step, n_touched)
            take_step(model, n_touched, alpha * exposure, n_block * n_rarer, decay)
        n_snapshots = take_snapshot(model, snapshots, n_snapshots, stop)
        start = stop
    return True


@helper
def _draw(buffers: Buffers, window: Array, negative: int, turn: int, ids: Array) -> tuple[int, int]:
    """Draw a window with label 0 first; return the size of that part and of the whole."""
    slots, filled, low, high = buffers.slots, buffers.filled, window[1 - negative], window[negative]
    if len(filled) == 2:
        n_low = draw_window(slots[0], filled[0], low, turn, ids)
        return n_low, n_low + draw_window(slots[1], filled[1], high, turn, ids[n_low:])
    n_low, n_old = 0, draw_window(slots[0], filled[0], low + high, turn, ids)
    for k in range(n_old):
        if buffers.y[ids[k]] == 0.0:
            ids[k], ids[n_low] = ids[n_low], ids[k]
            n_low += 1
    return n_low, n_old


@helper
def _weigh_new(
    new: Side, counts: Array, given: tuple[Array, Array], totals: Array, labels: Array
) -> float:
    """Weigh a row by the other class's share of the stream, as one buffer for both would.

    The ``given`` labels are copied, and the sample weights count relative to their class's mean.
    Returns the sum of the weights.
    """
    (y, weight), n_rows = given, totals[ROWS, 0] + totals[ROWS, 1]
    both_shares = totals[ROWS, 0] * totals[ROWS, 1] / n_rows
    low, high = both_shares / totals[WEIGHT, 0], both_shares / totals[WEIGHT, 1]
    exposure = 0.0
    for k in range(len(counts)):
        i = unsigned(new.ids[k])
        scaled = weight[i] * (counts[k] or 1.0) * (y[i] * high + (1.0 - y[i]) * low)
        labels[k], new.weights[k] = y[i], scaled
        exposure += scaled
    return exposure


@helper
def _keep_top(
    share: float | None, negative: int, new: Side, y: Array, old: Side, sizes: tuple[int, int]
) -> None:
    """Give no weight to negatives outside the top share. With None, none of this is compiled."""
    if share is not None:
        a, b = (0, sizes[0]) if negative == 0 else sizes
        cut = _cut_window(old.scores[a:b], old.gradients[a:b], share, negative)
        weigh_top(new.scores, y, new.weights, negative, cut)


@helper(lean=False)
def _cut_window(scores: Array, weights: Array, share: float, negative: int) -> tuple[float, float]:
    cut = top_cut(scores, max(1, round(share * len(scores))), negative)
    weigh_top(scores, np.full(len(scores), float(negative)), weights, negative, (cut[0], 1.0))
    return cut
