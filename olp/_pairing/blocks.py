"""Where blocks end. That depends on the stream alone, never on the calls that brought it."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from olp._core.jit import by_type, strict_kernel, unsigned
from olp._core.rows import Rows, is_dense, prefetch
from olp._core.types import Array

MAX_BLOCK_ROWS = 256
ROWS, WEIGHT = 0, 1  # the two totals that are kept for each group


class Blocks(NamedTuple):
    ends: Array  # block b is the rows from ends[b − 1] (or 0) up to ends[b]
    totals: Array  # [block, ROWS or WEIGHT, group], this block included, decayed by the half-life
    decays: Array  # the factor by which the past fades over each block


class NewRows(NamedTuple):
    """Whole blocks of rows, for a kernel to learn."""

    X: Rows
    y: Array
    weight: Array
    blocks: Blocks
    n_before: int  # rows of the stream
    n_blocks_before: int
    # Dense float32 rows, or none. With them, X is only room for one block. One compiled loop then
    # serves both types, and gives them the same bits.
    singles: Array


def _dense_block(X: Rows, singles: Array, start: int, stop: int) -> int:
    if not len(singles):
        return start
    source, target = singles[start:stop].reshape(-1), X.reshape(-1)
    for first in range(0, len(source), 256):
        for cell in range(first, first + 256, 16):
            prefetch(source, cell + 1024)
        for cell in range(unsigned(first), unsigned(min(first + 256, len(source)))):
            target[cell] = source[cell]
    return 0


@by_type
def load_block(kind: type) -> Callable[..., int]:
    """``(rows.X, rows.singles, start, stop)``: the row of X at which this block then starts."""
    return _dense_block if is_dense(kind) else lambda X, singles, start, stop: start


@strict_kernel
def cut_blocks(
    y: Array, weight: Array, before: Array, max_rows: int, growth: float, half_life: float
) -> tuple[Array, Array, Array]:
    """Close a block at ``max_rows`` rows, or when a group has grown by the share ``growth``.

    With two groups a row's label is its group. Rows after the last end are left for later.
    """
    n_groups = before.shape[1]
    ends, decays = np.empty(len(y), np.int64), np.empty(len(y))
    totals = np.empty((len(y), 2, n_groups))
    # Each of these is a pair, for groups 0 and 1, held in registers.
    rows0, weight0 = before[ROWS, 0], before[WEIGHT, 0]
    rows1, weight1 = (before[ROWS, 1], before[WEIGHT, 1]) if n_groups == 2 else (0.0, 0.0)
    n_blocks = start = 0
    while start < len(y):
        quota0, quota1 = max(1.0, growth * rows0), max(1.0, growth * rows1)
        added0 = added1 = added_weight0 = added_weight1 = 0.0
        end, is_closed = start, False
        while end < len(y) and not is_closed:
            in_second = y[end] if n_groups == 2 else 0.0
            added0 += 1.0 - in_second
            added1 += in_second
            added_weight0 += (1.0 - in_second) * weight[end]
            added_weight1 += in_second * weight[end]
            end += 1
            is_closed = end - start >= max_rows or added0 >= quota0 or added1 >= quota1
        if not is_closed:
            break
        decay = 2.0 ** ((start - end) / half_life)
        # A class that stays away must not fade to 0, which its weights are divided by.
        keep0, keep1 = decay if rows0 > 1e-6 else 1.0, decay if rows1 > 1e-6 else 1.0
        rows0, weight0 = keep0 * rows0 + added0, keep0 * weight0 + added_weight0
        rows1, weight1 = keep1 * rows1 + added1, keep1 * weight1 + added_weight1
        totals[n_blocks, ROWS, 0], totals[n_blocks, WEIGHT, 0] = rows0, weight0
        if n_groups == 2:
            totals[n_blocks, ROWS, 1], totals[n_blocks, WEIGHT, 1] = rows1, weight1
        ends[n_blocks], decays[n_blocks] = end, decay
        n_blocks, start = n_blocks + 1, end
    return ends[:n_blocks], totals[:n_blocks], decays[:n_blocks]


@strict_kernel
def hold_row(
    row: Array,
    label: float,
    position: int,
    room: tuple[Array, Array, Array, Array],
    n_held: int,
    before: Array,
    rule: tuple[int, float],
) -> bool:
    """Write a row just past the held ones. True if it may stay: no infinity, no block closed.

    ``rule`` is ``cut_blocks``' own. Plain tuples cost less to pass than named ones.
    """
    (X, y, weight, positions), n_infinite = room, 0
    for j in range(X.shape[1]):
        X[n_held, j] = row[0, j]
        n_infinite += abs(row[0, j]) == np.inf
    y[n_held], weight[n_held], positions[n_held] = label, 1.0, position
    ends = cut_blocks(y[: n_held + 1], weight, before, rule[0], rule[1], np.inf)[0]
    return n_infinite == 0 and len(ends) == 0
