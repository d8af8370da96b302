"""Sums over all pairs of sorted scores, in one pass."""

import math

import numpy as np

from olp._core.jit import kernel
from olp._core.types import Array


@kernel
def sum_gaps(scores: Array, opens: Array, groups: Array, n_powers: int) -> Array:
    """Sum functions of the gap from each opening row to every later, other row of its group.

    The rows are sorted by group and then by score, in either direction. Returns the sums of gap
    and gap², and then of exp(-k·gap) for k = 0, ..., n_powers - 1.
    """
    totals = np.zeros(2 + n_powers)
    running = np.zeros(2 + n_powers)  # the same sums, from the opening rows so far to this row
    for row in range(len(scores)):
        if row == 0 or groups[row] != groups[row - 1]:
            running[:] = 0.0
        else:
            step = abs(scores[row] - scores[row - 1])
            running[1] += step * (2.0 * running[0] + step * running[2])
            running[0] += step * running[2]
            decay, factor = math.exp(-step), 1.0
            for k in range(3, len(running)):
                factor *= decay
                running[k] *= factor
        if opens[row]:
            for k in range(2, len(running)):
                running[k] += 1.0
        else:
            for k in range(len(running)):
                totals[k] += running[k]
    return totals
