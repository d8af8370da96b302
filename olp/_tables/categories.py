"""A fixed number of slots for the values of one text column, however many values come."""

import hashlib
import zlib
from collections.abc import Iterable

import numpy as np
import scipy.sparse as sp

from olp._core.types import Array, Matrix
from olp._tables.cells import Column, distinct, spelled

MAX_NAMED = 8192
_MAX_NAME_LENGTH = 80


class Categories:
    """The first values to come get a slot each, and all others share the rest by a hash.

    A value that was learned never moves, so the encoding does not depend on the calls.
    """

    def __init__(self, n_slots: int, names: Iterable[str] = (), n_named: int | None = None) -> None:
        self.n_slots = n_slots
        self.n_named = n_named or min(3 * n_slots // 4, MAX_NAMED)
        self.names: list[str] = []  # as first spelled
        self._slots: dict[str, int] = {}
        self.learn(names)

    def learn(self, names: Iterable[str]) -> None:
        for name in names:
            if len(self.names) == self.n_named:
                return
            if name.casefold() not in self._slots:
                self._slots[name.casefold()] = len(self.names)
                self.names.append(name)

    def locate(self, names: Iterable[str]) -> Array:
        n_shared = self.n_slots - self.n_named
        slots = [
            self._slots[name]
            if name in self._slots
            else self.n_named + zlib.crc32(name.encode(errors="replace")) % n_shared
            for name in map(str.casefold, names)
        ]
        return np.array(slots, dtype=np.int64)

    def slot_names(self) -> list[str]:
        named = [name or "(missing)" for name in self.names]
        unused = [f"(unused {slot})" for slot in range(len(named), self.n_named)]
        return named + unused + [f"(other {slot})" for slot in range(self.n_slots - self.n_named)]


def category_names(column: Column, missing: frozenset[str]) -> tuple[Array, list[str]]:
    """Each cell's number among the column's values, and their names. Missing is ""."""
    codes, values = distinct(column)
    names = map(spelled, values)
    return codes, ["" if name.casefold() in missing else _short(name) for name in names]


def _short(name: str) -> str:
    folded = name.casefold()
    if len(folded) <= _MAX_NAME_LENGTH:
        return name
    digest = hashlib.sha256(folded.encode(errors="replace")).hexdigest()[:16]
    return f"{folded[: _MAX_NAME_LENGTH - 17]}…{digest}"


def assemble(numbers: Array, hot: Array, width: int, sparse: bool) -> Matrix:
    """Rows that start with ``numbers`` and have a 1 in each of the columns in ``hot``."""
    n_rows, n_numbers = numbers.shape
    if not hot.shape[1]:
        return np.ascontiguousarray(numbers)
    if not sparse:
        rows = np.zeros((n_rows, width))
        rows[:, :n_numbers] = numbers
        np.put_along_axis(rows, hot, 1.0, axis=1)
        return rows
    values = np.hstack([numbers, np.ones(hot.shape)])
    columns = np.hstack([np.broadcast_to(np.arange(n_numbers), numbers.shape), hot])
    starts = np.arange(n_rows + 1) * values.shape[1]
    matrix = sp.csr_matrix((values.ravel(), columns.ravel(), starts), shape=(n_rows, width))
    matrix.eliminate_zeros()
    return matrix
