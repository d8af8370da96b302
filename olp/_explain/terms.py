"""A model's shares under the names of the table's columns, and each row's weightiest as reasons."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.checks import check_size
from olp._base.rows import chunks
from olp._base.types import Array, Matrix
from olp._explain.readout import Readout
from olp._models import shares
from olp._models.base import Model
from olp._models.shares import NO_COLUMN, Shares, Term, WordShares, numbered, shares_of, summed
from olp._tables.columns import Columns
from olp._tables.keys import key_of
from olp._tables.slots import WEEKDAYS
from olp._tables.times import date_text

BASELINE = "(baseline)"
_PIECE_ROWS = 4096
_FORMS = {
    shares.VALUE: "{}",
    shares.WORDS: "{}",
    shares.HOUR: "hour of {}",
    shares.WEEKDAY: "weekday of {}",
    shares.LENGTH: "length of {}",
    shares.FREQUENCY: "frequency of {}",
    shares.LATELY: "{}, lately",
    shares.UNCERTAINTY: "(uncertainty)",
}


@dataclass
class Explainer:
    """A model as its user sees it: the score is ``sign`` times the model's plus ``intercept``."""

    model: Model
    columns: Columns | None = None
    names: Sequence[str] | None = None  # of a plain array's columns
    intercept: float = 0.0
    sign: float = 1.0

    def column_name(self, j: int) -> str:
        if j == NO_COLUMN:
            return "(all rows)"
        if self.columns:
            return self.columns.title(j)
        return f"feature {j}" if self.names is None else str(self.names[j])

    def kind(self, j: int) -> str:
        return self.columns.kinds[j] if self.columns else "number"

    def term_name(self, term: Term, values: Sequence[str] | None = None) -> str:
        """Such as "origin, lately", or with a value for each column "origin=ORD, lately"."""
        parts = []
        for k, (j, aspect) in enumerate(term):
            value = f"={values[k]}" if values and j != NO_COLUMN else ""
            parts.append(_FORMS[aspect].format(self.column_name(j) + value))
        return " × ".join(parts)

    def scores(self, X: Matrix, as_of_now: bool = False) -> Array:
        if as_of_now:
            found = self.shares(X, as_of_now)
            return np.asarray(found.baseline + np.ravel(found.values.sum(axis=1)))
        scores = [self.model.score(rows) for _, rows in chunks(X, self.model.setup.sparse)]
        return np.asarray(self.sign * (np.concatenate(scores) + self.intercept))

    def by_name(self, X: Matrix) -> dict[str, Array]:
        """The baseline and each term's share of the scores of these encoded rows."""
        found = self.shares(X)
        assert found.terms is not None
        values = found.values
        if scipy.sparse.issparse(values):
            what = f"The shares of {len(found.terms):,} columns in {X.shape[0]:,} rows"
            check_size(8 * values.shape[0] * values.shape[1], what, "Pass fewer rows, or top=.")
            values = values.toarray()
        named = {BASELINE: found.baseline}
        for term, column in zip(found.terms, values.T, strict=True):
            name = self.term_name(term)
            named[name] = named.get(name, 0.0) + column
        return named

    def shares(self, X: Matrix, as_of_now: bool = False) -> Shares:
        """Of encoded rows. Sparse rows that come from no table get only the terms that they use."""
        model = self.model
        pieces = chunks(X, model.setup.sparse, lambda: _PIECE_ROWS)
        parts = [
            (part.start, self._by_column(shares_of(model, rows, as_of_now)).centred())
            for part, rows in pieces
        ]
        first, blocks = parts[0][1], [part.values for _, part in parts]
        is_sparse, terms = scipy.sparse.issparse(first.values), first.terms
        values: Matrix = scipy.sparse.vstack(blocks, "csr") if is_sparse else np.vstack(blocks)
        if terms is None:
            used = np.unique(values.indices) if is_sparse else np.arange(values.shape[1])
            values, terms = values[:, used], [((j, shares.VALUE),) for j in used.tolist()]
        words = {
            j: WordShares(
                np.concatenate([start + part.words[j].rows for start, part in parts]),
                np.concatenate([part.words[j].keys for _, part in parts]),
                np.concatenate([self.sign * part.words[j].values for _, part in parts]),
            )
            for j in first.words
        }
        baseline = np.concatenate([part.baseline for _, part in parts]) + self.intercept
        return Shares(self.sign * values, self.sign * baseline, terms, None, words)

    def _by_column(self, cells: Shares) -> Shares:
        """Add up the slots of each column."""
        slots = self.columns and self.columns.slots
        if cells.terms is not None or not slots:
            return cells
        read: list[Term] = [((j, shares.VALUE),) for j in slots.numbers]
        sizes, words = [1] * len(read), {}
        for j, block in slots.blocks.items():
            start, kind = sum(sizes), self.kind(j)
            if kind == "date":
                read += [((j, shares.HOUR),), ((j, shares.WEEKDAY),)]
                sizes += [24, block.size - 24]
                continue
            read.append(((j, shares.WORDS if kind == "text" else shares.VALUE),))
            sizes.append(block.size)
            if kind == "text":
                own = scipy.sparse.coo_matrix(cells.values[:, start : start + block.size])
                words[j] = WordShares(own.row, own.col, own.data)
        terms, numbers = numbered(read)
        groups = np.repeat(numbers, sizes)
        means = None if cells.means is None else np.bincount(groups, cells.means, len(terms))
        return Shares(summed(cells.values, groups, len(terms)), cells.baseline, terms, means, words)

    def word_key(self, j: int, key: float) -> float:
        """What stands for a word's key in ``Shares.words``."""
        assert self.columns is not None
        return key % self.columns.slots.blocks[j].size if self.columns.slots else key


