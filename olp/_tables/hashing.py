"""A category's key: a hash of its name, the same in every process. Model files rely on it."""

import struct

FIRST, SECOND = 0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9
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
