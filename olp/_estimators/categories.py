"""TableEncoder's slots for the values of one column: a fixed number, however many come."""

import hashlib
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp

from olp._base.types import Array, Matrix
from olp._tables import arrays, times
from olp._tables.arrays import Column
from olp._tables.slots import MAX_NAMED
from olp._tables.values import NESTED, Notation, spelled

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

    def read(self, column: Column, name: str, notation: Notation) -> tuple[Array, list[str]]:
        """Each cell's number among the column's values, and their names. Missing is ""."""
        codes, values = arrays.distinct(column)
        # A time may have been learned in any zone.
        known = self.names if arrays.is_time(column) else []
        instants = {times.read_date(text.casefold()): text for text in known}
        names = []
        for code, value in enumerate(values):
            if type(value) in NESTED:
                raise notation.refusal("category", name, int((codes == code).argmax()), value)
            forms = [_short(spelled(form)) for form in _forms(value)]
            if instants and value != "":
                forms.append(instants.get(times.microseconds(value), forms[0]))
            text = next((form for form in forms if form.casefold() in self._slots), forms[0])
            names.append("" if text.casefold() in notation.missing else text)
        return codes, names

    def slot_names(self) -> list[str]:
        named = [name or "(missing)" for name in self.names]
        unused = [f"(unused {slot})" for slot in range(len(named), self.n_named)]
        return named + unused + [f"(other {slot})" for slot in range(self.n_slots - self.n_named)]


def _forms(value: Any) -> list[Any]:
    """How a value is named, and then how a stored encoder may have named it."""
    if isinstance(value, np.float32 | np.float16):
        return [value, float(value)]
    if isinstance(value, bytes):
        return [str(value), value]
    if isinstance(value, np.timedelta64):
        text = str(pd.Timedelta(value))
        short = text.removeprefix("0 days ").removesuffix(" 00:00:00")
        short = short.replace("days", "day") if short.startswith("1 days") else short
        return [text, short, str(pd.Timedelta(value).to_pytimedelta())]
    return [value]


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
