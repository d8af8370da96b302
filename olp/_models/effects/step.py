"""One row's views, its score as the sum of the effects that they touch, and the Kalman step."""

import math
from typing import Any, NamedTuple

import numpy as np

from olp._base.arithmetic import clip
from olp._base.intrinsics import prefetch
from olp._base.jit import helper, unsigned
from olp._base.rows import Rows, dense_or_sparse, entries
from olp._base.types import Array
from olp._models.effects.tables import (
    N_SCALES,
    RECORD,
    Buckets,
    Moment,
    Recent,
    Records,
    Touches,
    aim,
    fade_recent,
    new_recent,
    new_touches,
    pair_of,
    read_cells,
    read_record,
    step_recent,
    write_cells,
    write_record,
)

# From a row's cells to its views: each a key that names a value or a range, and a share.
#
# A term multiplies up to three views. View 0 is a constant, and each column has ``N_VIEWS`` more.

# What a column holds.
EMPTY, NUMBER, CATEGORY, TEXT, DATE, CLOCK = range(6)
# A column's views. Between two knots, the even and the odd one have shares that sum to 1.
(
    VALUE,
    COUNT,
    RANK,
    COARSE,
    COARSE_EVEN,
    COARSE_ODD,
    FINE,
    FINE_EVEN,
    FINE_ODD,
    HOUR,
    HOUR_EVEN,
    HOUR_ODD,
    QUARTER_HOUR,
    WEEKDAY,
) = range(14)
N_VIEWS = 14
MAX_COARSE_KNOTS, MAX_KNOTS = 16, 64
_MISSING = np.uint64(0x7FF8_0000_0000_0001)


class Grid(NamedTuple):
    kinds: Array  # [column]
    knots: Array  # [column, coarse or fine, knot], rising and padded with infinity
    n_knots: Array  # [column, coarse or fine]


class Views(NamedTuple):
    keys: Array  # uint64
    shares: Array  # float32


@helper(lean=True)
def view_index(column: int, view: int) -> int:
    return 1 + N_VIEWS * column + view


def column_of(view: int) -> int:
    return (view - 1) // N_VIEWS


def kind_of(view: int) -> int:
    return (view - 1) % N_VIEWS


@helper(lean=True)
def key_of(index: int, bits: Any) -> Any:
    """Keys are random enough that a term's key is simply the sum of its views'."""
    key = np.uint64(bits) + np.uint64(index) * np.uint64(0x9E37_79B9_7F4A_7C15)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8_FEB8_6659_FD93)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8_FEB8_6659_FD93)
    return key ^ (key >> np.uint64(32))


@helper(lean=True)
def bits_of(value: float) -> Any:
    return np.float64(value + 0.0).view(np.uint64)


@helper(lean=True)
def fill_views(grid: Grid, cells: Array, views: Views) -> None:
    """All but the counts, which are in the table of values."""
    keys, shares = views
    for j in range(len(cells)):
        value, kind, first = cells[j], grid.kinds[j], view_index(j, 0)
        if value != value:  # the same whatever the kind, which an empty column does not know yet
            for view in range(first, first + N_VIEWS):
                keys[view], shares[view] = key_of(view, _MISSING), 1.0
            shares[first + RANK] = shares[first + COARSE_ODD] = 0.0
            shares[first + FINE_ODD] = shares[first + HOUR_ODD] = 0.0
            continue
        keys[first + VALUE], shares[first + VALUE] = key_of(first + VALUE, bits_of(value)), 1.0
        if kind >= DATE:
            _fill_times(value, first, views)
        if kind != CATEGORY and kind != CLOCK:
            _fill_knots(grid, j, 0, value, first + COARSE, views)
            rank = _fill_knots(grid, j, 1, value, first + FINE, views)
            keys[first + RANK], shares[first + RANK] = key_of(first + RANK, 0), rank


@helper(lean=True)
def _fill_knots(grid: Grid, j: int, level: int, value: float, first: int, views: Views) -> float:
    """The nearest knot, and the two on either side. Returns the place among them, from −1 to 1."""
    knots, last, below = grid.knots, grid.n_knots[j, level] - 1, 0
    if last < 1:
        for view in range(first, first + 3):
            views.keys[view], views.shares[view] = key_of(view, 0), 0.0
        views.shares[first] = 1.0
        return 0.0
    stride = MAX_KNOTS // 2 if level else MAX_COARSE_KNOTS // 2
    while stride:  # a binary search without branches
        below += stride * (knots[j, level, unsigned(below + stride)] <= value)
        stride //= 2
    below = min(below, last - 1)
    low, high = knots[j, level, below], knots[j, level, below + 1]
    share = clip((value / 2 - low / 2) / (high / 2 - low / 2), 0.0, 1.0)
    _between(views, first, below, bits_of(low), bits_of(high), share)
    return float(2.0 * (below + share) / last - 1.0)


