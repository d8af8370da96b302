"""Test-then-train figures for a ranker: on stated pairs, and within queries."""

import itertools
import math
import zlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from olp._base.checks import check_choice, check_count
from olp._base.repeats import row_keys
from olp._base.rows import Batch
from olp._base.state import State, masked, stored
from olp._base.threads import locked
from olp._base.types import Array
from olp._models.base import Model
from olp._models.ranking import PAIRS, QUERIES, RankingModel
from olp.metrics import _query_ndcgs
from olp.trackers._base import LiveTracker, next_mark

_OPEN_ROWS = 4096  # a query counts as ended once this many rows of others have followed it
_MOST_OPEN_ROWS = 2**16


@dataclass(frozen=True)
class PreferenceReport:
    """What :class:`LivePreferences` has measured. The figures are NaN before the first pair.

    Attributes
    ----------
    n_pairs : int
    accuracy : float
        The share of pairs in which the preferred row scored higher. A tie counts half.
    log_loss : float
        The mean of −ln(p), where p is the probability given to the preferred row.
    recent_accuracy, recent_log_loss : float
        The same over the last ``window`` pairs.
    """

    n_pairs: int
    accuracy: float
    log_loss: float
    recent_accuracy: float
    recent_log_loss: float

    def __str__(self) -> str:
        return (
            f"live accuracy {self.accuracy:.4f} and log loss {self.log_loss:.4f}, recently "
            f"{self.recent_accuracy:.4f} and {self.recent_log_loss:.4f}; {self.n_pairs:,} pairs"
        )


@dataclass(frozen=True)
class NDCGReport:
    """What :class:`LiveNDCG` has measured. The figures are NaN before the first query.

    Attributes
    ----------
    n_queries : int
        Those that have two rows and a relevant one. Others say nothing of the ranker.
    ndcg : float
    recent_ndcg : float
        Over the last ``window`` queries.
    """

    n_queries: int
    ndcg: float
    recent_ndcg: float

    def __str__(self) -> str:
        return (
            f"live NDCG {self.ndcg:.4f}, recently {self.recent_ndcg:.4f}; "
            f"{self.n_queries:,} queries"
        )


class LiveRanking(LiveTracker):
    """Running means of some figures. The ranker has it test rows before it learns them."""

    _fields = stored(sums="_sums")
    _growing: ClassVar[tuple[str, ...]] = ("recent", "history")
    _tests_rows = True
    _source: str  # the kind of rows that it measures
    _n_figures: int
    _report_type: type
    window: int

    @locked
    def report(self) -> Any:
        """The figures for every row so far."""
        self._check_started()
        return self._as_report(self._entry(self._unsettled()))

    def _start(self, model: Model, two_classes: bool) -> None:
        if not isinstance(model, RankingModel):
            raise ValueError(f"{type(self).__name__} is for PairwiseRanker.")
        self._allocate()

    def _allocate(self) -> None:
        check_count("window", self.window)
        n = self._n_figures
        self._sums, self._recent = np.zeros(1 + n), np.empty((0, n))
        self._entries, self._is_started = np.empty((0, 1 + 2 * n)), True

    def _tests(self, model: Model) -> bool:
        """Whether the rows that are about to be learned are of the kind that it measures."""
        return isinstance(model, RankingModel) and model.source == self._source

    def _test(self, model: Any, batch: Batch) -> None:
        raise NotImplementedError

    def _unsettled(self) -> Array:
        return self._recent[:0]

    def _add(self, figures: Array) -> None:
        """One row of figures for each pair or query."""
        mark = next_mark(int(self._sums[0]), 4)
        self._sums += [len(figures), *figures.sum(axis=0)]
        self._recent = np.concatenate([self._recent, figures])[-self.window :]
        if self._sums[0] >= mark:
            self._entries = np.vstack([self._entries, self._entry(figures[:0])])

    def _entry(self, more: Array) -> Array:
        count, recent = self._sums[0] + len(more), np.concatenate([self._recent, more])
        if not count:
            return np.array([0.0] + [math.nan] * 2 * self._n_figures)
        means = (self._sums[1:] + more.sum(axis=0)) / count
        return np.array([count, *means, *recent[-self.window :].mean(axis=0)])

    def _as_report(self, entry: Array) -> Any:
        return self._report_type(int(entry[0]), *entry[1:].tolist())

    def _set_lone_state(self, state: State) -> None:
        self._allocate()
        self._set_state(state)


