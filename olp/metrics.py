"""Held-out measures of a ranking: an AUC or a difference of two, with its interval, and NDCG."""

import math
import warnings
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri

from olp._base.checks import check_choice, check_count
from olp._base.types import Array
from olp._base.vectors import as_codes, as_numbers

__all__ = ["NDCG", "AUCDifference", "AUCInterval", "auc_interval", "compare_auc", "grouped_ndcg"]

# With fewer rows of the rarer class, DeLong's interval misses clearly more often than it claims.
_FEW_ROWS = 50


class AUCInterval(NamedTuple):
    """An AUC and the two ends of its confidence interval."""

    auc: float
    low: float
    high: float


class AUCDifference(NamedTuple):
    """One AUC less another, and the two ends of that difference's confidence interval."""

    difference: float
    low: float
    high: float


class NDCG(float):
    """A mean NDCG: a float that also says how many queries it stands on.

    Attributes
    ----------
    n_queries : int
        Queries in the mean.
    n_skipped : int
        Queries left out, because they have one row or nothing relevant.
    """

    n_queries: int
    n_skipped: int


def auc_interval(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    confidence: float = 0.95,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> AUCInterval:
    """The AUC of one fixed model on held-out rows, with DeLong's confidence interval.

    The interval is asymptotic, and is built on the logit scale so that it stays inside [0, 1].
    Where it is undefined (a class of one row, or no variance, as at an AUC of 1) the wider
    Hoeffding interval ``auc ± sqrt(log(2 / (1 - confidence)) / (2 m))`` takes its place, with
    m the size of the rarer class.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        Any two labels.
    y_score : array-like of shape (n_samples,)
        Higher for the positive class. A tie counts half.
    confidence : float, default=0.95
    pos_label : optional
        The positive class; by default the greater label, as in ``classes_[1]``.
    sample_weight : array-like of shape (n_samples,), optional
        How many rows each one stands for, as in a downsampled file. The interval allows for
        unequal weights, and does not take a weight of 10 for ten independent rows.

    Returns
    -------
    AUCInterval
        The named tuple ``(auc, low, high)``.

    Warns
    -----
    UserWarning
        If DeLong's interval rests on fewer than 50 rows of a class: it is then too narrow.

    Examples
    --------
    >>> auc, low, high = auc_interval([0, 0, 1, 1], [0.1, 0.2, 0.3, 0.4])
    >>> auc, round(low, 3), high
    (1.0, 0.04, 1.0)
    """
    scores = as_numbers(y_score, "y_score")
    rows = _Rows(y_true, pos_label, sample_weight, len(scores))
    wins = rows.wins(scores)
    auc, width = rows.mean(wins), rows.half_width(wins, confidence)
    if width is None:
        width = rows.hoeffding_width(confidence)
        return AUCInterval(auc, max(0.0, auc - width), min(1.0, auc + width))
    width /= auc * (1 - auc)
    return AUCInterval(auc, float(expit(logit(auc) - width)), float(expit(logit(auc) + width)))


def compare_auc(
    y_true: ArrayLike,
    score_a: ArrayLike,
    score_b: ArrayLike,
    *,
    confidence: float = 0.95,
    pos_label: Any = None,
    sample_weight: ArrayLike | None = None,
) -> AUCDifference:
    """The AUC of one fixed model less that of another, with DeLong's paired interval.

    Both models score the same held-out rows, so their errors largely cancel. This can tell two
    models apart although their own intervals overlap. The first is better if ``low`` is above 0.

    Two scores that rank all rows alike differ by exactly 0. Wherever else the interval is
    undefined, Hoeffding's takes its place, twice as wide as in :func:`auc_interval`.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        Any two labels.
    score_a, score_b : array-like of shape (n_samples,)
        Higher for the positive class. A tie counts half.
    confidence, pos_label, sample_weight
        As for :func:`auc_interval`.

    Returns
    -------
    AUCDifference
        The named tuple ``(difference, low, high)``, for a less b.

    Warns
    -----
    UserWarning
        If DeLong's interval rests on fewer than 50 rows of a class: it is then too narrow.

    Examples
    --------
    >>> compare_auc([0, 0, 1, 1], [1, 2, 3, 4], [4, 3, 2, 1]).difference
    1.0
    """
    first = as_numbers(score_a, "score_a")
    second = as_numbers(score_b, "score_b", len(first))
    rows = _Rows(y_true, pos_label, sample_weight, len(first))
    gains = rows.wins(first) - rows.wins(second)
    difference, width = rows.mean(gains), rows.half_width(gains, confidence)
    if width is None:
        ranks = [np.unique(scores, return_inverse=True)[1] for scores in (first, second)]
        width = 0.0 if np.array_equal(ranks[0], ranks[1]) else 2 * rows.hoeffding_width(confidence)
    return AUCDifference(difference, max(-1.0, difference - width), min(1.0, difference + width))


class _Rows:
    """The two classes. An AUC is the mean, over either, of the share of its pairs a row wins."""

    def __init__(self, y_true: ArrayLike, pos_label: Any, weights: Any, n_rows: int) -> None:
        positive = _is_positive(y_true, pos_label, n_rows)
        weights = (
            np.ones(n_rows) if weights is None else as_numbers(weights, "sample_weight", n_rows)
        )
        if weights.min() < 0:
            raise ValueError(f"sample_weight is negative in row {weights.argmin()}")
        self.members = [np.flatnonzero(side & (weights > 0)) for side in (~positive, positive)]
        if not all(map(len, self.members)):
            raise ValueError("AUC needs two classes, but every weight in one of them is zero")
        self.weights = [weights[ids] / weights[ids].max() for ids in self.members]
        # As many rows of equal weight would say as much.
        self.sizes = [float(w.sum() ** 2 / np.square(w).sum()) for w in self.weights]

    def wins(self, scores: Array) -> Array:
        """For each row, the share of the other class that it is rightly ordered with."""
        wins = np.zeros(len(scores))
        orders = [scores[ids].argsort() for ids in self.members]
        ranked = [ids[order] for ids, order in zip(self.members, orders, strict=True)]
        for own, other in ((0, 1), (1, 0)):
            ordered, values = scores[ranked[other]], scores[ranked[own]]
            below = np.append(0.0, self.weights[other][orders[other]].cumsum())
            twice = (
                below[ordered.searchsorted(values)] + below[ordered.searchsorted(values, "right")]
            )
            wins[ranked[own]] = twice / (2 * below[-1]) if own else 1 - twice / (2 * below[-1])
        return wins

    def mean(self, wins: Array) -> float:
        return float(np.average(wins[self.members[1]], weights=self.weights[1]))

    def half_width(self, wins: Array, confidence: float) -> float | None:
        """DeLong's, or None where it is undefined."""
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must lie strictly between 0 and 1, got {confidence!r}")
        sides, rarer = [wins[ids] for ids in self.members], min(self.sizes)
        if rarer < 2 or all(np.ptp(side) < 1e-14 for side in sides):
            return None
        if rarer < _FEW_ROWS:
            kind = "positives" if rarer == self.sizes[1] else "negatives"
            warnings.warn(
                f"With only {int(rarer)} {kind}, this interval misses the true AUC more often "
                f"than its confidence of {confidence:g} says.",
                stacklevel=3,
            )
        mean, variance = self.mean(wins), 0.0
        for side, weights, size in zip(sides, self.weights, self.sizes, strict=True):
            variance += np.square((side - mean) * weights / weights.sum()).sum() * size / (size - 1)
        return float(ndtri((1 + confidence) / 2) * math.sqrt(variance))

    def hoeffding_width(self, confidence: float) -> float:
        return math.sqrt(math.log(2 / (1 - confidence)) / (2 * min(self.sizes)))


def grouped_ndcg(
    y_true: ArrayLike,
    y_score: ArrayLike,
    qid: ArrayLike | None = None,
    *,
    k: int | None = None,
    gain: Literal["linear", "exponential"] = "linear",
) -> NDCG:
    """Normalised discounted cumulative gain, averaged over queries of any sizes.

    The row at rank r (from 1) earns its gain divided by ``log2(r + 1)``. Tied scores earn the
    mean over all their orders, so the order of the rows never matters. Relevance of zero or
    less means "not relevant" and has no gain. A query with nothing relevant, or of one row,
    says nothing about the ranker: it is skipped and counted. If all are, the result is NaN.

    Parameters
    ----------
    y_true : array-like of shape (n_samples,)
        Relevance: any finite numbers.
    y_score : array-like of shape (n_samples,)
        Higher scores rank first.
    qid : array-like of shape (n_samples,), optional
        Each row's query: numbers or strings, in any order. By default all rows are one query.
    k : int, optional
        Count only the first ``k`` ranks.
    gain : {"linear", "exponential"}, default="linear"
        The relevance itself, as in scikit-learn, or ``2**relevance - 1``, as in LETOR,
        LightGBM and XGBoost.

    Returns
    -------
    NDCG
        A float, with the attributes ``n_queries`` and ``n_skipped``.

    Examples
    --------
    >>> score = grouped_ndcg([1, 0, 0, 0], [0.2, 0.1, 0.9, 0.3], ["a", "b", "a", "b"], k=10)
    >>> round(score, 3), score.n_queries, score.n_skipped
    (0.631, 1, 1)
    """
    check_choice("gain", gain, ("linear", "exponential"))
    k = None if k is None else check_count("k", k)
    scores = as_numbers(y_score, "y_score")
    relevance = as_numbers(y_true, "y_true", len(scores)).astype(np.float64)
    queries = (
        np.zeros(len(scores), np.intp) if qid is None else as_codes(qid, "qid", len(scores))[0]
    )
    values = _query_ndcgs(relevance, scores, queries, k, gain)
    if not len(values):
        warnings.warn("NDCG is undefined: no query has two rows and a relevant one.", stacklevel=2)
    result = NDCG(np.mean(values) if len(values) else math.nan)
    result.n_queries, result.n_skipped = len(values), len(np.bincount(queries)) - len(values)
    return result


def _query_ndcgs(
    relevance: Array, scores: Array, queries: Array, k: int | None, gain: str
) -> Array:
    """Of the queries that have two rows and a relevant one."""
    relevance, sizes = relevance.clip(min=0), np.bincount(queries)
    best = np.zeros(len(sizes))
    np.maximum.at(best, queries, relevance)
    counted = (best > 0) & (sizes > 1)
    # NDCG ignores a query's scale, so gains are taken relative to its best: 2**5000 overflows.
    top = np.where(counted, best, np.inf)[queries]
    if gain == "linear":
        gains = relevance / top
    else:
        gains = np.exp2(relevance - top) * -np.expm1(-math.log(2) * relevance)

    earned, ideal = _dcg(gains, scores, queries, k), _dcg(gains, relevance, queries, k)
    return np.asarray(earned[counted] / ideal[counted])


def _dcg(gains: Array, scores: Array, queries: Array, k: int | None) -> Array:
    """Each query's discounted gain. ``queries`` holds the codes 0, 1, ... with none missing."""
    order = np.lexsort((scores, queries))
    gains, scores, queries = gains[order], scores[order], queries[order]
    ranks = np.cumsum(np.bincount(queries))[queries] - np.arange(len(order))
    discounts = 1 / np.log2(ranks + 1.0)
    if k is not None:
        discounts[ranks > k] = 0
    ties = np.cumsum(np.r_[False, (scores[1:] != scores[:-1]) | (queries[1:] != queries[:-1])])
    mean_gains = np.bincount(ties, gains) / np.bincount(ties)
    return np.bincount(queries, mean_gains[ties] * discounts)


def _is_positive(y_true: ArrayLike, pos_label: Any, length: int) -> Array:
    codes, labels = as_codes(y_true, "y_true", length)
    if len(labels) != 2:
        raise ValueError(f"AUC needs exactly two classes, but y_true has {len(labels)}")
    if pos_label is not None and pos_label not in labels:
        raise ValueError(f"pos_label={pos_label!r} is not one of the labels {labels}")
    return np.asarray(codes == labels.index(max(labels) if pos_label is None else pos_label))
