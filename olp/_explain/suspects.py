"""Columns that should not be learned as they are: leaks of the label, and ids read as amounts."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from olp._base.types import Array
from olp._base.vectors import ordered_share
from olp._base.wording import ColumnWarning, some
from olp._explain.readout import Sample
from olp._models.base import Model
from olp._tables.columns import Columns
from olp._tables.kinds import are_scattered
from olp._tables.values import find_columns

_MOST_ERROR, _MOST_ERROR_BY_GAPS = 0.01, 0.05  # of the pairs, in the wrong order
_LEAST_ROWS = 30  # beside those of the commonest label
_N_SCREENED, _N_BINS, _MAX_SUSPECTS = 192, 32, 32
_NAME_OF_IDS = re.compile(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$")


def leaks(sample: Sample, only_perfect: bool) -> dict[int, str]:
    """The columns that alone order nearly all pairs rightly, each with how it does."""
    _, levels, counts = np.unique(sample.y, return_inverse=True, return_counts=True)
    n_rows = sample.n_rows - counts.max(initial=0)
    if n_rows < _LEAST_ROWS or sample.n_columns < 2:
        return {}
    ranks = (counts.cumsum() - counts / 2)[levels] / sample.n_rows

    def error_of(scores: Array) -> float:
        """Raised by its own noise, so that a good column does not pass for a perfect one."""
        right = ordered_share(levels, scores, None, sample.queries)
        error = max(min(right, 1 - right), 0.0)
        return error + math.sqrt(error / n_rows)

    found, most_error = {}, 0.0 if only_perfect else _MOST_ERROR
    for j in _may_leak(sample, ranks):
        values, kind = sample.column(j), sample.columns.kinds[j] if sample.columns else "number"
        is_missing = np.isnan(values)
        if is_missing.any() and error_of(is_missing) < _MOST_ERROR_BY_GAPS:
            found[j] = "by being missing"
        elif min(map(error_of, _readings(sample, j, values, kind, ranks))) <= most_error:
            found[j] = "by its words" if kind == "text" else "by its values"
    return found


def _may_leak(sample: Sample, ranks: Array) -> list[int]:
    """A quick look at few rows: in a leak's order, neighbours have like labels."""
    if sample.columns is not None and set(sample.columns.kinds) != {"number"}:
        if sample.n_columns <= _MAX_SUSPECTS:
            return list(range(sample.n_columns))
        others = [j for j, kind in enumerate(sample.columns.kinds) if kind in ("category", "text")]
    else:
        others = []
    order, half = np.argsort(ranks, kind="stable"), min(_N_SCREENED, sample.n_rows) // 2
    # The lowest and the highest labels in turns, so that tied values tell nothing.
    rows = np.column_stack([order[:half], order[::-1][:half]]).ravel()
    ends = ranks[rows] == np.tile(ranks[rows[:2]], half)
    n_pairs = max(min(ends[::2].sum(), ends[1::2].sum()), _LEAST_ROWS)
    columns, table = _table(sample, rows[: 2 * n_pairs])
    is_high = np.argsort(table, axis=0, kind="stable") % 2
    n_changes = np.count_nonzero(np.diff(is_high, axis=0), axis=0)
    best = np.argsort(n_changes, kind="stable")[:_MAX_SUSPECTS]
    return sorted({*others, *columns[best[n_changes[best] < n_pairs / 3]].tolist()})


def _table(sample: Sample, rows: Array) -> tuple[Array, Array]:
    """Some rows as [row, column], and those columns. Sparse ones that are mostly 0 are left out."""
    if sample.columns is not None:
        table = np.column_stack([sample.column(j)[rows] for j in range(sample.n_columns)])
    else:
        table = sample.some(rows)
    if isinstance(table, np.ndarray):
        return np.arange(sample.n_columns), table
    columns, counts = np.unique(table.indices, return_counts=True)
    columns = columns[3 * counts > len(rows)]
    return columns, table[:, columns].toarray()


