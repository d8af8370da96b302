"""Checks of arguments and of sizes, with messages that say what is allowed."""

import contextlib
import math
import numbers
from collections.abc import Collection, Mapping
from typing import Any, TypeVar, cast

import numpy as np

from olp._base.types import Matrix

Choice = TypeVar("Choice")
MAX_REASONS = 10_000


def check_choice(name: str, value: Choice, choices: Collection[Any]) -> Choice:
    if not isinstance(value, str | bool | np.bool_ | None) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}, not {value!r}.")
    return value


def check_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}.")
    return int(value)


def check_reasons(name: str, value: Any) -> int:
    """Each reason takes two columns, even where the model has no term to fill them."""
    if check_count(name, value) > MAX_REASONS:
        raise ValueError(f"{name} may be at most {MAX_REASONS:,}, not {value:,}.")
    return int(value)


def check_number(
    name: str, value: Any, *, low: float = 0.0, high: float = math.inf, closed: bool = False
) -> float:
    """A finite number above ``low`` (or equal to it, if ``closed``) and at most ``high``."""
    number = math.nan
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
    if not (math.isfinite(number) and low <= number <= high and (closed or number > low)):
        limits = f"{'of at least' if closed else 'above'} {low:g}"
        limits += f" and at most {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be a finite number {limits}, not {value!r}.")
    return number


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def is_same(first: Any, second: Any, depth: int = 12) -> bool:
    """Whether two settings are equal in all their parts, such as a user's policy and its copy."""
    if first is second or not depth:
        return True
    if isinstance(first, np.ndarray) or isinstance(second, np.ndarray):
        return np.array_equal(first, second) or repr(first) == repr(second)
    if isinstance(first, Mapping) and isinstance(second, Mapping):
        return first.keys() == second.keys() and all(
            is_same(first[key], second[key], depth - 1) for key in first
        )
    if isinstance(first, list | tuple | range) and isinstance(second, list | tuple | range):
        return len(first) == len(second) and all(
            is_same(*items, depth - 1) for items in zip(first, second, strict=True)
        )
    if type(first) is type(second) and cast(Any, type(first)).__eq__ is object.__eq__:
        with contextlib.suppress(TypeError):  # compare what a copy is made from
            return is_same(first.__reduce_ex__(4)[1:3], second.__reduce_ex__(4)[1:3], depth - 1)
    return bool(np.all(first == second) or (first != first and second != second))


def draw_seed(random_state: Any) -> int:
    """One integer from scikit-learn's kinds of ``random_state``, or from a Generator."""
    if random_state is None:
        random_state = np.random.mtrand._rand  # the generator that np.random.seed controls
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**62, dtype=np.int64))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**62))
    return check_count("random_state, unless it is None or a RandomState,", random_state, least=0)


def as_csr(X: Matrix) -> Matrix:
    """Convert to CSR once the indices are known to be in range: compiled code trusts them."""
    if X.ndim != 2:
        raise ValueError(f"X must be 2-D, not a sparse array of shape {X.shape}.")
    if X.format == "coo":
        _check_indices(X.row, X.shape[0], "row")
        _check_indices(X.col, X.shape[1], "column")
    elif X.format in ("csr", "csc"):
        n_lines, length = X.shape if X.format == "csr" else X.shape[::-1]
        indptr = X.indptr
        if (
            len(indptr) != n_lines + 1
            or indptr[0] != 0
            or indptr[-1] > min(len(X.indices), len(X.data))
            or (indptr[1:] < indptr[:-1]).any()
        ):
            raise ValueError("The sparse matrix is malformed: its indptr does not fit its entries.")
        _check_indices(X.indices[: indptr[-1]], length, "column" if X.format == "csr" else "row")
    else:
        return as_csr(X.tocsr())
    if X.shape[1] >= 2**31:
        raise ValueError(f"X has {X.shape[1]:,} columns; the limit is 2**31 - 1.")
    return X.tocsr()


def _check_indices(indices: Any, length: int, kind: str) -> None:
    if len(indices):
        for index in (indices.min(), indices.max()):
            if not 0 <= index < length:
                raise ValueError(
                    f"The sparse X has an entry in {kind} {index}, outside its {length} {kind}s."
                )


MAX_BYTES = 8 * 2**30


def check_size(n_bytes: float, what: str, way_out: str) -> None:
    """Refuse an allocation above the limit, saying what needed it and what to do instead."""
    if n_bytes > MAX_BYTES:
        raise ValueError(
            f"{what} would take {n_bytes / 2**30:,.1f} GiB of memory, above olp's limit of "
            f"{MAX_BYTES / 2**30:g} GiB. {way_out}"
        )
