"""Class labels of any type, numbered in the order in which they first appear.

That order is known as soon as a row arrives. Sorted order is not: a stream may show one class
for a million rows.
"""

import copy
import numbers
from typing import Any

import numpy as np

from olp._base.state import Stateful, stored
from olp._base.types import Array


class Labels(Stateful):
    """Never changed in place, so that a refused call can simply drop the longer list."""

    _fields = stored("seen", "declared", "dtype")

    def __init__(self) -> None:
        self.seen: list[Any] = []
        self.declared: list[Any] | None = None
        self.dtype: str | None = None  # of the first labels, which `classes` keeps

    @property
    def classes(self) -> Array:
        """Sorted, as scikit-learn has them."""
        values = sorted(self.declared or self.seen)
        if self.dtype is None or np.dtype(self.dtype).kind == "U":
            return np.array(values)
        typed = np.array(values, dtype=object).astype(self.dtype)
        return typed if typed.tolist() == values else np.array(values)

    def declare(self, classes: Any) -> "Labels":
        array = np.asarray(classes).ravel()
        array = array.astype(object) if array.dtype.kind == "T" else array
        declared = sorted(Labels().extended(array).seen)
        if declared == self.declared:
            return self
        if self.declared is not None or not set(self.seen) <= set(declared):
            raise ValueError(
                f"classes={declared} is not the same as before: {self.classes.tolist()}."
            )
        return self._with(self.seen, declared, array)

    def united(self, other: "Labels") -> "Labels":
        """These labels, then the other's."""
        try:
            labels = self if other.declared is None else self.declare(other.classes)
            united = copy.copy(labels.extended(np.array(other.seen, dtype=object)))
        except ValueError as error:
            classes = " and ".join(str(side.classes.tolist()[:10]) for side in (self, other))
            raise ValueError(f"The classes {classes} do not go together: {error}") from None
        united.dtype = labels.dtype or other.dtype
        return united

    def extended(self, y: Array, counted: Array | None = None) -> "Labels":
        """These labels and the new ones in ``y``, or in the rows of it that are ``counted``."""
        codes = self._codes(y)
        if not len(codes) or codes.min() >= 0:
            return self
        first_rows: dict[Any, int] = {}
        unknown = codes < 0
        if y.dtype.kind == "f" and np.isnan(y).any():
            _check_label(np.nan, int(np.isnan(y).argmax()))
        if counted is not None:
            unknown &= counted
        # A few passes settle the usual case of a few classes, without a sort.
        while y.dtype.kind != "O" and len(first_rows) < 4 and unknown.any():
            row = int(unknown.argmax())
            first_rows[y[row].item()] = row
            unknown &= y != y[row]
        rows = unknown.nonzero()[0]
        for value, row in zip(y[rows].tolist(), rows.tolist(), strict=True):
            first_rows.setdefault(value, row)
        new = [_check_label(value, row) for value, row in first_rows.items()]
        if len({isinstance(value, str) for value in [*self.seen, *new]}) > 1:
            raise ValueError(f"y mixes text and numbers: {[*self.seen, *new][:5]}.")
        for value in new:
            if self.declared is not None and value not in self.declared:
                raise ValueError(
                    f"y has the label {value!r} in row {first_rows[value]}, which is not among "
                    f"classes={self.declared}."
                )
        return self._with([*self.seen, *new], self.declared, y)

    def encode(self, y: Array) -> Array:
        """Each label's number as a float, or -1 for one that has not been seen."""
        return self._codes(y).astype(np.float64)

    def decode(self, codes: Array) -> Array:
        ranks = {value: rank for rank, value in enumerate(self.classes.tolist())}
        places = np.array([ranks[value] for value in self.seen], np.intp)
        return np.asarray(self.classes[places[codes.astype(np.intp)]])

    def _codes(self, y: Array) -> Array:
        if len(y) < 32 or y.dtype.kind == "O" or len(self.seen) > 8:
            numbering = {value: code for code, value in enumerate(self.seen)}
            return np.array([numbering.get(value, -1) for value in y.tolist()], np.int64)
        codes = np.full(len(y), -1, np.int8)
        for code, value in enumerate(self.seen):
            codes += (y == value).view(np.int8) * np.int8(code + 1)
        return codes

    def _with(self, seen: list[Any], declared: list[Any] | None, example: Array) -> "Labels":
        labels = Labels()
        labels.seen, labels.declared = seen, declared
        labels.dtype = self.dtype or example.dtype.str
        return labels


def _check_label(value: Any, row: int) -> Any:
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, str | numbers.Integral):
        return value
    if isinstance(value, float) and value.is_integer():
        return value
    if isinstance(value, float) and not np.isfinite(value):
        raise ValueError(f"y has {'NaN' if np.isnan(value) else 'an infinity'} in row {row}.")
    kind = "continuous" if isinstance(value, float) else "unknown"
    raise ValueError(
        f"Unknown label type: {kind}. y has {value!r} in row {row}, but a class is text, a whole "
        "number or a boolean."
    )
