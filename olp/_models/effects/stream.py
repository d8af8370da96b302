"""The loops over a stream's rows: scoring them, and learning two classes or graded labels."""

import math
from typing import NamedTuple

import numpy as np

from olp._base.arithmetic import clip, median_of_five
from olp._base.jit import helper, int64, kernel, unsigned
from olp._base.rows import Rows
from olp._base.types import Array
from olp._models.effects.step import (
    CATEGORY,
    CLOCK,
    EMPTY,
    N_VIEWS,
    Effects,
    Reading,
    certainty,
    key_of,
    look_up,
    new_reading,
    step_fading,
    step_lasting,
    total,
    unpack,
    weigh_evidence,
)
from olp._models.effects.tables import N_SCALES, N_SEEN, Moment
from olp._models.histogram import bin_of
from olp.buffers._reservoir import ROW, Buffers, apply_writes

# The running totals. The first four are indexed by the class, or for graded labels by 0.
ROWS_OF, WEIGHT_OF = 0, 2
FADE, RUN, CREDIT, N_REPLAYED, N_STEPS, N_TIMES, TIMES = range(4, 11)
USUAL = TIMES + 5  # for each time scale, the mean of what its fading effects add to a score
N_TOTALS = USUAL + N_SCALES
REACH = 16.0  # of the link's tables, either side of 0
LINK_A_UNIT = 4  # knots of the link's tables
N_LINK = int(2 * REACH * LINK_A_UNIT) + 1
# A run of one class counts as sorted rows once this many of the other should have come.
SURPRISE = 12.0
_DAY = 86400.0


class EventStream(NamedTuple):
    totals: Array
    scores: Array  # [class, bin]: the weight of the rows that scored there before they were learned
    link: Array  # [SHAPE or FOCUS or PREFERENCE, knot]; see link.py
    peers: Array  # [label or score or weight, slot]: recent rows, for graded labels
    decay: float  # of the past, with each row
    two_classes: bool


SHAPE, FOCUS, PREFERENCE = range(3)


@helper(lean=True)
def tabulated(link: Array, which: int, score: float) -> float:
    place = clip((score + REACH) * LINK_A_UNIT, 0.0, N_LINK - 1.001)
    k = int(place)
    return float(link[which, k] + (place - k) * (link[which, k + 1] - link[which, k]))


@helper(lean=True)
def sigmoid(x: float) -> float:
    return 1.0 / (1.0 + math.exp(-x))


@helper(lean=True)
def preference(stream: EventStream, margin: float) -> float:
    """The share of a pair's gradient that would come from the first row's being the worse."""
    return sigmoid(tabulated(stream.link, PREFERENCE, margin))


@helper(lean=True)
def base_rate(stream: EventStream) -> float:
    """The log-odds that the effects are added to. It is 0 until both classes have come."""
    first, second = stream.totals[ROWS_OF], stream.totals[ROWS_OF + 1]
    return math.log((second + 1.0) / (first + 1.0)) if first * second > 0.0 else 0.0


@helper(lean=True)
def present(totals: Array) -> float:
    """The median of the last five times, which two stray ones cannot move."""
    a, b, c, d, e = (
        totals[TIMES],
        totals[TIMES + 1],
        totals[TIMES + 2],
        totals[TIMES + 3],
        totals[TIMES + 4],
    )
    return median_of_five(a, b, c, d, e)


@helper(lean=True)
def moment_of(model: Effects, totals: Array, reading: Reading) -> Moment:
    """Without a clock, time is the number of rows learned."""
    if model.clock < 0:
        return Moment(totals[N_STEPS], np.inf)
    time, now = reading.cells[model.clock], present(totals)
    return Moment(time if time == time else now, now + _DAY)


@helper(lean=True)
def tick(model: Effects, totals: Array, reading: Reading) -> Moment:
    """Take in a training row's time. One that is far ahead of the others counts as the present."""
    totals[N_STEPS] += 1.0
    time = reading.cells[model.clock] if model.clock >= 0 else np.nan
    if time == time:
        totals[TIMES + int(totals[N_TIMES]) % 5] = time
        for k in range(0 if totals[N_TIMES] else 5):
            totals[TIMES + k] = time
        totals[N_TIMES] += 1.0
    moment = moment_of(model, totals, reading)
    return moment if moment.time <= moment.latest else Moment(moment.latest - _DAY, moment.latest)