@helper(lean=True)
def _between(views: Views, first: int, below: int, low: Any, high: Any, share: float) -> None:
    """A knot's key is its value, so it keeps its effect when other knots come and go."""
    keys, shares = views
    keys[first], shares[first] = key_of(first, low if share < 0.5 else high), 1.0
    at_low, at_high = first + 1 + (below & 1), first + 2 - (below & 1)
    keys[at_low], shares[at_low] = key_of(first + 1, low), 1.0 - share
    keys[at_high], shares[at_high] = key_of(first + 1, high), share


@helper(lean=True)
def _fill_times(seconds: float, first: int, views: Views) -> None:
    days = clip(seconds / 86400.0, -1e9, 1e9)
    whole = math.floor(days)
    hours = (seconds - 86400.0 * whole) / 3600.0 if abs(days) < 1e9 else 0.0
    hour = min(max(int(hours), 0), 23)
    _between(views, first + HOUR, hour, hour, (hour + 1) % 24, hours - hour)
    for view, number in (
        (HOUR, hour),
        (QUARTER_HOUR, int(4.0 * hours)),
        (WEEKDAY, (whole + 3) % 7),
    ):
        views.keys[first + view], views.shares[first + view] = key_of(first + view, number), 1.0


_ZERO, _ONE = np.float32(0.0), np.float32(1.0)


class Terms(NamedTuple):
    """The lasting terms; those of words come last, one for each text column."""

    views: Array  # [term, 3]
    ids: Array  # uint32, in the upper half
    priors: Array  # float32 precisions
    n_uncounted: int  # the first terms, which read no count
    n_plain: int
    max_words: int  # of one text cell


class Tracked(NamedTuple):
    """The views that have records: the constant, for the whole stream, and then values."""

    views: Array
    variances: Array  # float32 [view·N_SCALES + scale]: the priors
    rates: Array  # float32, likewise: 1/τ


class Effects(NamedTuple):
    grid: Grid
    terms: Terms
    tracked: Tracked
    cells: Buckets
    records: Records
    evidence: Array  # float32 [SLOPE or GAIN, term and then fading effect], since it was last read
    clock: int  # the column, or −1


SLOPE, GAIN = 0, 1


class Reading(NamedTuple):
    """Room for all that one row reads."""

    cells: Array  # of the row
    word_terms: Array
    views: Views
    touches: Touches
    recent: Recent
    n_touches: Array  # one element


@helper
def new_reading(model: Effects) -> Reading:
    n_columns, terms = len(model.grid.kinds), model.terms
    n_words = terms.max_words * (len(terms.ids) - terms.n_plain)
    views = Views(
        np.zeros(view_index(n_columns, 0), np.uint64),
        np.zeros(view_index(n_columns, 0), np.float32),
    )
    views.shares[0] = 1.0
    touches = new_touches(terms.n_plain + n_words)
    for t in range(terms.n_plain):
        touches.priors[t] = terms.priors[t]
    parts = views, touches, new_recent(len(model.tracked.views))
    return Reading(np.empty(n_columns), np.empty(n_words, np.int64), *parts, np.zeros(1, np.int64))


def _unpack_dense(X: Array, i: int, model: Effects, reading: Reading) -> None:
    """The first half of reading a row."""
    for j in range(len(reading.cells)):
        reading.cells[j] = X[i, j]
    reading.n_touches[0] = model.terms.n_plain


def _unpack_sparse(X: Rows, i: int, model: Effects, reading: Reading) -> None:
    """Past the columns' own cells come the words of each text column."""
    n_columns, n = len(reading.cells), model.terms.n_plain
    for j in range(n_columns):
        reading.cells[j] = 0.0
    for k in entries(X, i):
        j = X.indices[k]
        if j < n_columns:
            reading.cells[j] = X.data[k]
        elif n < len(reading.touches.shares):
            term = model.terms.n_plain + (j - n_columns) // model.terms.max_words
            key = key_of(model.terms.views[term, 0], bits_of(X.data[k]))
            aim(model.cells, reading.touches, n, key, model.terms.ids[term])
            reading.touches.shares[n], reading.touches.priors[n] = 1.0, model.terms.priors[term]
            reading.word_terms[n - model.terms.n_plain] = term
            n += 1
    reading.n_touches[0] = n


unpack = dense_or_sparse(_unpack_dense, _unpack_sparse, lean=True)


