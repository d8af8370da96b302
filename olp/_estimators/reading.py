"""From whatever a caller passes as X to a model's rows.

A dict is read in plain Python, a table a column at a time, and an array is only checked. Arrow
and scikit-learn are imported once an input needs them, so that a ``Scorer`` starts quickly.
"""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.checks import as_csr
from olp._base.rows import Rows, to_matrix
from olp._base.types import Array, Matrix
from olp._estimators.fitted import Fitted
from olp._explain.readout import Readout
from olp._tables.columns import Columns, Encoded
from olp._tables.records import Event, as_records, encode_record, names_in, read_event, read_records


def read_rows(fitted: Fitted, X: Any, least: int) -> Any:
    """A matrix or ``TableRows`` of the model's columns. Its values are not looked at."""
    if isinstance(X, Encoded):
        return X.rows
    if fitted.columns is None and type(X) is np.ndarray:
        return check_matrix(fitted, X, least)
    if fitted.columns is not None and fitted.columns.is_encoded(X):
        return as_csr(X)
    from olp._tables import batches

    if (columns := columns_for(fitted, X)) is not None:
        source = batches.with_rows(batches.source_for(X, columns), least)
        return batches.TableRows(columns, source, fitted.allows_nan)
    return check_matrix(fitted, X, least)


def is_table_rows(rows: Any) -> bool:
    """Whether ``read_rows`` gave ``TableRows``. To ask by that class would import Arrow."""
    return hasattr(rows, "to_score")


def columns_for(fitted: Fitted, X: Any) -> Columns | None:
    """None if X is to be taken as an array."""
    if fitted.columns is not None or fitted.names is None:
        return fitted.columns
    if type(X) is dict:
        return fitted.plain_columns
    from olp._tables import sources

    by_name = sources.is_raw(X) if fitted.checks_order else sources.is_table(X)
    return fitted.plain_columns if by_name and not sources.is_all_times(X) else None


def _columns_for_dict(fitted: Fitted, X: Any) -> Columns | None:
    """The columns, if X is a dict that can take the short way through them."""
    if type(X) is not dict or not fitted.allows_nan:
        return None
    columns = fitted.columns or columns_for(fitted, X)
    return columns if columns and columns.sparse == fitted.model.setup.sparse else None


def dict_to_score(fitted: Fitted, X: Any) -> Rows | None:
    """None leaves X to ``read_rows``."""
    columns = _columns_for_dict(fitted, X)
    return None if columns is None else encode_record(columns, X)


def dict_to_learn(fitted: Fitted, X: Any) -> Event | None:
    """None leaves X to ``read_rows``."""
    columns = _columns_for_dict(fitted, X)
    return None if columns is None else read_event(columns, X)


def encoded_rows(fitted: Fitted, X: Any) -> Matrix:
    """Rows to predict on, checked, as one matrix."""
    X = read_rows(fitted, X, least=1)
    if not is_table_rows(X):
        check_values(fitted, X)
        return X
    pieces = list(X.to_score(fitted.model.n_seen))
    if isinstance(pieces[0], np.ndarray):
        return np.vstack(pieces)
    return scipy.sparse.vstack(pieces, format="csr")


def readouts(fitted: Fitted, X: Any) -> Iterator[Readout]:
    """Rows to explain, a piece at a time, each with its own cells."""
    if (columns := _columns_for_dict(fitted, X)) is not None:
        row = to_matrix(encode_record(columns, X), columns.width)
        names_at = functools.partial(names_in, columns, [X])
        yield Readout(fitted.columns, row, read_records(columns, [X]), names_at)
    elif is_table_rows(X := read_rows(fitted, X, least=1)):
        yield from (Readout(fitted.columns, *piece) for piece in X.to_explain())
    else:
        check_values(fitted, X)
        yield Readout(fitted.columns, X)


def kinds_of(fitted: Fitted) -> dict[str, str]:
    if fitted.columns is None:
        names = range(fitted.n_features) if fitted.names is None else fitted.names
        return dict.fromkeys(map(str, names), "number")
    kinds = {field.name: field.kind for field in fitted.columns.fields}
    is_named = "clock" in (fitted.settings.get("columns") or {}).values()
    return kinds | {str(clock_of(fitted)): "clock"} if is_named else kinds


def clock_of(fitted: Fitted) -> str | None:
    columns = fitted.columns
    return None if columns is None or columns.clock is None else columns.names[columns.clock]


# Arrays and sparse matrices. A refusal names the row and the column.

