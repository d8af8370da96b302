"""All that the effects model has learned, and the upkeep that it needs now and then."""

import math

import numpy as np

from olp._base.jit import DirectCalls
from olp._base.rows import Rows, count_rows
from olp._base.state import State, Stateful, stored
from olp._base.types import Array
from olp._models.effects.step import (
    CATEGORY,
    CLOCK,
    DATE,
    EMPTY,
    MAX_COARSE_KNOTS,
    MAX_KNOTS,
    NUMBER,
    TEXT,
    Effects,
    Grid,
    Terms,
    Tracked,
    view_index,
)
from olp._models.effects.stream import (
    CREDIT,
    FADE,
    FOCUS,
    LINK_A_UNIT,
    N_LINK,
    N_TIMES,
    N_TOTALS,
    PREFERENCE,
    REACH,
    RUN,
    SHAPE,
    SURPRISE,
    EventStream,
    score_rows,
)
from olp._models.effects.tables import (
    LINE,
    MEANS,
    N_SCALES,
    N_SEEN,
    PRECISION,
    RECORD,
    REMOVED,
    TIME,
    WAYS,
    WEIGHTED_MEAN,
    Buckets,
    Evidence,
    Records,
    list_cells,
    scale_cells,
)
from olp._models.effects.terms import TermSet, place_knots, review
from olp._models.histogram import MIDDLES, N_BINS, count_pairs, fading
from olp._models.settings import Setup
from olp.losses._loss import MarginLoss

# How the pair loss enters the step.
#
# Against the recent scores of the other class, a row scoring z would have a pair gradient of size
# a(z) if it were positive, and b(z) if it were negative. So its gradient is −(a + b)·(y − p), with
# p = b/(a + b), and the Kalman step divides out a + b. ln(b/a) is tabulated here, less z and less
# its mean, which leaves the scores' level to the labels.

_SMOOTHING = 0.02  # the share of the logistic loss's slope that every loss gets, so none is 0
_LEAST_FOCUS = 0.5  # the weight of a row far below the top of the ranking
_KNOTS = np.arange(N_LINK) / LINK_A_UNIT - REACH
_KNOT_OF_BIN = np.rint((MIDDLES.clip(-REACH, REACH) + REACH) * LINK_A_UNIT).astype(np.intp)


class Link(Stateful):
    _fields = stored("tables")

    def __init__(self, loss: MarginLoss, top_share: float) -> None:
        margins = np.subtract.outer(_KNOTS, _KNOTS)
        own = -loss.derivatives(margins)
        self._slopes = own + _SMOOTHING * abs(own[0, 0] or 1.0) / (1 + np.exp(margins))
        self.top_share, self.negative = top_share, 0
        self.tables = np.array([np.zeros(N_LINK), np.ones(N_LINK), np.zeros(N_LINK)])
        middle = N_LINK // 2
        self.tables[PREFERENCE] = np.log(self._slopes[middle] / self._slopes[:, middle])

    def update(self, scores: Array) -> None:
        """From the histogram of each class's scores."""
        if not scores.any(axis=1).all():
            self.tables[SHAPE], self.tables[FOCUS] = 0.0, 1.0
            return
        masses = np.array([np.bincount(_KNOT_OF_BIN, row, N_LINK) for row in scores])
        shape = np.log((masses[1] @ self._slopes) / (self._slopes @ masses[0])) - _KNOTS
        # Where the classes overlap, since only there do the two parts of a gradient meet.
        overlap = masses[0] * masses[1] / (masses.sum(axis=0) + 1e-300) + 1e-9 * masses.sum(axis=0)
        n_rarer = scores.sum(axis=1).min()
        self.tables[SHAPE] = (shape - overlap @ shape / overlap.sum()) * (n_rarer / (n_rarer + 30))
        if self.top_share < 1:
            way = 1 if self.negative == 0 else -1
            above = masses[self.negative, ::-way].cumsum()[::-way] / masses[self.negative].sum()
            focus = np.clip(np.sqrt(self.top_share / np.maximum(above, 1e-12)), _LEAST_FOCUS, 1)
            # The mean weight stays 1, or else the priors would count for more than the rows.
            self.tables[FOCUS] = focus / (overlap @ focus / overlap.sum())


def never_rises(loss: MarginLoss) -> bool:
    return bool(np.all(loss.derivatives(2 * _KNOTS) <= 0))


N_BUCKETS, N_RECORDS = 2**19, 2**18  # 32 and 16 MiB


def _aligned_zeros(n_words: int) -> Array:
    """So that no bucket, and no pair of records, lies across more cache lines than it must."""
    words = np.zeros(n_words + 32, np.uint32)
    start = -words.ctypes.data % 128 // 4
    return words[start : start + n_words]


