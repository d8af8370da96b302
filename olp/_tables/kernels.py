"""The keys of plain ASCII cells, straight from Arrow's buffers."""

import numpy as np

from olp._base.jit import helper, kernel, unsigned
from olp._base.types import Array
from olp._tables.hashing import FIRST, SECOND

_FIRST, _SECOND = np.uint64(FIRST), np.uint64(SECOND)
_ODD, _BLANK, _NOT_DIGIT, _NOT_NUMERIC = 1, 2, 4, 8
_LOWER = np.frombuffer(bytes(range(256)).lower(), np.uint8).astype(np.uint64)
_CLASSES = np.array(
    [
        _ODD * (not 32 <= code < 127)
        | _BLANK * (code == 32)
        | _NOT_DIGIT * (code not in b"0123456789")
        | _NOT_NUMERIC * (code not in b"0123456789+-.eE")
        for code in range(256)
    ],
    np.uint8,
)
N_SPECIAL = 4096
N_SEEN = 2**15


@helper
def _mixed(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * _FIRST
    state = (state ^ state >> np.uint64(32)) * _SECOND
    return state ^ state >> np.uint64(29)


@kernel
def ascii_keys(data: Array, offsets: Array, special: Array, out: Array) -> int:
    """Give 0 to each cell whose name may be more than its lower case, and count those.

    ``special`` marks the low bits of the keys of words such as "null".
    """
    n_left = 0
    for row in range(len(out)):
        start, stop = offsets[row], offsets[row + 1]
        state, word, shift, classes = _SECOND, np.uint64(0), np.uint64(0), 0
        for k in range(start, stop):
            code = data[unsigned(k)]
            classes |= _CLASSES[code]
            word |= _LOWER[code] << shift
            shift += np.uint64(8)
            if shift == 64:
                state, word, shift = _mixed(state, word), np.uint64(0), np.uint64(0)
        if shift:
            state = _mixed(state, word)
        key = np.int64((state * _FIRST) >> np.uint64(12)) + 1
        plain = stop > start and not classes & _ODD and not special[key & (N_SPECIAL - 1)]
        if plain:
            first = data[unsigned(start)]
            if not classes & _NOT_DIGIT:
                plain = first != 48 or stop - start == 1
            elif not classes & _NOT_NUMERIC:
                plain = first > 57  # no number starts with an e
            elif first <= 57:  # it may be quoted, or a date
                mark = data[unsigned(min(start + 4, stop - 1))]
                plain = first != 32 and first != 34 and first != 39 and mark != 45 and mark != 47
        if plain and classes & _BLANK:
            doubled = data[unsigned(stop - 1)] == 32
            for k in range(start + 1, stop):
                doubled |= (data[unsigned(k)] == 32) & (data[unsigned(k - 1)] == 32)
            plain = not doubled
        out[row] = key if plain else 0.0
        n_left += not plain
    return n_left


@kernel
def mark_seen(cells: Array, columns: Array, seen: Array) -> None:
    """Set, for each listed column, the low bits of its keys."""
    for k in range(len(columns)):
        for key in cells[columns[k]]:
            if key > 0:
                seen[k, np.int64(key) & (N_SEEN - 1)] = True
