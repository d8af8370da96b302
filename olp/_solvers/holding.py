"""One sparse row's way into an unfinished block. ``_pairing.blocks.hold_row`` is a dense one's."""

import numpy as np

from olp._core.jit import strict_kernel
from olp._core.types import Array
from olp._pairing.blocks import cut_blocks


@strict_kernel
def hold_sparse_row(
    row: tuple[Array, Array],
    label: float,
    position: int,
    room: tuple[Array, ...],
    n_held: int,
    before: Array,
    rule: tuple[int, float],
) -> bool:
    """Write a finite row just past the held ones. True if it fits, and closes no block."""
    (values, columns), (data, indices, indptr, y, weight, positions) = row, room
    start = indptr[n_held]
    if start + len(values) > len(data):
        return False
    for k in range(len(values)):
        data[start + k], indices[start + k] = values[k], columns[k]
    indptr[n_held + 1] = start + len(values)
    y[n_held], weight[n_held], positions[n_held] = label, 1.0, position
    return len(cut_blocks(y[: n_held + 1], weight, before, rule[0], rule[1], np.inf)[0]) == 0
