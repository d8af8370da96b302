"""A score as a sum of terms, in the one form in which every family explains itself."""

import functools
import weakref
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.rows import Batch, Rows, count_rows, to_matrix
from olp._base.state import State
from olp._base.types import Array, Matrix
from olp._models.base import Model
from olp._models.ranking import RankingModel

# What a term reads of a column.
VALUE, HOUR, WEEKDAY, LENGTH, WORDS, FREQUENCY, LATELY, UNCERTAINTY = range(8)
NO_COLUMN = -1
Term: TypeAlias = tuple[tuple[int, int], ...]  # columns in rising order, each with what is read


class WordShares(NamedTuple):
    """A text column's share, word by word."""

    rows: Array
    keys: Array
    values: Array


@dataclass
class Shares:
    """A row's score is its ``baseline`` plus its row of ``values``."""

    values: Matrix  # [row, term]
    baseline: Array
    terms: list[Term] | None = None  # None if each cell of an encoded row is a term
    means: Array | None = None  # of each term over the stream, if known and not 0
    words: dict[int, WordShares] = field(default_factory=dict)

    def centred(self) -> "Shares":
        """With each term's mean moved to the baseline, unless that would fill sparse rows."""
        if self.means is None or scipy.sparse.issparse(self.values):
            return self
        baseline = self.baseline + self.means.sum()
        return Shares(self.values - self.means, baseline, self.terms, None, self.words)


@functools.singledispatch
def shares_of(model: Model, X: Rows, as_of_now: bool = False) -> Shares:
    """The scores as sums of terms. A family that is not linear registers its own.

    With ``as_of_now``, old rows are explained as if they came at the present time.
    """
    means = unpack_means(reference_of(model), model.setup.width)
    return Shares(_weighted_cells(model, X), np.zeros(count_rows(X)), means=means)


@functools.singledispatch
def measure_reference(model: Model, X: Rows, weights: Array) -> State:
    """What ``shares_of`` must know of a typical row, from a sample whose weights add up to 1."""
    return pack_means(_weighted_cells(model, X), weights)


@functools.singledispatch
def keep_reference(model: Model) -> None:
    """Call this before ``forget_rows``, if the model is to explain as it does now."""
    model.kept_reference = reference_of(model)


_measured: weakref.WeakKeyDictionary[Model, tuple[tuple[int, int], State]]
_measured = weakref.WeakKeyDictionary()


def reference_of(model: Model) -> State:
    """It is empty if the model holds no rows, and has kept none."""
    if model.kept_reference is not None:
        return model.kept_reference
    moment = model.n_seen, model.n_learned
    if model not in _measured or _measured[model][0] != moment:
        rows, weights = stream_sample(model)
        _measured[model] = moment, measure_reference(model, rows.X, weights) if len(rows) else {}
    return _measured[model][1]


def sampled_rows(model: Model) -> tuple[Batch, Array]:
    """Some rows, good until the next are learned, and those of them most like the stream."""
    if model.reservoir.filled.any():
        return model.reservoir.store.rows(), model.reservoir.held()
    rows = model.buffered()
    if not len(rows) and isinstance(model, RankingModel) and model.pair_sample is not None:
        rows = model.pair_sample.contents()
    return rows, np.arange(len(rows))


def stream_shares(model: Model, y: Array) -> Array:
    """The share of the stream that each sampled row stands for, from their labels."""
    weights = np.ones(len(y))
    if len(model.reservoir.samplers) == 2:  # one buffer a class holds too many of the rare one
        labels = y.astype(np.intp)
        counts = np.bincount(labels, minlength=2).clip(1)
        weights = ((model.class_totals()[0] + 1e-9) / counts)[labels]
    return np.asarray(weights / weights.sum())


def stream_sample(model: Model) -> tuple[Batch, Array]:
    """A copy of the sampled rows, and their shares of the stream."""
    rows, places = sampled_rows(model)
    rows = replace(rows.take(places), query=None if rows.query is None else rows.query[places])
    return rows, stream_shares(model, rows.y)


def summed(values: Matrix, groups: Array, n_groups: int) -> Array:
    """The sum of the columns in each group."""
    members = (np.ones(len(groups)), groups, np.arange(len(groups) + 1))
    sums = values @ scipy.sparse.csr_matrix(members, shape=(len(groups), n_groups))
    return np.asarray(sums.toarray() if scipy.sparse.issparse(sums) else sums)


def numbered(terms: list[Term]) -> tuple[list[Term], Array]:
    """The distinct terms, those of single columns first, and the number of each given one."""
    distinct = sorted(set(terms), key=lambda term: (len(term), term[0][0] == NO_COLUMN, term))
    numbers = {term: k for k, term in enumerate(distinct)}
    return distinct, np.array([numbers[term] for term in terms], np.int64)


def _weighted_cells(model: Model, rows: Rows) -> Matrix:
    """Each cell times its weight. A missing one reads as its column's mean."""
    X, weights = to_matrix(rows, model.setup.width), model.served()
    fills = None if model.scales is None else model.scales.mean
    if not scipy.sparse.issparse(X):
        return (X if fills is None else np.where(np.isnan(X), fills, X)) * weights
    cells = X.data if fills is None else np.where(np.isnan(X.data), fills[X.indices], X.data)
    return scipy.sparse.csr_matrix((cells * weights[X.indices], X.indices, X.indptr), shape=X.shape)


def pack_means(values: Matrix, weights: Array) -> State:
    """The columns' weighted means, without the zeros that a wide model mostly has."""
    means = np.ravel(values.T @ weights)
    return {"terms": np.flatnonzero(means), "means": means[means != 0]}


def unpack_means(reference: State, n_terms: int) -> Array | None:
    if "means" not in reference:
        return None
    return np.bincount(reference["terms"], reference["means"], n_terms)
