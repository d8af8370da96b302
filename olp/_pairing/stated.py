"""Pairs that the user says are similar or not, in a stream that may hold labelled rows too.

A pair is two rows in a row. Their labels are below 0, where no class's code is.
"""

import math

import numpy as np

from olp._core.types import Array
from olp._pairing.blocks import cut_blocks

FIRST, SIMILAR, DISSIMILAR = -1.0, -2.0, -3.0  # the second row says what the pair is


def pair_labels(similar: Array) -> Array:
    """The labels of the pairs' rows."""
    labels = np.full(2 * len(similar), FIRST)
    labels[1::2] = np.where(similar, SIMILAR, DISSIMILAR)
    return labels


def cut_between_pairs(
    y: Array, weight: Array, totals: Array, max_rows: int, growth: float, half_life: float
) -> tuple[Array, Array, Array]:
    """As ``cut_blocks``, but an end that would part a pair moves by one row."""
    ends: list[int] = []
    all_totals: list[Array] = []
    decays: list[float] = []
    start = 0
    while True:
        part = slice(start, start + max_rows)
        found = cut_blocks(y[part], weight[part], totals, max_rows, growth, half_life)
        if not len(found[0]):
            return np.array(ends, np.int64), np.array(all_totals), np.array(decays)
        length, after, decay = (values[0] for values in found)
        if y[start + length - 1] == FIRST:
            length += 1 if length < max_rows else -1
            decay = 2.0 ** (-length / half_life)
            after = decay * totals + [[length], [math.fsum(weight[start : start + length])]]
        start, totals = start + length, after
        ends.append(start)
        all_totals.append(totals)
        decays.append(decay)
