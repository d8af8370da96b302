"""Checks of X, y and the sample weights. A refusal names the row or the column."""

from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array
from sklearn.utils.validation import column_or_1d, validate_data

from olp._core.batch import for_kernel
from olp._core.checks import as_csr
from olp._core.types import Array, Matrix
from olp._tables.records import as_records

# These are converted piece by piece later on; anything else becomes float64 at once.
_NUMERIC = [np.dtype(code) for code in "dfebBhHiIlLqQ?"]


def check_rows(estimator: Any, X: Any, *, reset: bool, sparse: bool, least: int) -> Matrix:
    """A numeric array or a CSR matrix of the right columns. Its values are not looked at."""
    if type(X) is not np.ndarray and sp.issparse(X):
        if not sparse:
            raise TypeError(
                f"{type(estimator).__name__} does not take sparse rows. Pass a dense array."
            )
        X = as_csr(X)
    X = as_array_if_numbers(X)
    if not reset and is_clean(estimator, X) and X.shape[0] >= least:
        return X
    if np.ma.is_masked(X):
        X = X.astype(np.float64).filled(np.nan)
    if not reset:
        _check_column_order(estimator, X)
    return validate_data(
        estimator,
        X,
        reset=reset,
        accept_sparse="csr",
        dtype=_NUMERIC,
        ensure_all_finite=False,
        ensure_min_samples=least,
    )


def as_array_if_numbers(X: Any) -> Any:
    """A list of rows of numbers as an array, so that it too may count as clean."""
    if type(X) is list and not as_records(X) and (array := np.asarray(X)).dtype in _NUMERIC:
        return array
    return X


def is_clean(estimator: Any, X: Any) -> bool:
    """Whether X can go round scikit-learn's checks, which take longer than learning a row."""
    return bool(
        (type(X) is np.ndarray or sp.issparse(X))
        and X.shape[1:] == (estimator.n_features_in_,)
        and X.dtype in _NUMERIC
        and "feature_names_in_" not in vars(estimator)
    )


def _check_column_order(estimator: Any, X: Any) -> None:
    fitted, given = list(getattr(estimator, "feature_names_in_", [])), getattr(X, "columns", [])
    if list(given) != fitted and len(given) == len(fitted) and set(given) == set(fitted):
        place = next(k for k, name in enumerate(given) if name != fitted[k])
        raise ValueError(
            "The feature names should match those that were passed during fit.\n"
            "Feature names must be in the same order as they were in fit.\n"
            f"Column {place} is {given[place]!r}, but was {fitted[place]!r}."
        )


def check_column(name: str, values: Any, n_rows: int) -> Array:
    """One value a row, of any type."""
    if values is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    if type(values) is not np.ndarray or values.ndim != 1:
        values = _as_column(values)
    if len(values) != n_rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: {n_rows} rows, but {len(values)} in {name}."
        )
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported, in {name}.")
    return np.asarray(values, object if values.dtype.kind == "T" else None)


def _as_column(values: Any) -> Any:
    array = np.asarray(values)
    # NumPy would spell a NaN or a number among strings as text.
    is_mixed = array.dtype.kind == "U" and isinstance(values, list | tuple) and array.ndim == 1
    if is_mixed and not all(isinstance(value, str) for value in values):
        return np.asarray(values, dtype=object)
    return array if array.ndim == 1 else column_or_1d(array, warn=True)


def check_real_target(y: Any, n_rows: int) -> Array:
    y = check_column("y", y, n_rows)
    try:
        target = for_kernel(y, np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must be numbers: {error}") from None
    if not np.isfinite(target).all():
        row = np.flatnonzero(~np.isfinite(target))[0]
        raise ValueError(f"y has {'NaN' if np.isnan(target[row]) else 'an infinity'} in row {row}.")
    return target


def check_weights(weights: Any, n_rows: int) -> Array | None:
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.full(n_rows, weights)
    if type(weights) is not np.ndarray or weights.dtype != np.float64:
        options = {"ensure_2d": False, "ensure_all_finite": False, "ensure_min_samples": 0}
        weights = check_array(weights, dtype=np.float64, input_name="sample_weight", **options)
    if weights.shape != (n_rows,):
        raise ValueError(f"sample_weight has shape {weights.shape}, but X has {n_rows} rows.")
    # Bounded, so that products and long sums of weights stay finite.
    allowed = (weights >= 0) & (weights <= 1e100)
    if not allowed.all():
        row = np.flatnonzero(~allowed)[0]
        raise ValueError(
            f"sample_weight is {weights[row]} in row {row}; it must be from 0 to 1e100."
        )
    return for_kernel(weights, np.float64)