@helper(lean=True)
def look_up(model: Effects, reading: Reading, moment: Moment, fade: float, is_live: bool) -> None:
    """The second half. Unless the row ``is_live``, counts and fading effects are left out."""
    (keys, shares), touches, recent, tracked = (
        reading.views,
        reading.touches,
        reading.recent,
        model.tracked,
    )
    fill_views(model.grid, reading.cells, reading.views)
    for view in tracked.views:
        prefetch(model.records.tags, pair_of(model.records, keys[view]))
        prefetch(model.records.tags, pair_of(model.records, keys[view]) + RECORD)
    # Terms of counts come last, so that the others' cells are fetched while the records are.
    _aim_terms(model, reading, 0, model.terms.n_uncounted)
    for r, view in enumerate(tracked.views):
        count = read_record(model.records, keys[view], recent, r, moment)
        for s in range(N_SCALES):
            recent.shares[N_SCALES * r + s] = is_live
        if r:
            doublings = bits_of(1.0 + count) >> np.uint64(52)
            keys[view + 1], shares[view + 1] = key_of(view + 1, doublings), is_live
    _aim_terms(model, reading, model.terms.n_uncounted, model.terms.n_plain)
    fade_recent(recent, tracked.rates)
    read_cells(model.cells, touches, reading.n_touches[0], np.float32(fade))


@helper(lean=True)
def _aim_terms(model: Effects, reading: Reading, start: int, stop: int) -> None:
    (keys, shares), views = reading.views, model.terms.views
    for t in range(unsigned(start), unsigned(stop)):
        a, b, c = unsigned(views[t, 0]), unsigned(views[t, 1]), unsigned(views[t, 2])
        aim(model.cells, reading.touches, t, keys[a] + keys[b] + keys[c], model.terms.ids[t])
        reading.touches.shares[t] = shares[a] * shares[b] * shares[c]


@helper(lean=True)
def total(model: Effects, reading: Reading) -> tuple[float, float]:
    """The mean and the variance of the sum of the effects."""
    touches, recent, mean, variance = reading.touches, reading.recent, _ZERO, _ZERO
    for k in range(unsigned(reading.n_touches[0])):
        mean += touches.shares[k] * touches.means[k]
        variance += touches.shares[k] * touches.shares[k] * touches.variances[k]
    for k in range(len(recent.means)):
        left = model.tracked.variances[k] * (_ONE - recent.removed[k])
        mean += recent.shares[k] * recent.means[k]
        variance += recent.shares[k] * recent.shares[k] * left
    return float(mean), float(variance)


@helper(lean=True)
def certainty(variance: float) -> float:
    """The factor by which a logistic function's argument shrinks when it has this variance."""
    return 1.0 / math.sqrt(1.0 + math.pi / 8.0 * variance)


@helper(lean=True)
def weigh_evidence(model: Effects, reading: Reading, gradient: float, curvature: float) -> None:
    """Add what the row says of each prior's log variance, and the loss that each term spared it."""
    touches, recent, evidence, n_plain = (
        reading.touches,
        reading.recent,
        model.evidence,
        model.terms.n_plain,
    )
    g, half = np.float32(gradient), np.float32(curvature / 2.0)
    for k in range(unsigned(n_plain)):
        effect = touches.shares[k] * touches.means[k]
        evidence[SLOPE, k] += g * effect * touches.priors[k] * touches.variances[k]
        evidence[GAIN, k] += effect * (g + half * effect)
    for k in range(n_plain, reading.n_touches[0]):
        term, effect = reading.word_terms[k - n_plain], touches.shares[k] * touches.means[k]
        evidence[SLOPE, term] += g * effect * touches.priors[k] * touches.variances[k]
        evidence[GAIN, term] += effect * (g + half * effect)
    first = unsigned(len(model.terms.ids))
    for k in range(len(recent.means)):
        effect = recent.shares[k] * recent.means[k]
        evidence[SLOPE, first + unsigned(k)] += g * effect * (_ONE - recent.removed[k])
        evidence[GAIN, first + unsigned(k)] += effect * (g + half * effect)


@helper(lean=True)
def step_lasting(
    model: Effects, reading: Reading, gradient: float, curvature: float, fade: float
) -> None:
    step = np.float32(gradient), np.float32(curvature), np.float32(1.0 / fade)
    write_cells(model.cells, reading.touches, reading.n_touches[0], *step)


@helper(lean=True)
def step_fading(
    model: Effects, reading: Reading, gradient: float, curvature: float, time: float
) -> None:
    step_recent(
        reading.recent, model.tracked.variances, np.float32(gradient), np.float32(curvature)
    )
    for r, view in enumerate(model.tracked.views):
        if reading.recent.shares[N_SCALES * r] != _ZERO:
            write_record(model.records, reading.views.keys[view], reading.recent, r, time)
