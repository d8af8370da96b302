"""The table of lasting effects: a fixed number of cells, each found by a key.

A cell holds the evidence for its effect, as a precision and as the precision times the mean. The
prior's precision is added on reading, so a prior that is learned later also applies to the past.
A key picks a bucket of one cache line, and a tag tells its cells apart. A new key takes the place
of the bucket's cell with the least evidence, so ever-new values cannot wear the table down.
"""

from typing import Any, NamedTuple

import numpy as np

from olp._core.jit import helper, int64, kernel, unsigned
from olp._core.lean import first_equal, lean
from olp._core.rows import prefetch
from olp._core.types import Array

WAYS, LINE = 5, 16  # cells in a bucket, and its 32-bit words: tags, weighted means, precisions
WEIGHTED_MEAN, PRECISION = WAYS, 2 * WAYS
# A cell never grows surer than this, so it can follow a long stream and float32 can count it.
MAX_PRECISION = np.float32(2e4)
_ZERO = np.float32(0.0)


class Cells(NamedTuple):
    tags: Array  # uint32: the term's id above, and 16 bits of the key below; 0 if unused
    numbers: Array  # the same memory, as float32


class Touches(NamedTuple):
    """The cells that one row reads."""

    shares: Array  # all are float32, but for the tags and places
    priors: Array  # precisions
    tags: Array
    places: Array
    precisions: Array  # from the data alone
    means: Array
    variances: Array


class Evidence(NamedTuple):
    """Some cells, apart from their table."""

    places: Array  # uint32
    tags: Array
    weighted_means: Array
    precisions: Array


@helper
def new_touches(length: int) -> Touches:
    floats, whole = np.empty((5, length), np.float32), np.empty((2, length), np.uint32)
    return Touches(floats[0], floats[1], whole[0], whole[1], floats[2], floats[3], floats[4])


@lean
def aim(cells: Cells, touches: Touches, k: int, key: Any, term_id: int) -> None:
    """Start fetching the bucket of touch k."""
    bucket = ((key >> np.uint64(32)) * np.uint64(len(cells.tags) // LINE)) >> np.uint64(32)
    touches.places[k] = bucket * np.uint64(LINE)
    touches.tags[k] = np.uint64(term_id) | (key & np.uint64(0xFFFF))
    prefetch(cells.tags, int64(bucket) * LINE)


@lean
def read_cells(cells: Cells, touches: Touches, n: int, fade: np.float32) -> None:
    """Find each touch's cell, or the one that it would replace. Evidence counts ``fade`` times."""
    tags, numbers = cells
    for k in range(unsigned(n)):
        bucket = unsigned(touches.places[k])
        way = first_equal(tags, bucket, touches.tags[k])
        if way < unsigned(WAYS):
            place = bucket + way
            touches.means[k] = numbers[place + unsigned(WEIGHTED_MEAN)]
            touches.precisions[k] = numbers[place + unsigned(PRECISION)]
        else:
            place = _weakest(numbers, bucket)
            touches.means[k] = touches.precisions[k] = _ZERO
        touches.places[k] = place
    for k in range(unsigned(n)):
        touches.precisions[k] *= fade
        touches.variances[k] = np.float32(1.0) / (touches.priors[k] + touches.precisions[k])
        touches.means[k] *= fade * touches.variances[k]


@lean
def _weakest(numbers: Array, bucket: int) -> int:
    place, least = bucket, numbers[bucket + unsigned(PRECISION)]
    for way in range(1, WAYS):
        precision = numbers[bucket + unsigned(PRECISION + way)]
        place = bucket + unsigned(way) if precision < least else place
        least = min(least, precision)
    return place


@lean
def write_cells(
    cells: Cells,
    touches: Touches,
    n: int,
    gradient: np.float32,
    curvature: np.float32,
    boost: np.float32,
) -> None:
    """A Kalman step for each cell. ``boost`` is 1 over the fade. The touches are used up."""
    for k in range(unsigned(n)):
        share = touches.shares[k]
        precision = touches.precisions[k] + curvature * share * share
        most = max(MAX_PRECISION, touches.precisions[k] * np.float32(0.999))  # a merge may pass it
        precision = precision if precision < most else most
        weighted = touches.means[k] * (touches.priors[k] + precision) + gradient * share
        touches.means[k], touches.precisions[k] = boost * weighted, boost * precision
    for k in range(unsigned(n)):
        if touches.shares[k] != _ZERO:
            place = unsigned(touches.places[k])
            cells.tags[place] = touches.tags[k]
            cells.numbers[place + unsigned(WEIGHTED_MEAN)] = touches.means[k]
            cells.numbers[place + unsigned(PRECISION)] = touches.precisions[k]


@kernel
def scale_cells(cells: Cells, factor: float) -> None:
    for bucket in range(0, len(cells.tags), LINE):
        for word in range(bucket + WEIGHTED_MEAN, bucket + PRECISION + WAYS):
            if cells.numbers[word] != _ZERO:  # so that unused pages stay untouched
                number = cells.numbers[word] * factor
                cells.numbers[word] = number if abs(number) > 1e-20 else 0.0


@kernel
def list_cells(cells: Cells) -> tuple[Array, Array, Array, Array]:
    """The cells in use, as the fields of ``Evidence``."""
    n_used = 0
    for bucket in range(0, len(cells.tags), LINE):
        for place in range(unsigned(bucket), unsigned(bucket + WAYS)):
            n_used += cells.tags[place] != 0
    places, tags = np.empty(n_used, np.uint32), np.empty(n_used, np.uint32)
    weighted, precisions, k = np.empty(n_used, np.float32), np.empty(n_used, np.float32), 0
    for bucket in range(0, len(cells.tags), LINE):
        for place in range(bucket, bucket + WAYS):
            if cells.tags[place]:
                places[k], tags[k] = place, cells.tags[place]
                weighted[k] = cells.numbers[place + WEIGHTED_MEAN]
                precisions[k] = cells.numbers[place + PRECISION]
                k += 1
    return places, tags, weighted, precisions


@kernel
def subtract_cells(cells: Cells, evidence: Evidence) -> None:
    """Leave in ``evidence`` only what it has gained over this table."""
    for k, place in enumerate(evidence.places):
        bucket = unsigned(place - place % LINE)
        way = first_equal(cells.tags, bucket, evidence.tags[k])
        if way < unsigned(WAYS):
            evidence.weighted_means[k] -= cells.numbers[bucket + way + unsigned(WEIGHTED_MEAN)]
            evidence.precisions[k] -= cells.numbers[bucket + way + unsigned(PRECISION)]


@kernel
def add_cells(cells: Cells, evidence: Evidence) -> None:
    """Evidence adds up. Where a bucket is full, the weakest cell gives way."""
    tags, numbers = cells
    for k, given in enumerate(evidence.places):
        bucket = unsigned(given - given % LINE)
        way = first_equal(tags, bucket, evidence.tags[k])
        place = bucket + way if way < unsigned(WAYS) else _weakest(numbers, bucket)
        mean_at, precision_at = place + unsigned(WEIGHTED_MEAN), place + unsigned(PRECISION)
        if way >= unsigned(WAYS):
            if numbers[precision_at] > evidence.precisions[k]:
                continue
            tags[place], numbers[mean_at], numbers[precision_at] = evidence.tags[k], 0.0, 0.0
        numbers[mean_at] += evidence.weighted_means[k]
        numbers[precision_at] = max(numbers[precision_at] + evidence.precisions[k], 0.0)
