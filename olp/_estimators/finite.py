"""The check of an array's values. A refusal names the row and the column."""

import math
from typing import Any

import numpy as np

from olp._core.types import Matrix


def check_values(estimator: Any, X: Matrix, allow_nan: bool, name: str = "X") -> None:
    """Refuse infinities, and NaN unless it may mean missing."""
    is_dense = isinstance(X, np.ndarray)
    values = X if is_dense else X.data[: X.indptr[-1]]
    if values.dtype.kind != "f":
        return
    step = max(1, 2**17 // math.prod(values.shape[1:]))  # the masks stay in cache
    for start in range(0, len(values), step):
        part = values[start : start + step]
        refused = np.isinf(part) if allow_nan else ~np.isfinite(part)
        if not np.count_nonzero(refused):
            continue
        place = tuple(np.argwhere(refused)[0])
        if is_dense:
            row, column = start + place[0], place[1]
        else:
            row = np.searchsorted(X.indptr, start + place[0], side="right") - 1
            column = X.indices[start + place[0]]
        if hasattr(estimator, "feature_names_in_"):
            column = repr(estimator.feature_names_in_[column])
        where = f"in row {row}, column {column}"
        if np.isnan(part[place]):
            raise ValueError(
                f'{name} has NaN {where}. Only solver="adaptive" takes missing values.'
            )
        raise ValueError(f"{name} has an infinity {where}. Use NaN for a missing value.")
