"""Dicts as rows."""

from collections.abc import Mapping
from typing import Any

_PLAIN = (str, float, int)


def as_records(X: Any) -> Any:
    """The rows, if X is a dict or a list of dicts, and otherwise None."""
    if isinstance(X, list | tuple):
        return X if X and isinstance(X[0], Mapping) else None
    # One kind of sparse matrix is a dict.
    return [X] if type(X) is dict or (isinstance(X, Mapping) and not hasattr(X, "shape")) else None


def flattened(record: Any, row: int, prefix: str = "") -> dict[str, Any]:
    """With ``{"a": {"b": 1}}`` as ``{"a.b": 1}``."""
    if type(record) is not dict and not isinstance(record, Mapping):
        raise ValueError(f"Row {row} is a {type(record).__name__}, but the first row is a dict.")
    if prefix.count(".") > 100:
        raise ValueError(f"Row {row} is nested more than 100 levels deep.")
    flat: dict[str, Any] = {}
    n_cells = 0
    for key, value in record.items():
        if type(value) not in _PLAIN and isinstance(value, Mapping):
            inner = flattened(value, row, f"{prefix}{key}.")
            flat.update(inner)
            n_cells += len(inner)
        else:
            flat[f"{prefix}{key}"] = value
            n_cells += 1
        if len(flat) < n_cells:
            raise ValueError(f"Row {row} gives a column twice, the second time under {key!r}.")
    return flat


def refuse_columns_of_lists(record: Mapping[Any, Any]) -> None:
    if len(record) > 1 and all(type(value) is list for value in record.values()):
        raise ValueError("A dict is one row. For a dict of lists, pass pandas.DataFrame(X).")