# These are converted piece by piece later on; anything else becomes float64 at once.
_NUMERIC = [np.dtype(code) for code in "dfebBhHiIlLqQ?"]


def check_matrix(fitted: Fitted, X: Any, least: int) -> Matrix:
    """A numeric array or a CSR matrix of the model's columns. Its values are not looked at."""
    X = as_array(X)
    if is_clean(fitted, X) and X.shape[0] >= least:
        return X
    if fitted.names is None and as_records(X):
        raise ValueError(
            "This model learned from an array, so its columns have no names. Give each row as a "
            "list of numbers."
        )
    _check_column_order([] if fitted.names is None else list(fitted.names), X)
    seen: dict[str, Any] = {"n_features_in_": fitted.n_features}
    if fitted.checks_order and fitted.names is not None:
        seen["feature_names_in_"] = fitted.names
    X = X if fitted.checks_order or hasattr(X, "tocsr") else np.asanyarray(X)
    return _validate(fitted.kind, X, least, seen)[0]


def first_matrix(kind: str, X: Any, least: int) -> tuple[Matrix, Array | None]:
    """The same for a first call. It also gives the columns' names."""
    from olp._tables.sources import is_plain_frame

    if is_plain_frame(X) and len(X) >= least:  # scikit-learn's checks take a fifth of a short fit
        return X.to_numpy(), np.array(X.columns, dtype=object)
    return _validate(kind, as_array(X), least, {})


def as_array(X: Any) -> Any:
    """Sparse rows as CSR, and a list of rows of numbers as an array, so that both may be clean."""
    if hasattr(X, "tocsr"):
        return as_csr(X)
    if type(X) is list and not as_records(X) and (array := np.asarray(X)).dtype in _NUMERIC:
        return array
    return X


def is_clean(fitted: Fitted, X: Any) -> bool:
    """Whether X can go round scikit-learn's checks, which take longer than learning a row."""
    return bool(
        (type(X) is np.ndarray or hasattr(X, "tocsr"))
        and X.shape[1:] == (fitted.n_features,)
        and X.dtype in _NUMERIC
        and (fitted.names is None or not fitted.checks_order)
    )


def _validate(kind: str, X: Any, least: int, seen: dict[str, Any]) -> tuple[Matrix, Array | None]:
    from sklearn.utils.validation import validate_data

    stand_in = _stand_in(kind)()
    vars(stand_in).update(seen)
    X = validate_data(
        stand_in,
        X.astype(np.float64).filled(np.nan) if np.ma.is_masked(X) else X,
        reset=not seen,
        accept_sparse="csr",
        dtype=_NUMERIC,
        ensure_all_finite=False,
        ensure_min_samples=least,
    )
    return X, getattr(stand_in, "feature_names_in_", None)


@functools.cache
def _stand_in(kind: str) -> type:
    """scikit-learn's checks write to an estimator, and a refused call must not change ours."""
    from sklearn.base import BaseEstimator

    return type(kind, (BaseEstimator,), {})


def _check_column_order(fitted: list[str], X: Any) -> None:
    given = getattr(X, "columns", [])
    if list(given) != fitted and len(given) == len(fitted) and set(given) == set(fitted):
        place = next(k for k, name in enumerate(given) if name != fitted[k])
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"Column {place} is {given[place]!r}, but was {fitted[place]!r}."
        )


def check_values(fitted: Fitted, X: Matrix, name: str = "X") -> None:
    """Refuse infinities, and NaN unless it may mean missing."""
    is_dense = isinstance(X, np.ndarray)
    values = X if is_dense else X.data[: X.indptr[-1]]
    if values.dtype.kind != "f":
        return
    step = max(1, 2**17 // math.prod(values.shape[1:]))  # the masks stay in cache
    for start in range(0, len(values), step):
        part = values[start : start + step]
        refused = np.isinf(part) if fitted.allows_nan else ~np.isfinite(part)
        if not np.count_nonzero(refused):
            continue
        place = tuple(np.argwhere(refused)[0])
        if is_dense:
            row, column = start + place[0], place[1]
        else:
            row = np.searchsorted(X.indptr, start + place[0], side="right") - 1
            column = X.indices[start + place[0]]
        if fitted.names is not None:
            column = repr(fitted.names[column])
        where = f"in row {row}, column {column}"
        if np.isnan(part[place]):
            raise ValueError(
                f'{name} has NaN {where}. Only solver="adaptive" takes missing values.'
            )
        raise ValueError(f"{name} has an infinity {where}. Use NaN for a missing value.")