class LivePreferences(LiveRanking):
    """Accuracy and log loss of a :class:`olp.PairwiseRanker` on pairs that it had not yet learned.

    It measures the pairs given to ``partial_fit_pairs``. A long call is tested and learned in lots
    of about a 500th of the stream so far, so the figures depend a little on how calls are cut.
    The model does not. Sample weights are ignored, and so is a pair that is sent again.

    Parameters
    ----------
    window : int, default=1000
        The pairs behind the recent figures.

    Examples
    --------
    >>> from olp import PairwiseRanker
    >>> winners, losers = [{"player": "Ann"}] * 500, [{"player": "Bo"}] * 500
    >>> ranker = PairwiseRanker(trackers=[LivePreferences()]).partial_fit_pairs(winners, losers)
    >>> ranker.trackers_[0].report().accuracy > 0.95
    True
    """

    __module__ = "olp.trackers"
    _source, _n_figures, _report_type = PAIRS, 2, PreferenceReport

    def __init__(self, *, window: int = 1000) -> None:
        self.window = window

    def _test(self, model: Any, batch: Batch) -> None:
        # The same two rows in either order are twins, and the order is their label.
        other, preferred = row_keys(batch.X).reshape(-1, 2).T
        order = 1.0 * (other < preferred)
        is_new = ~self._find_repeats(other + preferred, order)
        self._add(preference_figures(model.preferences(batch.X)[is_new]))


def preference_figures(log_odds: Array) -> Array:
    """Of each pair, from the log-odds of its preferred row: whether it is right, and its loss."""
    return np.column_stack([(np.sign(log_odds) + 1) / 2, np.logaddexp(0.0, -log_odds)])


class LiveNDCG(LiveRanking):
    """The NDCG of a :class:`olp.PairwiseRanker` on queries that it had not yet learned.

    Give each query's rows together, in one call. Where they are apart, the later ones are scored
    after the earlier ones were learned, which can flatter the model. A long call is tested and
    learned in lots of about a 500th of the stream so far. Sample weights are ignored, and so is
    a row that is sent again.

    Parameters
    ----------
    k : int, optional
    gain : {"linear", "exponential"}, default="linear"
        As for :func:`olp.metrics.grouped_ndcg`.
    window : int, default=1000
        The queries behind ``recent_ndcg``.
    """

    __module__ = "olp.trackers"
    _fields = stored(ids="_ids", rows="_rows")
    _growing = (*LiveRanking._growing, "rows")
    _source, _n_figures, _report_type = QUERIES, 1, NDCGReport

    def __init__(self, *, k: int | None = None, gain: str = "linear", window: int = 1000) -> None:
        self.k = k
        self.gain = gain
        self.window = window

    def _allocate(self) -> None:
        super()._allocate()
        check_choice("gain", self.gain, ("linear", "exponential"))
        if self.k is not None:
            check_count("k", self.k)
        # Of the queries that may yet go on: each row's id, and its relevance and score.
        self._ids: list[Any] = []
        self._rows = np.empty((0, 2))

    def _test(self, model: Any, batch: Batch) -> None:
        assert batch.query is not None
        ids = masked(batch.query.tolist())
        salts = {name: zlib.crc32(str(name).encode(errors="replace")) for name in set(ids)}
        keys = row_keys(batch.X) * np.array([2 * salts[name] + 1 for name in ids], np.uint64)
        # A query may well hold equal rows. They are tested together, before any is learned.
        _, firsts, twins = np.unique(keys, return_index=True, return_inverse=True)
        is_new = ~self._find_repeats(keys[firsts], batch.y[firsts])[twins]
        self._ids += itertools.compress(ids, is_new)
        self._rows = np.concatenate([self._rows, np.c_[batch.y, model.score(batch.X)][is_new]])
        if len(self._ids) % _OPEN_ROWS >= is_new.sum() or len(self._ids) < 2 * _OPEN_ROWS:
            return
        queries = self._queries()
        is_open = np.isin(queries, queries[-_OPEN_ROWS:]) & (len(queries) < _MOST_OPEN_ROWS)
        self._add(self._figures(self._rows[~is_open], queries[~is_open]))
        self._ids = [self._ids[row] for row in np.flatnonzero(is_open).tolist()]
        self._rows = self._rows[is_open]

    def _set_state(self, state: State) -> None:
        super()._set_state(state | {"ids": masked(state["ids"])})

    def _queries(self) -> Array:
        numbers: dict[Any, int] = {}
        return np.array([numbers.setdefault(name, len(numbers)) for name in self._ids], np.intp)

    def _unsettled(self) -> Array:
        return self._figures(self._rows, self._queries())

    def _figures(self, rows: Array, queries: Array) -> Array:
        if not len(rows):
            return np.empty((0, 1))
        codes = np.unique(queries, return_inverse=True)[1]
        return _query_ndcgs(rows[:, 0], rows[:, 1], codes, self.k, self.gain)[:, None]
