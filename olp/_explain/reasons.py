"""Each row's weightiest terms, with the row's own values in their names."""

import math
from typing import Any

import numpy as np

from olp._base.types import Array, Matrix
from olp._explain.readout import Readout
from olp._explain.terms import Explainer
from olp._models import shares
from olp._models.shares import NO_COLUMN, Term, WordShares
from olp._tables.keys import key_of
from olp._tables.slots import WEEKDAYS
from olp._tables.times import date_text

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
