"""Windows: the few buffered rows that one block is paired with."""

import numpy as np

from olp._core.jit import helper, kernel
from olp._core.types import Array

WINDOW = 64  # slots of each class


@helper
def draw_window(slots: Array, filled: int, size: int, turn: int, out: Array) -> int:
    """Put the rows of up to ``size`` of one group's slots in ``out``, and return how many.

    Successive turns walk the slots in golden-ratio strides, so that every window is spread over
    the whole buffer even when the slots are in stream order.
    """
    if filled <= size:
        for k in range(filled):
            out[k] = slots[k]
        return filled
    for k in range(size):
        fraction = (((turn * size + k) & 0xFFFFFFFF) * 0x61C88647) & 0xFFFFFFFF
        out[k] = slots[(fraction * filled) >> 32]
    return size


@kernel
def draw_windows(slots: Array, filled: Array, sizes: Array, turn: int) -> Array:
    """The stored rows in a window of each group's slots."""
    ids, n_drawn = np.empty(sizes.sum(), np.int64), 0
    for group in range(len(sizes)):
        n_drawn += draw_window(slots[group], filled[group], sizes[group], turn, ids[n_drawn:])
    return ids[:n_drawn]