def _readings(sample: Sample, j: int, values: Array, kind: str, ranks: Array) -> Iterator[Array]:
    """The scores that one could make of a column."""
    if kind == "category":
        yield _held_out_means(values, ranks)
        return
    if kind == "text":
        rows, keys = sample.words(j)
        codes = np.unique(keys, return_inverse=True)[1]
        if len(codes):
            best = np.abs(np.bincount(codes, ranks[rows] - 0.5)).argmax()
            yield np.bincount(rows[codes == best], minlength=sample.n_rows)
    is_missing = np.isnan(values)
    yield np.where(is_missing, np.inf, values)
    known = np.sort(values[~is_missing])
    cuts = known[np.arange(_N_BINS) * len(known) // _N_BINS] if len(known) else known
    bins = cuts.searchsorted(values) + cuts.searchsorted(values, side="right")
    yield _held_out_means(np.where(is_missing, -1, bins), ranks)
    if kind == "number":  # which may be a code
        yield _held_out_means(values, ranks)


def _held_out_means(keys: Array, ranks: Array) -> Array:
    """For each row, the mean rank of its key's rows in the other folds."""
    codes, folds = np.unique(keys, return_inverse=True)[1], np.empty(len(keys), np.int64)
    folds[np.argsort(ranks, kind="stable")] = np.arange(len(keys)) % 4
    cells = 4 * codes + folds
    sums, counts = (
        np.bincount(codes, part)[codes] - np.bincount(cells, part)[cells]
        for part in (ranks - 0.5, None)
    )
    return np.asarray(sums / (counts + 0.1))


def integer_ids(sample: Sample, names: Sequence[str] | None) -> list[int]:
    """Columns of repeated whole numbers that are named, spread or tied to the label as ids are."""
    columns = sample.columns
    if columns is None and sample.is_sparse:
        return []
    step = max(sample.n_rows // _N_SCREENED, 1)
    table = _table(sample, np.arange(0, sample.n_rows, step))[1]
    is_whole = ~(table > np.floor(table)).any(axis=0) & (2 * (table > 1).sum(axis=0) > len(table))
    _, levels, counts = np.unique(sample.y, return_inverse=True, return_counts=True)
    ranks, found = (counts.cumsum() - counts / 2)[levels], []
    numbers = [j for j in np.flatnonzero(is_whole) if not columns or columns.kinds[j] == "number"]
    for j in map(int, numbers[: 2 * _MAX_SUSPECTS]):
        is_known = ~np.isnan(values := sample.column(j))
        values = values[is_known]
        unique, codes = np.unique(values, return_inverse=True)
        if len(unique) < 3 or len(unique) > 0.9 * len(values) or (unique % 1).any():
            continue
        is_named = names is not None and _NAME_OF_IDS.search(names[j])
        is_scattered = len(unique) < 0.7 * len(values) and are_scattered(values, unique)
        if is_named or is_scattered or _is_jagged(codes, ranks[is_known]):
            found.append(j)
    return found


def _is_jagged(codes: Array, ranks: Array) -> bool:
    """Whether neighbouring values differ in their labels far more than chance or a curve allows."""
    counts = np.bincount(codes)
    means, is_common = np.bincount(codes, ranks) / counts, counts >= 8
    within = np.square(ranks - means[codes]).sum() / (len(ranks) - len(counts))
    counts, means = counts[is_common], means[is_common]
    if len(counts) < 20 or not ranks.var():
        return False
    if abs(np.corrcoef(codes, ranks)[0, 1]) > 0.25:  # ids have no such trend
        return False
    bends = np.square(np.diff(means, 2)) / 6
    chance = within * np.convolve(1 / counts, [1, 4, 1], "valid") / 6
    # Medians, so that a few steps in a smooth effect do not count.
    is_beyond_chance = np.median(bends / (chance + 1e-12)) > 0.455 * (2.5 + 12 / len(bends) ** 0.5)
    return bool(is_beyond_chance and np.median(bends) > 0.455 * 0.05 * ranks.var())


_FIRST_ROWS = 64  # the columns are looked at again after each four times as many
_SETTLED_ROWS = 4**7  # before which a series in time may follow one column by chance


class Suspicions:
    """Names each column once. ``amounts`` are the columns that are known to hold no ids."""

    def __init__(self, n_rows: int, amounts: Iterable[str]) -> None:
        self._put_off(n_rows)
        self._amounts = list(amounts)
        self._leaks: set[int] = set()

    def _put_off(self, n_rows: int) -> None:
        self.due_at: int = max(_FIRST_ROWS, 4 ** ((n_rows.bit_length() + 1) // 2))

    def look(
        self, model: Model, columns: Columns | None, names: Any, is_linear: bool, is_last: bool
    ) -> list[ColumnWarning]:
        """The new warnings. With ``is_last``, these may be all the rows."""
        self._put_off(model.n_seen)
        # Any column of distinct values would tell the label of a row that was sent twice.
        sample, found = Sample(model, columns, with_repeats=False), []
        names = columns.names if columns else names

        def name_of(j: int) -> str:
            return str(j if names is None else names[j])

        is_early = not is_last and model.n_seen < _SETTLED_ROWS
        for j, how in leaks(sample, only_perfect=is_early).items():
            if j not in self._leaks:
                self._leaks.add(j)
                what = f"Feature {j}" if names is None else f"The column {name_of(j)!r}"
                kinds, is_unnamed = {name_of(j): "ignore"}, names is None and sample.is_sparse
                way = "without it" if is_unnamed else f"with columns={kinds}"
                text = (
                    f"{what} alone all but gives the label away, {how}. If it is not known when a "
                    f"row is scored, train afresh {way}."
                )
                found.append(ColumnWarning(text, kinds))
        if is_linear and sample.n_rows:
            whole = list(map(name_of, integer_ids(sample, names)))
            known = find_columns(self._amounts, whole)
            if ids := [name for k, name in enumerate(whole) if k not in known]:
                self._amounts += ids
                kinds = dict.fromkeys(ids, "category")
                text = (
                    f"The column{'s' * (len(ids) > 1)} {some(list(map(repr, ids)))} may hold ids, "
                    "which a linear model takes for amounts. If so, train afresh with "
                    f"columns={kinds}."
                )
                found.append(ColumnWarning(text, kinds))
        return found