class CellTable(Stateful):
    def __init__(self, n_buckets: int) -> None:
        words = _aligned_zeros(n_buckets * LINE)
        self.cells = Buckets(words, words.view(np.float32))

    def means(self, terms: TermSet, fade: float) -> Array:
        """Each cell's lasting mean; 0 if it is unused, or its term has been dropped."""
        priors = np.full(2**16, np.inf)
        priors[terms.ids >> 16] = terms.priors[: len(terms.ids)]
        tags, numbers = (part.reshape(-1, LINE) for part in self.cells)
        weighted, precisions = (
            fade * numbers[:, k : k + WAYS].astype(float) for k in (WEIGHTED_MEAN, PRECISION)
        )
        return np.ravel(weighted / (priors[tags[:, :WAYS] >> 16] + precisions))

    def used(self) -> Evidence:
        return Evidence(*list_cells(self.cells))

    def _get_state(self) -> State:
        return self.used()._asdict()

    def _set_state(self, state: State) -> None:
        (tags, numbers), (places, *saved) = self.cells, Evidence(**state)
        if np.any(places % LINE >= WAYS):
            raise ValueError("the saved cells lie outside their buckets")
        if tags.any():
            tags[:] = 0
        tags[places], numbers[places + WEIGHTED_MEAN], numbers[places + PRECISION] = saved


