"""The ranker for graded labels, queries and stated preferences."""

import numbers
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, cast

import numpy as np

from olp._core.batch import Batch, interleave
from olp._core.concordance import ordered_share
from olp._core.state import stored
from olp._core.turns import reads
from olp._core.types import Array, Matrix
from olp._estimators.base import Targets
from olp._estimators.explained import ExplainedEstimator
from olp._estimators.finite import check_values
from olp._estimators.inputs import (
    check_column,
    check_real_target,
    check_weights,
)
from olp._estimators.scoring import RankScoring
from olp._pairing.unpaired import Unpaired
from olp._solvers.ranking import (
    PAIRS,
    QUERIES,
    STREAM,
    RankingSolver,
)
from olp._tables.batches import TableRows, source_for
from olp._tables.sources import Pairs, Source
from olp.buffers._policy import BufferPolicy
from olp.losses._loss import Loss
from olp.trackers._live_ranking import LiveNDCG, LiveRanking


class PairwiseRanker(RankScoring, ExplainedEstimator):
    """Learn a score that orders rows as their labels do, from a stream, in one pass.

    Only the order of the labels matters. With ``qid``, only rows of one query are compared.

    Parameters
    ----------
    features : {"auto", "linear", "effects", "nonlinear"}, default="auto"
        ``"auto"`` is ``"effects"`` for a table with a category, text or date column. It is
        ``"linear"`` for numbers alone, and beside a regret tracker, a loss that rises again such
        as ``"squared"``, or your own ``solver``, ``alpha``, ``norm``, ``radius``, ``eta0``,
        ``average`` or ``n_passes``.
        ``"nonlinear"`` learns on the leaves of trees that it grows from the buffered rows.
    columns : dict, optional
        From a column's name to ``"number"``, ``"category"``, ``"text"``, ``"date"`` or
        ``"ignore"``, or to ``"clock"`` for the date that is the event's time. Other columns get
        their kind from the first call.
    solver : {"adaptive", "olp"}, default="adaptive"
    buffer : {"rsx", "rsx2", "rs", "fifo", "all"} or BufferPolicy, default="rsx"
    buffer_size : int, default=4096
        The rows held in all. A query holds at most 64 of them, and the query that was seen least
        recently is dropped to make room. If queries come interleaved, make it as large as the
        number of rows between a query's first and last.
    loss, eta0, alpha, norm, radius, average, half_life, n_passes, trackers, random_state
        As for :class:`AUCClassifier`.

    Attributes
    ----------
    coef_ : ndarray of shape (n_weights,)
        As for :class:`AUCClassifier`.
    n_queries_evicted_ : int
    features_ : str
        What ``features`` became.
    kinds_ : dict
        Each column's kind. It is ``"empty"`` until the column has a value.
    clock_ : str or None
        The date column that gives each event's time.
    n_samples_seen_, n_features_in_ : int
        A stated pair counts as two rows.
    trackers_ : list
    """

    _fields = stored(has_queries="_has_queries")
    _takes_tables = True
    _unpaired: Unpaired | None = None  # until the first pair, or the warning
    columns: Mapping[Any, str] | None = None  # which older pickles lack

    def __init__(
        self,
        *,
        features: str = "auto",
        columns: Mapping[Any, str] | None = None,
        solver: str = "adaptive",
        buffer: str | BufferPolicy = "rsx",
        buffer_size: int = 4096,
        loss: str | Loss = "logistic",
        eta0: str | float | Callable[[int], float] = "auto",
        alpha: float = 0.0,
        norm: str | float = "l2",
        radius: str | float = "auto",
        average: bool = True,
        half_life: float | None = None,
        n_passes: int = 1,
        trackers: list[Any] | None = None,
        random_state: Any = None,
    ) -> None:
        self.features = features
        self.columns = columns
        self.solver = solver
        self.buffer = buffer
        self.buffer_size = buffer_size
        self.loss = loss
        self.eta0 = eta0
        self.alpha = alpha
        self.norm = norm
        self.radius = radius
        self.average = average
        self.half_life = half_life
        self.n_passes = n_passes
        self.trackers = trackers
        self.random_state = random_state

    def _ranking_solver(self) -> RankingSolver:
        return cast(RankingSolver, self._fitted_solver())

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None) -> Self:
        """Forget everything, then learn these rows in the order given."""
        return self._fit(X, y, sample_weight, qid=_check_queries(qid))

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None) -> Self:
        """Learn the next rows of the stream. How the stream is cut makes no difference.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_rows, n_features)
            A table is a pandas, polars or Arrow one, a list of dicts, or a dict for one row.
        y : array of shape (n_rows,)
            Any real relevance. Higher is better. For a dict, its one number will do.
        sample_weight : array of shape (n_rows,), optional
            A pair weighs the product of its rows' weights.
        qid : array of shape (n_rows,), optional
            Numbers or text, in any order. A query may span calls. Give it in every call or none.
            For a dict, its one id will do.
        """
        qid = [qid] if type(X) is dict and np.isscalar(qid) else qid
        return self._partial_fit(X, y, sample_weight, qid=_check_queries(qid))

    def partial_fit_pairs(self, X_preferred: Any, X_other: Any, sample_weight: Any = None) -> Self:
        """Learn that each row of ``X_preferred`` should outscore the same row of ``X_other``.

        ``sample_weight`` has one weight a pair. Calls may be mixed with ``partial_fit``.
        """
        is_first = self._starts_a_table(X_preferred) or self._starts_a_table(X_other)
        if is_first and not Source(X_preferred).n_rows and not Source(X_other).n_rows:
            return self  # no rows, so no kinds
        with self._continuing() as model:
            if is_first and model is not self:
                model._begin_noting(Pairs(Source(X_preferred), Source(X_other)))
            columns = model._columns_for(X_preferred) or model._columns_for(X_other)
            if columns is None:
                X = model._rows_in_turns(X_preferred, X_other)
            else:
                pairs = Pairs(source_for(X_preferred, columns), source_for(X_other, columns))
                X = TableRows(columns, pairs, model._allows_nan)
            n_pairs = X.shape[0] // 2
            weights = check_weights(sample_weight, n_pairs)
            weights = None if weights is None else np.sqrt(weights).repeat(2)
            model._learn(X, np.tile([0.0, 1.0], n_pairs), weights, are_pairs=True)
        return self

    def _rows_in_turns(self, X_preferred: Any, X_other: Any) -> Matrix:
        preferred = self._check_training_rows(X_preferred, least=0)
        other = self._check_rows(X_other, least=0)
        n_pairs = preferred.shape[0]
        if other.shape[0] != n_pairs:
            raise ValueError(f"X_preferred has {n_pairs} rows, but X_other {other.shape[0]}.")
        check_values(self, preferred, self._allows_nan, "X_preferred")
        check_values(self, other, self._allows_nan, "X_other")
        return interleave(other, preferred)

    def _learn(self, X: Matrix, y: Any, weights: Array | None, **extras: Any) -> None:
        before = self.n_queries_evicted_
        super()._learn(X, y, weights, **extras)
        n_evicted, qid = self.n_queries_evicted_ - before, extras.get("qid")
        # Queries that come together are dropped once each at most, after those already held.
        spare = self._fitted_solver().setup.buffer_size
        if n_evicted > spare and qid is not None and n_evicted > spare + 2 * len(set(qid.tolist())):
            warnings.warn(
                "The queries are so interleaved that most left the buffer before their next row "
                "came, and those pairs were lost. Sort the rows by qid, or raise buffer_size.",
                stacklevel=4,
            )
        if self._unpaired is not None and self._unpaired.is_telling:
            self._check_learned()

    def _start(self, width: int, sparse: bool, seed: int, constants: Mapping[str, Any]) -> None:
        super()._start(width, sparse, seed, constants)
        self._unpaired = Unpaired()

    def _learn_piece(self, batch: Batch, checked: bool) -> None:
        solver, is_first = self._ranking_solver(), not self._ranking_solver().n_seen
        if self._unpaired is not None:
            # A model that was loaded may have met its pairs long ago.
            is_resumed = not is_first and not self._unpaired.n_queries
            if is_resumed or solver.source == PAIRS or self._unpaired.finds_pair(batch):
                self._unpaired = None
        testers = [
            t for t in self.trackers_ if isinstance(t, LiveRanking) and t._source == solver.source
        ]
        for lot in _lots(batch, solver.n_seen) if testers else [batch]:
            for tracker in testers:
                tracker._test(solver, lot)
            super()._learn_piece(lot, checked)

    def _check_learned(self) -> None:
        if self._unpaired is not None and self._unpaired.n_queries:
            warnings.warn(self._unpaired.message(), stacklevel=4)
            self._unpaired = None

    def _check_targets(self, y: Any, n_rows: int, weights: Array | None, **extras: Any) -> Targets:
        y, qid = check_real_target(y, n_rows), extras.get("qid")
        source = PAIRS if extras.get("are_pairs") else STREAM if qid is None else QUERIES
        if qid is not None:
            check_column("qid", qid, n_rows)
        is_idle = not n_rows or (weights is not None and not weights.any())
        if source != STREAM and self._fitted_solver().observers:
            raise ValueError(
                "Regret is defined on pairs drawn from the whole stream, so its trackers cannot "
                "follow queries or stated pairs. LiveNDCG and LivePreferences do."
            )
        if source == STREAM and any(isinstance(t, LiveNDCG) for t in self.trackers_):
            raise ValueError("LiveNDCG measures queries, so give qid or leave the tracker out.")
        if source != PAIRS and not is_idle and self._has_queries == (qid is None):
            began = "with" if self._has_queries else "without"
            raise ValueError(f"This model began {began} qid, so every call must come {began} it.")

        def targets(part: slice) -> Array:
            if not is_idle:
                self._ranking_solver().set_source(source)
                self._has_queries = self._has_queries if source == PAIRS else source == QUERIES
            return np.asarray(y[part])

        return targets

    def _usual_label(self, label: Any, extras: dict[str, Any]) -> float | None:
        if self._unpaired is not None or extras["qid"] is not None:
            return None
        is_stream = self._has_queries is False and self._ranking_solver().source == STREAM
        is_finite = isinstance(label, int | float) and -1e300 < label < 1e300
        return float(label) if is_stream and is_finite else None

    @property
    @reads
    def coef_(self) -> Array:
        """The weights. A linear model's are in the units of its columns."""
        return self._fitted_solver().served()

    @property
    @reads
    def n_queries_evicted_(self) -> int:
        """Queries dropped to make room. Later rows of such a query miss its earlier ones."""
        return self._ranking_solver().queries.n_evicted

    @reads
    def score(self, X: Any, y: Any, sample_weight: Any = None, *, qid: Any = None) -> float:
        """The share of pairs with different labels, within a query, that are in the right order.

        A tie in the scores counts half. With no such pair, the result is NaN.
        """
        scores = self.predict(X)
        y, weights = check_real_target(y, len(scores)), check_weights(sample_weight, len(scores))
        qid = None if qid is None else check_column("qid", _check_queries(qid), len(scores))
        return ordered_share(y, scores, weights, qid)


