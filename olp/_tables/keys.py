"""A category's key: a hash of its name, the same in every process. Model files rely on it."""

import hashlib
import struct
import zlib

import numpy as np

from olp._base.jit import helper, kernel, unsigned
from olp._base.types import Array

FIRST, SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9
N_SPECIAL = 4096
N_SEEN = 2**15
OFTEN = 5  # times that a value must come before a file holds its name
MAX_CHARACTERS = 2**18  # that are read of one cell
_MASK = 2**64 - 1


def key_of(name: str) -> float:
    """A whole number from 1 to 2**52. The name holds no NUL, so padding with it is safe."""
    data = name.encode(errors="replace")
    state = SECOND
    for (word,) in struct.iter_unpack("<Q", data + bytes(-len(data) % 8)):
        state = (state ^ word) * FIRST & _MASK
        state = (state ^ state >> 32) * SECOND & _MASK
        state ^= state >> 29
    return float(((state * FIRST & _MASK) >> 12) + 1)


def crc32_of(name: str) -> float:
    """The other hash that a column may name."""
    return float(zlib.crc32(shortened(name).encode(errors="replace")))


def shortened(name: str) -> str:
    """A long name ends in its digest, so that it stays apart from others."""
    if len(name) <= 80:
        return name
    return f"{name[:63]}…{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}"


# The same keys for plain ASCII cells, straight from Arrow's buffers.

_FIRST, _SECOND = np.uint64(FIRST), np.uint64(SECOND)
_ODD, _BLANK, _NOT_DIGIT, _NOT_NUMERIC = 1, 2, 4, 8
AS_WRITTEN = np.arange(256, dtype=np.uint64)
LOWER_CASE = np.frombuffer(bytes(range(256)).lower(), np.uint8).astype(np.uint64)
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


@helper
def _mixed(state: np.uint64, word: np.uint64) -> np.uint64:
    state = (state ^ word) * _FIRST
    state = (state ^ state >> np.uint64(32)) * _SECOND
    return state ^ state >> np.uint64(29)


@kernel
def ascii_keys(data: Array, offsets: Array, letters: Array, special: Array, out: Array) -> int:
    """Give 0 to each cell whose name may be more than its ``letters``, and count those.

    ``special`` marks the low bits of the keys of words such as "null".
    """
    n_left = 0
    for row in range(len(out)):
        start, stop = offsets[row], offsets[row + 1]
        state, word, shift, classes = _SECOND, np.uint64(0), np.uint64(0), 0
        for k in range(start, stop):
            code = data[unsigned(k)]
            classes |= _CLASSES[code]
            word |= letters[code] << shift
            shift += np.uint64(8)
            if shift == 64:
                state, word, shift = _mixed(state, word), np.uint64(0), np.uint64(0)
        if shift:
            state = _mixed(state, word)
        key = np.int64((state * _FIRST) >> np.uint64(12)) + 1
        plain = 0 < stop - start <= MAX_CHARACTERS and not classes & _ODD
        plain = plain and not special[key & (N_SPECIAL - 1)]
        if plain:
            first = data[unsigned(start)]
            if not classes & _NOT_DIGIT:
                plain = first != 48 or stop - start == 1
            elif not classes & _NOT_NUMERIC:
                plain = first > 57  # no number starts with an e
            elif first <= 57:  # it may be quoted, or a date
                mark = data[unsigned(min(start + 4, stop - 1))]
                plain = first != 32 and first != 34 and first != 39 and mark != 45 and mark != 47
        plain = plain and data[unsigned(stop - 1)] != 46  # a full stop
        if plain and classes & _BLANK:
            doubled = data[unsigned(stop - 1)] == 32
            for k in range(start + 1, stop):
                doubled |= (data[unsigned(k)] == 32) & (data[unsigned(k - 1)] == 32)
            plain = not doubled
        out[row] = key if plain else 0.0
        n_left += not plain
    return n_left


@kernel
def mark_seen(cells: Array, columns: Array, seen: Array, n_times: Array) -> None:
    """Set, for each listed column, the low bits of its keys, and count them up to ``OFTEN``."""
    for k in range(len(columns)):
        for key in cells[columns[k]]:
            if key > 0:
                bit = np.int64(key) & (N_SEEN - 1)
                n_times[k, bit] += n_times[k, bit] < OFTEN
                seen[k, bit] = True
