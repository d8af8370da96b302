"""Checks of y and the sample weights. A refusal names the row."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.utils import check_array
from sklearn.utils.validation import column_or_1d

from olp._base.labels import Labels
from olp._base.rows import for_kernel
from olp._base.types import Array
from olp._estimators.fitted import Fitted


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


def class_targets(
    fitted: Fitted, y: Array, weights: Array | None, declared: Any, check: Callable[[Labels], None]
) -> Callable[[slice], Array]:
    """Each slice's labels as the model numbers them. New classes are taken on with the first."""
    labels = fitted.labels if declared is None else fitted.labels.declare(declared)
    labels = labels.extended(y, None if weights is None else weights > 0)
    if labels is not fitted.labels:
        check(labels)
        if not len(y):
            fitted.adopt(labels)

    def targets(part: slice) -> Array:
        if labels is not fitted.labels:
            fitted.adopt(labels)
        return labels.encode(y[part])

    return targets
