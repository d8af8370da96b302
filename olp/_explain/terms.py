"""A model's shares by the table's own columns, and under their names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.checks import check_size
from olp._base.rows import chunks
from olp._base.types import Array, Matrix
from olp._models import shares
from olp._models.base import Model
from olp._models.shares import NO_COLUMN, Shares, Term, WordShares, numbered, shares_of, summed
from olp._tables.columns import Columns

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
