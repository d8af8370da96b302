"""One value a row, such as scores, labels or query ids: read without loss, and compared."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from olp._base.types import Array


def _column(values: Array, name: str, length: int | None) -> Array:
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    if values.ndim != 1 or len(values) == 0:
        raise ValueError(f"{name} must hold one value a row, but has shape {values.shape}")
    if length is not None and len(values) != length:
        raise ValueError(f"{name} has {len(values)} rows, where {length} were expected")
    return values


def as_numbers(values: ArrayLike, name: str, length: int | None = None) -> Array:
    column = _column(np.asarray(values), name, length)
    if column.dtype.kind not in "biufO":
        raise ValueError(f"{name} must hold real numbers, not {column.dtype}")
    # Integers stay as they are: above 2**53, floats would tie them.
    column = column if column.dtype.kind in "iu" else column.astype(np.float64, copy=False)
    if not (finite := np.isfinite(column)).all():
        raise ValueError(f"{name} must be finite, but row {finite.argmin()} is not")
    return column


def as_codes(values: ArrayLike, name: str, length: int) -> tuple[Array, list[Any]]:
    """Number the distinct values from 0. Returns each row's number and the values."""
    # A list stays as objects, because NumPy would merge 1 with "1" and round large integers.
    array = np.asarray(values, dtype=None if hasattr(values, "dtype") else object)
    column = _column(array, name, length)
    if column.dtype.kind == "O":
        seen: dict[Any, int] = {}
        codes = np.fromiter((seen.setdefault(item, len(seen)) for item in column), np.intp, length)
        distinct = list(seen)
    else:
        unique, codes = np.unique(column, return_inverse=True)
        distinct = unique.tolist()
    for code, item in enumerate(distinct):
        # NaN is unequal to itself, and pandas' NA answers with itself.
        if item is None or not isinstance(same := item == item, bool | np.bool_) or not same:
            raise ValueError(f"{name} is missing at row {np.argmax(codes == code)}")
    return codes, distinct


def ordered_share(y: Array, scores: Array, weights: Array | None, qid: Array | None) -> float:
    """Over the pairs of one query with different labels. Tied scores count half."""
    weights = np.ones(len(y)) if weights is None else weights
    queries = np.zeros(len(y), np.int64) if qid is None else as_codes(qid, "qid", len(y))[0]
    levels = np.unique(y, return_inverse=True)[1]
    ranks = np.unique(scores, return_inverse=True)[1]
    right = total = 0.0
    # Two labels first differ at one bit of their ranks. Among the rows that agree on the higher
    # bits, those pairs are a two-class problem.
    for bit in range(int(levels.max()).bit_length()):
        is_high = (levels >> bit) & 1
        groups = np.unique(queries * len(y) + (levels >> (bit + 1)), return_inverse=True)[1]
        cells, cell_of_row = np.unique(groups * len(y) + ranks, return_inverse=True)
        high = np.bincount(cell_of_row, weights * is_high)
        low = np.bincount(cell_of_row, weights * (1 - is_high))
        group_of_cell = cells // len(y)
        low_in_group = np.bincount(group_of_cell, low)
        low_before_group = (low_in_group.cumsum() - low_in_group)[group_of_cell]
        right += float(high @ (low.cumsum() - low / 2 - low_before_group))
        total += float(high @ low_in_group[group_of_cell])
    return right / total if total else float("nan")
