"""Buffers as kernels see them: slots that point at stored rows, and a plan of writes to follow."""

from typing import NamedTuple

from olp._core.jit import kernel, unsigned
from olp._core.rows import Rows
from olp._core.types import Array

ROW, GROUP, SLOT, STORED = range(4)  # the columns of a table of writes, which is in row order


class Buffers(NamedTuple):
    X: Rows  # the stored rows, including those that the pending writes will point at
    y: Array
    weight: Array
    slots: Array  # [group, slot]: the index of a stored row
    filled: Array  # [group]


@kernel
def apply_writes(slots: Array, filled: Array, writes: Array, done: int, stop: int) -> int:
    """Make the writes of the rows before ``stop``, from write ``done`` on; return the new count."""
    while done < len(writes) and writes[done, ROW] < stop:
        group, slot = writes[done, GROUP], writes[done, SLOT]
        slots[group, slot] = writes[done, STORED]
        filled[group] = max(filled[group], slot + 1)
        done += 1
    return done


@kernel
def split_by_label(y: Array, rows: Array) -> int:
    """List the rows of label 0 in ``rows[0]`` and the others in ``rows[1]``; count the first."""
    n_low = 0
    for i in range(len(y)):
        rows[0, unsigned(n_low)] = rows[1, unsigned(i - n_low)] = i
        n_low += y[i] == 0.0
    return n_low


@kernel
def resolve_copies(slots: Array, writes: Array, sources: Array) -> None:
    """Point each write that copies a slot at what that slot held before the write's row came."""
    first = 0
    for k in range(len(writes)):
        if writes[k, ROW] != writes[first, ROW]:
            for earlier in range(first, k):
                slots[writes[earlier, GROUP], writes[earlier, SLOT]] = writes[earlier, STORED]
            first = k
        if sources[k] >= 0:
            writes[k, STORED] = slots[writes[k, GROUP], sources[k]]
