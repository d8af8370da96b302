"""The table of values: how often each has come, and what has happened to it lately.

A value has a fading effect for each time scale τ. One that was last touched Δt ago has, with
e = exp(−Δt/τ), e times its mean and e² times its share of the prior variance removed.
"""

from typing import Any, NamedTuple

import numpy as np

from olp._core.arithmetic import exp32
from olp._core.jit import helper, int64, kernel
from olp._core.lean import lean
from olp._core.types import Array

N_SCALES, RECORD = 4, 16  # a record is one cache line of 32-bit words
TAG, N_SEEN, TIME, MEANS, REMOVED = 0, 1, 2, 4, 4 + N_SCALES  # the time takes two words
_ZERO, _ONE = np.float32(0.0), np.float32(1.0)


class Records(NamedTuple):
    tags: Array  # uint32
    numbers: Array  # the same memory, as float32
    times: Array  # and as float64


class Moment(NamedTuple):
    time: float  # of the row
    latest: float  # a record from after this has a corrupt time, or one from an earlier pass


class Recent(NamedTuple):
    """The records that one row reads. The last four are float32 [value·N_SCALES + scale]."""

    places: Array
    is_known: Array
    gaps: Array  # the row's time less the record's
    decays: Array
    means: Array
    removed: Array
    shares: Array


@helper
def new_recent(length: int) -> Recent:
    floats = np.empty((4, length * N_SCALES), np.float32)
    places, is_known = np.empty(length, np.int64), np.empty(length, np.bool_)
    return Recent(places, is_known, np.empty(length), floats[0], floats[1], floats[2], floats[3])


@lean
def pair_of(records: Records, key: Any) -> int:
    """The first of the two records that a key may take."""
    n_pairs = np.uint64(len(records.tags) // (2 * RECORD))
    return int64(((key >> np.uint64(32)) * n_pairs) >> np.uint64(32)) * 2 * RECORD


@lean
def tag_of(key: Any) -> Any:
    return np.uint32(key | np.uint64(1))


@lean
def _place_of(records: Records, first: int, tag: Any) -> int:
    """The tag's record in a pair, or else the one whose value has come less often."""
    is_weaker = records.numbers[first + RECORD + N_SEEN] < records.numbers[first + N_SEEN]
    takes_second = (records.tags[first] != tag) & (
        is_weaker | (records.tags[first + RECORD] == tag)
    )
    return int(first + RECORD * takes_second)


@lean
def read_record(records: Records, key: Any, recent: Recent, r: int, moment: Moment) -> float:
    """Find a value's record, or the one that it would replace. Returns the value's count."""
    (tags, numbers, times), tag = records, tag_of(key)
    place = _place_of(records, pair_of(records, key), tag)
    is_known, then = tags[place] == tag, times[(place + TIME) // 2]
    recent.places[r], recent.is_known[r] = place, is_known
    recent.gaps[r] = moment.time - then if is_known and then <= moment.latest else np.inf
    for s in range(N_SCALES):
        recent.means[N_SCALES * r + s] = numbers[place + MEANS + s]
        recent.removed[N_SCALES * r + s] = numbers[place + REMOVED + s]
        recent.decays[N_SCALES * r + s] = min(abs(recent.gaps[r]), 1e30)
    return float(numbers[place + N_SEEN]) if is_known else 0.0


@lean
def fade_recent(recent: Recent, rates: Array) -> None:
    for k in range(len(rates)):
        age = recent.decays[k] * rates[k]
        decay = exp32(-age if age < np.float32(15.0) else np.float32(-15.0))
        recent.decays[k] = decay if age < np.float32(15.0) else _ZERO
        recent.means[k] *= recent.decays[k]
        recent.removed[k] *= recent.decays[k] * recent.decays[k]


@lean
def step_recent(
    recent: Recent, variances: Array, gradient: np.float32, curvature: np.float32
) -> None:
    for k in range(len(variances)):
        share, left = recent.shares[k], _ONE - recent.removed[k]
        left /= _ONE + variances[k] * left * curvature * share * share
        recent.means[k] += variances[k] * left * share * gradient
        recent.removed[k] = _ONE - left


@lean
def write_record(records: Records, key: Any, recent: Recent, r: int, time: float) -> None:
    """A row that is older than the record leaves its time, and adds what is left of its step."""
    (tags, numbers, times), place = records, recent.places[r]
    tags[place] = tag_of(key)
    numbers[place + N_SEEN] = numbers[place + N_SEEN] + _ONE if recent.is_known[r] else _ONE
    if recent.gaps[r] >= 0.0:
        times[(place + TIME) // 2] = time
        for s in range(N_SCALES):
            numbers[place + MEANS + s] = recent.means[N_SCALES * r + s]
            numbers[place + REMOVED + s] = recent.removed[N_SCALES * r + s]
        return
    for s in range(N_SCALES):
        k, mean, removed = (
            N_SCALES * r + s,
            numbers[place + MEANS + s],
            numbers[place + REMOVED + s],
        )
        decay = recent.decays[k]
        numbers[place + MEANS + s] += decay * (recent.means[k] - decay * mean)
        added = decay * decay * (recent.removed[k] - decay * decay * removed)
        numbers[place + REMOVED + s] = removed + (_ONE - removed) * added


@kernel
def counts_of(records: Records, places: Array, tags: Array) -> Array:
    """The count in this table of each value that another table has at these places."""
    counts = np.zeros(len(tags), np.float32)
    for k in range(len(tags)):
        first = int64(places[k]) // 2 * 2 * RECORD
        for place in (first, first + RECORD):
            counts[k] += records.numbers[place + N_SEEN] * (records.tags[place] == tags[k])
    return counts


@kernel
def add_records(
    records: Records,
    places: Array,
    tags: Array,
    counts: Array,
    times: Array,
    means: Array,
    removed: Array,
) -> None:
    """Counts add up, and the fading effects are those of the latest time."""
    for k in range(len(tags)):
        place = _place_of(records, int64(places[k]) // 2 * 2 * RECORD, tags[k])
        is_known = records.tags[place] == tags[k]
        if is_known or records.numbers[place + N_SEEN] <= counts[k]:
            records.numbers[place + N_SEEN] = counts[k] + is_known * records.numbers[place + N_SEEN]
            if not is_known or records.times[(place + TIME) // 2] <= times[k]:
                records.tags[place], records.times[(place + TIME) // 2] = tags[k], times[k]
                for s in range(N_SCALES):
                    records.numbers[place + MEANS + s] = means[k, s]
                    records.numbers[place + REMOVED + s] = removed[k, s]