def _lots(batch: Batch, n_seen: int) -> Iterator[Batch]:
    """Short runs of whole pairs or queries, so that each is tested by a fresh model."""
    query, size, start = batch.query, 2 * max(16, n_seen // 1024), 0
    ends = np.arange(len(batch)) if query is None else np.flatnonzero(query[1:] != query[:-1]) + 1
    ends = np.append(ends, len(batch))
    while start < len(batch):
        stop = int(ends[ends.searchsorted(min(start + size, len(batch)))])
        lot = batch.cut(start, stop)
        lot.position = np.arange(stop - start)
        lot.query = None if query is None else query[start:stop]
        yield lot
        start = stop


def _check_queries(qid: Any) -> Array | None:
    if qid is None:
        return None
    # NumPy would round a list of large integers to floats if their signs differ.
    ids = np.asarray(qid, dtype=object if isinstance(qid, list | tuple) else None)
    ids = check_column("qid", ids, len(ids) if ids.ndim else 1)
    if ids.dtype.kind in "biuU":
        return ids
    if ids.dtype.kind in "mM" and not np.isnat(ids).any():
        return ids.astype("datetime64[ns]" if ids.dtype.kind == "M" else "m8[ns]").astype(np.int64)
    values = ids.astype(str).tolist() if ids.dtype.kind == "S" else ids.tolist()
    for row, value in enumerate(values):
        if not isinstance(value, str | numbers.Real) or value != value:
            raise ValueError(f"qid has {value!r} in row {row}; a query id is text or a number.")
    return np.array(values, dtype=object)