@helper(lean=True)
def count_row(stream: EventStream, label: float, weight: float) -> None:
    """Fade the past by a row, and add this one."""
    totals, group = stream.totals, int(label) if stream.two_classes else 0
    if stream.decay < 1.0:
        totals[FADE] *= stream.decay
        for k in range(2):
            if totals[ROWS_OF + k] > 1e-6:  # a class that stays away must not fade to 0
                totals[ROWS_OF + k] *= stream.decay
                totals[WEIGHT_OF + k] *= stream.decay
    totals[ROWS_OF + group] += 1.0
    totals[WEIGHT_OF + group] += weight


@helper(lean=True)
def relative_weight(stream: EventStream, label: float, weight: float) -> float:
    """Against the mean of the row's class."""
    group = int(label) if stream.two_classes else 0
    return float(weight / stream.totals[WEIGHT_OF + group] * stream.totals[ROWS_OF + group])


@helper(lean=True)
def damped(weight: float, curvature: float, variance: float) -> float:
    """A weight that moves the score no further than as many rows in turn would."""
    return weight / (1.0 + max(weight - 1.0, 0.0) * curvature * variance)


@helper(lean=True)
def coin(totals: Array, purpose: int) -> float:
    """Uniform from 0 to 1, and fixed by the number of rows."""
    return float(key_of(purpose, np.uint64(totals[N_STEPS])) >> np.uint64(11)) / 2.0**53


@helper(lean=True)
def served_score(stream: EventStream, mean: float, variance: float, base: float) -> float:
    """Less the base rate, which the calibrator supplies. A ranker's score is simply the mean."""
    return (mean + base) * certainty(variance) - base if stream.two_classes else mean


@helper(lean=True)
def fade_to_usual(stream: EventStream, reading: Reading) -> float:
    """Far from the last row learned, all fading effects are gone, and their mean stands in.

    It need not be 0, and the lasting effects have made up for it. This is for scores alone.
    """
    total = 0.0
    for s in range(N_SCALES):
        total += stream.totals[USUAL + s] * (1.0 - reading.recent.decays[s])
    return total


