"""Dense rows as a gradient should see them."""

import numpy as np

from olp._kernels.columns import FILL, HIGH, INVERSE_SCALE, LOW, clip
from olp._kernels.jit import kernel
from olp._types import Array


@kernel
def standardise(table: Array, X: Array) -> Array:
    """Rows filled, clipped, centred and scaled."""
    out = np.empty(X.shape)
    fill, low, high, inverse_scale = table[FILL], table[LOW], table[HIGH], table[INVERSE_SCALE]
    for i in range(len(X)):
        row, result = X[i], out[i]
        for j in range(len(row)):
            value = row[j] if row[j] == row[j] else fill[j]
            result[j] = (clip(value, low[j], high[j]) - fill[j]) * inverse_scale[j]
    return out