MISSING = "(missing)"
_N_WORDS, _MAX_LENGTH = 3, 60


def top_reasons(explainer: Explainer, rows: Readout, n: int) -> dict[str, Array]:
    """``reason_1``, ``share_1`` and so on, and the ``rest`` of each score. No reason is ""."""
    found = explainer.shares(rows.matrix)
    assert found.terms is not None
    chosen, values = _largest(found.values, n)
    reasons = np.full(chosen.shape, "", object)
    places = np.flatnonzero(values)
    places = places[np.argsort(chosen.flat[places], kind="stable")]
    terms, starts = np.unique(chosen.flat[places], return_index=True)
    for t, own in zip(terms.tolist(), np.split(places, starts[1:]), strict=False):
        term, at = found.terms[t], own // n
        if term[0][1] == shares.WORDS and (j := term[0][0]) in found.words:
            names = _word_reasons(explainer, rows, j, found.words[j], at, values.flat[own])
        else:
            names = _value_reasons(explainer, rows, term, at)
        reasons.flat[own] = np.array(names, object)
    table = {}
    for k in range(n):
        table[f"reason_{k + 1}"], table[f"share_{k + 1}"] = reasons[:, k], values[:, k]
    total = found.baseline + np.ravel(found.values.sum(axis=1))
    return table | {"rest": total - values.sum(axis=1)}


def _largest(values: Matrix, n: int) -> tuple[Array, Array]:
    """The terms that are furthest from 0 in each row, and their shares."""
    chosen, largest = np.zeros((values.shape[0], n), np.int64), np.zeros((values.shape[0], n))
    if isinstance(values, np.ndarray):
        order = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :n]
        chosen[:, : order.shape[1]] = order
        largest[:, : order.shape[1]] = np.take_along_axis(values, order, axis=1)
        return chosen, largest
    rows = np.repeat(np.arange(values.shape[0]), np.diff(values.indptr))
    order, ranks = (
        np.lexsort((-np.abs(values.data), rows)),
        np.arange(len(rows)) - values.indptr[rows],
    )
    order, at = order[ranks < n], (rows[ranks < n], ranks[ranks < n])
    chosen[at], largest[at] = values.indices[order], values.data[order]
    return chosen, largest


def _value_reasons(explainer: Explainer, rows: Readout, term: Term, at: Array) -> list[str]:
    if term[0][0] == NO_COLUMN:
        return [explainer.term_name(term)] * len(at)
    each = list(zip(*(_values(explainer, rows, j, aspect, at) for j, aspect in term), strict=True))
    names = {values: explainer.term_name(term, values) for values in set(each)}
    return [names[values] for values in each]


def _values(explainer: Explainer, rows: Readout, j: int, aspect: int, at: Array) -> list[str]:
    kind, values = explainer.kind(j), as_read(rows.column(j)[at], aspect)
    unique, firsts, codes = np.unique(values, return_index=True, return_inverse=True)
    if kind == "category":
        names = [shortened(name) or MISSING for name in rows.names(j, at[firsts])]
    else:
        names = [value_text(value, kind, aspect) for value in unique.tolist()]
    return [names[code] for code in codes.tolist()]


def as_read(values: Array, aspect: int) -> Array:
    """A date's seconds as its hour or weekday, if that is what a term reads."""
    if aspect == shares.HOUR:
        return np.asarray(values // 3600 % 24)
    return (values // 86_400 + 3) % 7 if aspect == shares.WEEKDAY else values


def value_text(value: float, kind: str, aspect: int) -> str:
    if math.isnan(value):
        return MISSING
    if aspect == shares.WEEKDAY:
        return WEEKDAYS[int(value)]
    if kind == "date" and aspect != shares.HOUR:
        return date_text(round(value) * 10**6).removesuffix(" 00:00:00")
    return str(int(value)) if value % 1 == 0 and abs(value) < 2**53 else f"{value:.7g}"


def shortened(name: str) -> str:
    return name if len(name) <= _MAX_LENGTH else name[: _MAX_LENGTH - 1] + "…"


def quoted(word: str) -> str:
    """Only the stand-in for a long number, such as "11 digits", holds a blank."""
    return f"a number of {word}" if " " in word else f'"{shortened(word)}"'


def _word_reasons(
    explainer: Explainer, rows: Readout, j: int, words: WordShares, at: Array, totals: Array
) -> list[str]:
    """The words that push hardest the way that the whole text does."""
    assert explainer.columns is not None
    name, notation = explainer.column_name(j), explainer.columns.used[j].notation
    order = np.argsort(words.rows, kind="stable")
    ends = np.searchsorted(words.rows[order], [at, at + 1]).T.tolist()
    reasons = []
    for text, total, (start, stop) in zip(rows.names(j, at), totals.tolist(), ends, strict=True):
        own = order[start:stop]
        pushes: dict[Any, float] = dict(
            zip(words.keys[own].tolist(), (total * words.values[own]).tolist(), strict=True)
        )
        found = {
            word: pushes.get(explainer.word_key(j, key_of(word)), 0.0)
            for word in notation.word_list(text) or ()
        }
        best = sorted((word for word in found if found[word] > 0), key=lambda word: -found[word])
        listed = ", ".join(quoted(word) for word in best[:_N_WORDS])
        lack = f"{name}, by the words it lacks" if text else f"{name}={MISSING}"
        reasons.append(f"{name} has {listed}" if listed else lack)
    return reasons