@helper(lean=True)
def _note_usual(stream: EventStream, reading: Reading) -> None:
    totals, means = stream.totals, reading.recent.means
    rate = 4.0 / (totals[ROWS_OF] + totals[ROWS_OF + 1] + 4.0)  # as the histogram forgets
    for s in range(N_SCALES):
        added = np.float32(0.0)
        for r in range(len(means) // N_SCALES):
            added += means[unsigned(N_SCALES * r + s)]
        totals[USUAL + s] += rate * (added - totals[USUAL + s])


@helper(lean=True)
def describe(
    model: Effects, reading: Reading, score: float, is_live: bool, out: Array, i: int
) -> None:
    """For trees: the score, each column's own effects, and each one's number, hour or frequency.

    What was learned is left out of a row that is not live, where it would give the label away.
    """
    touches, terms, recent, n = reading.touches, model.terms, reading.recent, len(reading.cells)
    out[i, 0] = score if is_live else np.nan
    for j in range(n):
        kind, cell = model.grid.kinds[j], reading.cells[j]
        out[i, 1 + j] = 0.0 if is_live and kind != EMPTY else np.nan
        out[i, 1 + n + j] = np.nan if kind == CATEGORY else cell % _DAY if kind == CLOCK else cell
    for k in range(reading.n_touches[0]):
        term = k if k < terms.n_plain else reading.word_terms[k - terms.n_plain]
        if terms.views[term, 0] and not terms.views[term, 1]:
            j = (int64(terms.views[term, 0]) - 1) // N_VIEWS
            out[i, 1 + j] += touches.shares[k] * touches.means[k]
    for r in range(1, len(model.tracked.views)):
        j = (model.tracked.views[r] - 1) // N_VIEWS
        for k in range(N_SCALES * r, N_SCALES * (r + 1)):
            out[i, 1 + j] += recent.means[k]
        if model.grid.kinds[j] == CATEGORY and is_live:
            count = model.records.numbers[recent.places[r] + N_SEEN] * recent.is_known[r]
            out[i, 1 + n + j] = count / (model.records.numbers[recent.places[0] + N_SEEN] + 1.0)


@kernel
def score_rows(model: Effects, stream: EventStream, X: Rows, scores: Array, parts: Array) -> None:
    """``parts`` has no rows, or gets what ``describe`` says of each."""
    reading, base = new_reading(model), base_rate(stream)
    for i in range(len(scores)):
        unpack(X, i, model, reading)
        look_up(model, reading, moment_of(model, stream.totals, reading), stream.totals[FADE], True)
        mean, variance = total(model, reading)
        scores[i] = served_score(stream, mean + fade_to_usual(stream, reading), variance, base)
        if len(parts):
            describe(model, reading, scores[i], True, parts, i)


class NewEvents(NamedTuple):
    """Rows to learn, and room for what ``score_rows`` would have given just before each."""

    X: Rows
    y: Array
    weight: Array
    scores: Array
    parts: Array


@kernel
def learn_stream(
    model: Effects,
    stream: EventStream,
    new: NewEvents,
    span: tuple[int, int],
    buffers: Buffers,
    writes: Array,
    n_written: int,
) -> int:
    """Learn a span of the rows, one by one. Returns how many of the writes are now made."""
    reading, totals, i = new_reading(model), stream.totals, span[0]
    base, others, is_live, moment = 0.0, 0.0, False, Moment(0.0, 0.0)
    while i < span[1] or totals[CREDIT] >= 1.0:
        is_new = totals[CREDIT] < 1.0
        if is_new:
            n_written = make_writes(buffers, writes, n_written, i)
            label, weight, base = new.y[i], new.weight[i], base_rate(stream)
            count_row(stream, label, weight)
            others = _follow_run(stream, label)
            is_live = others > 0.0 and abs(totals[RUN]) * others < SURPRISE
            unpack(new.X, i, model, reading)
            moment = tick(model, totals, reading)
        else:
            totals[CREDIT] -= 1.0
            totals[N_REPLAYED] += 1.0
            row = _draw_other(stream, buffers, new.y[i - 1])
            if row < 0:
                continue
            label, weight = buffers.y[row], buffers.weight[row]
            unpack(buffers.X, row, model, reading)
        look_up(model, reading, moment, totals[FADE], is_live)
        mean, variance = total(model, reading)
        if is_new:
            usual = fade_to_usual(stream, reading) if is_live else 0.0
            new.scores[i] = served_score(stream, mean + usual, variance, base)
            if is_live and stream.two_classes:
                _note_usual(stream, reading)
            if len(new.parts):
                describe(model, reading, new.scores[i], is_live, new.parts, i)
            if others > 0.0 and not is_live:
                # Buffered rows are replayed at the stream's ratio, but at most one for one.
                rate = min(others / (1.0 - others), 1.0) if stream.two_classes else 1.0
                totals[CREDIT] += rate
                base = (1.0 - 2.0 * label) * math.log(rate) if stream.two_classes else 0.0
            i += 1
        weight = relative_weight(stream, label, weight)
        if not is_live:
            weight *= _replay_weight(stream, buffers, new.y[i - 1])
        if others > 0.0:
            gradient, curvature = _pair_gradient(
                stream, label, weight, (mean, variance), base, is_live
            )
            if is_live:
                weigh_evidence(model, reading, gradient, curvature)
                step_fading(model, reading, gradient, curvature, moment.time)
            step_lasting(model, reading, gradient, curvature, totals[FADE])
        if not stream.two_classes:
            _join_peers(stream, label, mean, weight, is_new)
    return make_writes(buffers, writes, n_written, i)


@helper(lean=True)
def make_writes(buffers: Buffers, writes: Array, done: int, stop: int) -> int:
    """As ``apply_writes``, which it seldom needs to call."""
    if done < len(writes) and writes[done, ROW] < stop:
        return apply_writes(buffers.slots, buffers.filled, writes, done, stop)
    return done


@helper(lean=True)
def _pair_gradient(
    stream: EventStream,
    label: float,
    weight: float,
    sums: tuple[float, float],
    base: float,
    is_live: bool,
) -> tuple[float, float]:
    """Minus the gradient at the sum of a row's effects, and the curvature there."""
    (mean, variance), shrink = sums, certainty(sums[1])
    if stream.two_classes:
        score = served_score(stream, mean, variance, base)
        served = score if is_live else served_score(stream, mean, variance, base_rate(stream))
        stream.scores[int(label), bin_of(served)] += weight
        p = sigmoid(score + base + (tabulated(stream.link, SHAPE, score) if is_live else 0.0))
        gradient, curvature = label - p, p * (1.0 - p)
        weight *= tabulated(stream.link, FOCUS, score)
    else:
        gradient, curvature = _against_peers(stream, label, mean, shrink)
    weight = damped(weight, curvature * shrink * shrink, variance)
    return weight * shrink * gradient, weight * shrink * shrink * curvature


@helper(lean=True)
def _follow_run(stream: EventStream, label: float) -> float:
    """Count the rows running that lie on one side of the rest. Returns the share of the rest."""
    totals, below, above = stream.totals, 0.0, 0.0
    if stream.two_classes:
        others = totals[ROWS_OF + 1 - int(label)] / (totals[ROWS_OF] + totals[ROWS_OF + 1])
        below, above = (others, 0.0) if label else (0.0, others)
    else:
        n_peers = 1e-9
        for k in range(stream.peers.shape[1]):
            is_filled = stream.peers[2, k] > 0.0
            below += is_filled and stream.peers[0, k] < label
            above += is_filled and stream.peers[0, k] > label
            n_peers += is_filled
        below, above = below / n_peers, above / n_peers
    side = (above == 0.0) * 1.0 - (below == 0.0) * 1.0
    totals[N_REPLAYED] *= side * totals[RUN] > 0.0
    totals[RUN] = totals[RUN] + side if side * totals[RUN] > 0.0 else side
    return below + above


@helper(lean=True)
def _other_group(buffers: Buffers, label: float) -> int:
    return 1 - int(label) if len(buffers.filled) == 2 else 0


@helper(lean=True)
def _replay_weight(stream: EventStream, buffers: Buffers, label: float) -> float:
    """A run's steps shrink once it has gone through the buffer, lest it learn that by heart."""
    n_held = buffers.filled[_other_group(buffers, label)]
    return float(min(1.0, 1.5 * n_held / (stream.totals[N_REPLAYED] + 1.0)) ** (2 / 3))


@helper(lean=True)
def _draw_other(stream: EventStream, buffers: Buffers, label: float) -> int:
    """A buffered row of another label, or −1."""
    group = _other_group(buffers, label)
    n_filled = buffers.filled[group]
    first = int(coin(stream.totals, 1) * n_filled)
    for k in range(min(n_filled, 256)):
        row = buffers.slots[group, (first + k) % n_filled]
        if buffers.y[row] != label:
            return int(row)
    return -1


@helper(lean=True)
def _against_peers(
    stream: EventStream, label: float, score: float, shrink: float
) -> tuple[float, float]:
    """The mean gradient and curvature of a row's pairs with the peers of other labels."""
    peers, gradient, curvature, weights = stream.peers, 0.0, 0.0, 0.0
    for k in range(peers.shape[1]):
        weights += peers[2, k]
        if peers[2, k] > 0.0 and peers[0, k] != label:
            p = preference(stream, shrink * (score - peers[1, k]))
            gradient += peers[2, k] * ((label > peers[0, k]) - p)
            curvature += peers[2, k] * p * (1.0 - p)
    # A row's mean over many pairs is worth about two independent ones.
    return 2.0 * gradient / weights, 2.0 * curvature / weights


@helper(lean=True)
def _join_peers(
    stream: EventStream, label: float, score: float, weight: float, is_new: bool
) -> None:
    """The peers sample about the last quarter of the stream, or 32 times their number of rows."""
    n_slots, n_rows = stream.peers.shape[1], stream.totals[N_STEPS]
    slot = int(coin(stream.totals, 2 + is_new) * min(max(n_rows / 4.0, n_slots), 32.0 * n_slots))
    if slot < n_slots:
        stream.peers[0, slot], stream.peers[1, slot], stream.peers[2, slot] = label, score, weight
