"""From whatever a caller passes as X to a model's rows.

A dict is read in plain Python, a table a column at a time, and an array is only checked. Arrow
and scikit-learn are imported once an input needs them, so that a ``Scorer`` starts quickly.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.checks import as_csr
from olp._base.rows import Rows, to_matrix
from olp._base.types import Matrix
from olp._estimators.arrays import check_matrix, check_values
from olp._estimators.fitted import Fitted
from olp._explain.readout import Readout
from olp._tables.columns import Columns, Encoded
from olp._tables.records import Event, encode_record, names_in, read_event, read_records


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
