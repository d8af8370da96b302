"""Held-out measures of a ranking: AUC with its interval, and NDCG over queries."""

import math
import warnings
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit, logit, ndtri

from olp._core.checks import check_choice, check_count
from olp._core.types import Array
from olp._core.vectors import as_codes, as_numbers

__all__ = ["NDCG", "AUCInterval", "auc_interval", "grouped_ndcg"]

# With fewer rows of the rarer class, DeLong's interval misses clearly more often than it claims.
_FEW_ROWS = 50


class AUCInterval(NamedTuple):
    """An AUC and the two ends of its confidence interval."""

    auc: float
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
    y_true: ArrayLike, y_score: ArrayLike, *, confidence: float = 0.95, pos_label: Any = None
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
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie strictly between 0 and 1, got {confidence!r}")
    scores = as_numbers(y_score, "y_score")
    positive = _is_positive(y_true, pos_label, len(scores))
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    beaten, beaten_by = _share_below(negatives, positives), 1 - _share_below(positives, negatives)
    auc, rarer = float(beaten.mean()), min(len(positives), len(negatives))

    if rarer < 2 or (np.ptp(beaten) == 0 and np.ptp(beaten_by) == 0):
        width = math.sqrt(math.log(2 / (1 - confidence)) / (2 * rarer))
        return AUCInterval(auc, max(0.0, auc - width), min(1.0, auc + width))
    if rarer < _FEW_ROWS:
        kind = "positives" if rarer == len(positives) else "negatives"
        warnings.warn(
            f"With only {rarer} {kind}, this interval misses the true AUC more often than its "
            f"confidence of {confidence:g} says.",
            stacklevel=2,
        )
    variance = beaten.var(ddof=1) / len(beaten) + beaten_by.var(ddof=1) / len(beaten_by)
    width = ndtri((1 + confidence) / 2) * math.sqrt(variance) / (auc * (1 - auc))
    return AUCInterval(auc, float(expit(logit(auc) - width)), float(expit(logit(auc) + width)))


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
    relevance = as_numbers(y_true, "y_true", len(scores)).astype(np.float64).clip(min=0)
    queries = (
        np.zeros(len(scores), np.intp) if qid is None else as_codes(qid, "qid", len(scores))[0]
    )

    sizes = np.bincount(queries)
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
    if not counted.any():
        warnings.warn("NDCG is undefined: no query has two rows and a relevant one.", stacklevel=2)
    result = NDCG(np.mean(earned[counted] / ideal[counted]) if counted.any() else math.nan)
    result.n_queries, result.n_skipped = int(counted.sum()), int((~counted).sum())
    return result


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


def _share_below(ordered: Array, values: Array) -> Array:
    """The share of ``ordered`` below each value, ties counting half."""
    twice = ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right")
    return np.asarray(twice / (2 * len(ordered)))


def _is_positive(y_true: ArrayLike, pos_label: Any, length: int) -> Array:
    codes, labels = as_codes(y_true, "y_true", length)
    if len(labels) != 2:
        raise ValueError(f"AUC needs exactly two classes, but y_true has {len(labels)}")
    if pos_label is not None and pos_label not in labels:
        raise ValueError(f"pos_label={pos_label!r} is not one of the labels {labels}")
    return np.asarray(codes == labels.index(max(labels) if pos_label is None else pos_label))
