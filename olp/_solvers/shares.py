"""A score as a sum of terms, in the one form in which every family explains itself."""

from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._core.state import State
from olp._core.types import Array, Matrix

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


def weighted_cells(X: Matrix, weights: Array, fills: Array | None) -> Matrix:
    """Each cell times its weight. A missing one reads as its fill."""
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