class RecordTable(Stateful):
    def __init__(self, n_records: int) -> None:
        words = _aligned_zeros((n_records + n_records % 2) * RECORD)
        self.records = Records(words, words.view(np.float32), words.view(np.float64))

    def _get_state(self) -> State:
        tags, numbers, times = self.records
        used = np.flatnonzero(tags[::RECORD]).astype(np.uint32)
        rows = numbers.reshape(-1, RECORD)[used]
        return {
            "places": used,
            "tags": tags[::RECORD][used],
            "counts": rows[:, N_SEEN].copy(),
            "times": times[TIME // 2 :: RECORD // 2][used],
            "means": rows[:, MEANS : MEANS + N_SCALES].copy(),
            "removed": rows[:, REMOVED : REMOVED + N_SCALES].copy(),
        }

    def _set_state(self, state: State) -> None:
        (tags, numbers, times), used = self.records, state["places"]
        if tags.any():
            tags[:] = 0
        rows = numbers.reshape(-1, RECORD)
        tags[::RECORD][used], rows[used, N_SEEN] = state["tags"], state["counts"]
        times[TIME // 2 :: RECORD // 2][used] = state["times"]
        rows[used, MEANS : MEANS + N_SCALES] = state["means"]
        rows[used, REMOVED : REMOVED + N_SCALES] = state["removed"]


KINDS = {"empty": EMPTY, "number": NUMBER, "category": CATEGORY, "text": TEXT, "date": DATE}
MAX_COLUMNS = 4096
N_KNOTS = (5, 30)  # about, at the coarse and the fine level
# The fading effects' time scales: in seconds by the table's clock, or without one in rows.
BY_CLOCK, BY_ROWS = (1800, 6 * 3600, 14 * 86400, 700 * 86400), (2**7, 2**10, 2**13, 2**17)
N_PEERS = 128
NO_PARTS = np.empty((0, 0))


class Posterior(Stateful):
    _fields = stored(
        "kinds",
        "knots",
        "n_knots",
        "has_ids",
        "terms",
        "cells",
        "records",
        "link",
        "totals",
        "peers",
        "new_scores",
        "scores",
        "calibration_totals",
    )
    _kinds_seen: list[str]

    def __init__(self, setup: Setup, link: Link, two_classes: bool) -> None:
        self.columns, self.link, self.two_classes = setup.columns, link, two_classes
        n_columns = setup.width if self.columns is None else len(self.columns.kinds)
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f'features="effects" takes up to {MAX_COLUMNS:,} columns, not {n_columns:,}. Give '
                'it the raw table and no one-hot coding, or use features="linear".'
            )
        self.clock = (
            -1 if self.columns is None or self.columns.clock is None else self.columns.clock
        )
        self.kinds = self._current_kinds() if self.columns else np.full(n_columns, NUMBER)
        self.max_words = (setup.width - n_columns) // max(int(np.sum(self.kinds == TEXT)), 1)
        self.knots, self.n_knots = (
            np.full((n_columns, 2, MAX_KNOTS), np.inf),
            np.zeros((n_columns, 2), np.int64),
        )
        self.has_ids = np.zeros(n_columns, bool)
        self.cells = CellTable(setup.constant("n_buckets", N_BUCKETS))
        self.records = RecordTable(setup.constant("n_records", N_RECORDS))
        scales = BY_ROWS if self.clock < 0 else BY_CLOCK
        taus = [setup.constant(f"time_scale_{k}", float(tau)) for k, tau in enumerate(scales)]
        self._rates = (1 / np.array(taus)).astype(np.float32)
        self.totals = np.zeros(N_TOTALS)
        self.totals[FADE] = 1.0
        self.decay = 1.0 if setup.half_life is None else 2.0 ** (-1 / setup.half_life)
        self.peers = np.zeros((3, 0 if two_classes else setup.constant("n_peers", N_PEERS)))
        # The scores that rows had before they were learned: since the last refresh, and up to it.
        self.new_scores, self.scores = np.zeros((2, 2, N_BINS * two_classes))
        self.calibration_totals = np.zeros((2, 2))  # the class totals that go with those
        self.terms = TermSet()
        self.review(np.empty((0, n_columns)), 0)

    @property
    def class_totals(self) -> Array:
        """A view, as [ROWS or WEIGHT, class]."""
        return self.totals[:4].reshape(2, 2)

    @property
    def is_sorted(self) -> bool:
        """Whether most of a class has come in the present run, which chance cannot explain."""
        run = self.totals.item(RUN)
        if abs(run) < SURPRISE or not self.two_classes:
            return False
        own, other = self.totals.item(int(run > 0)), self.totals.item(int(run < 0))
        return bool(2 * abs(run) > own and abs(run) * other > SURPRISE * (own + other))

    def score(self, X: Rows, parts: Array | None = None) -> Array:
        scores = np.empty(count_rows(X))
        arguments = self.effects, self.stream, X, scores, NO_PARTS if parts is None else parts
        (self.direct.prepared(score_rows, arguments) if len(scores) == 1 else score_rows)(
            *arguments
        )
        return scores

    @property
    def has_followed(self) -> bool:
        return self.columns is None or self.columns.kinds == self._kinds_seen

    def follow_kinds(self) -> bool:
        """True if a column that was empty has taken its kind."""
        if self.columns is None or self.has_followed:
            return False
        kinds, self._kinds_seen = self._current_kinds(), list(self.columns.kinds)
        has_changed = not np.array_equal(kinds, self.kinds)
        self.kinds[:] = kinds
        return has_changed

    def refresh(self, n_new: int) -> None:
        """Learn the priors and the link from the rows since the last refresh."""
        self.terms.learn_priors(n_new)
        if self.two_classes:
            before, now = count_pairs(self.calibration_totals), count_pairs(self.class_totals)
            self.scores *= fading(before, now, self.decay**n_new)
            self.scores += self.new_scores
            self.new_scores[:] = 0.0
            self.link.update(self.scores)
            self.calibration_totals[:] = self.class_totals
        if self.totals[FADE] < 1e-20:
            scale_cells(self.cells.cells, self.totals[FADE])
            self.totals[FADE] = 1.0

    def review(self, sample: Array, n_seen: int) -> None:
        """Move the knots to suit a sample of the rows, and choose the terms anew."""
        for j in np.flatnonzero(np.isin(self.kinds, (NUMBER, TEXT, DATE))).tolist():
            values = np.sort(sample[~np.isnan(sample[:, j]), j])
            for level, limit in enumerate((MAX_COARSE_KNOTS, MAX_KNOTS)):
                old = self.knots[j, level], self.n_knots[j, level]
                self.n_knots[j, level] = place_knots(*old, values, N_KNOTS[level], limit)
            # With fewer values than that, the knots already tell each from the others.
            self.has_ids[j] = self.n_knots[j, 1] > 2 and np.array_equal(values, np.floor(values))
        shares = (self.class_totals[0] + 1) / (self.class_totals[0].sum() + 2)
        entropy = -float(shares @ np.log(shares)) if self.two_classes else math.log(2)
        review(self.terms, self.kinds.tolist(), self.has_ids, n_seen, entropy)
        self.bind()

    def bind(self) -> None:
        """Point the kernels' tuples at the arrays, after any has been replaced."""
        terms, n_lasting = self.terms, len(self.terms.ids)
        sizes = (terms.n_uncounted, terms.n_plain, self.max_words)
        self.effects = Effects(
            Grid(self.kinds, self.knots, self.n_knots),
            Terms(terms.views, terms.ids, terms.priors[:n_lasting], *sizes),
            Tracked(
                terms.tracked, terms.variances[n_lasting:], np.tile(self._rates, len(terms.tracked))
            ),
            self.cells.cells,
            self.records.records,
            terms.evidence,
            self.clock,
        )
        self.stream = EventStream(
            self.totals, self.new_scores, self.link.tables, self.peers, self.decay, self.two_classes
        )
        self.direct = DirectCalls()  # for one row a call
        self._kinds_seen = []

    def _current_kinds(self) -> Array:
        assert self.columns is not None
        kinds = [KINDS[kind] for kind in self.columns.kinds]
        return np.array([CLOCK if j == self.clock else kind for j, kind in enumerate(kinds)])

    def _set_state(self, state: State) -> None:
        n_texts = int(np.sum(self.kinds == TEXT))
        super()._set_state(state)
        terms, n_views = self.terms, view_index(len(self.kinds), 0)
        if (
            terms.views.max(initial=0) >= n_views
            or len(terms.ids) - terms.n_plain != n_texts
            or len(terms.terms) - len(terms.ids) != N_SCALES * len(terms.tracked)
            or not all(0 < view < n_views - 1 for view in terms.tracked[1:].tolist())
            or terms.tracked[:1].tolist() != [0]
            or not 0 <= self.n_knots.min() <= self.n_knots.max() <= MAX_KNOTS
            or not (
                np.isfinite(self.totals).all()
                and self.totals[CREDIT] < 1 <= self.totals[N_TIMES] + 1
            )
        ):
            raise ValueError("the saved terms do not fit the model's columns")
        self.bind()
