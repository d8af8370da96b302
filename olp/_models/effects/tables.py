"""The two hash tables: of lasting effects, and of what has happened to each value lately."""

from typing import Any, NamedTuple

import numpy as np

from olp._base.arithmetic import exp32
from olp._base.intrinsics import first_equal, prefetch
from olp._base.jit import helper, int64, kernel, unsigned
from olp._base.types import Array

# The table of lasting effects: a fixed number of cells, each found by a key.
#
# A cell holds the evidence for its effect, as a precision and as the precision times the mean. The
# prior's precision is added on reading, so a prior that is learned later also applies to the past.
# A key picks a bucket of one cache line, and a tag tells its cells apart. A new key takes the place
# of the bucket's cell with the least evidence, so ever-new values cannot wear the table down.

WAYS, LINE = 5, 16  # cells in a bucket, and its 32-bit words: tags, weighted means, precisions
WEIGHTED_MEAN, PRECISION = WAYS, 2 * WAYS
# A cell never grows surer than this, so it can follow a long stream and float32 can count it.
MAX_PRECISION = np.float32(2e4)
_ZERO, _ONE = np.float32(0.0), np.float32(1.0)


class Buckets(NamedTuple):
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


@helper(lean=True)
def aim(cells: Buckets, touches: Touches, k: int, key: Any, term_id: int) -> None:
    """Start fetching the bucket of touch k."""
    bucket = ((key >> np.uint64(32)) * np.uint64(len(cells.tags) // LINE)) >> np.uint64(32)
    touches.places[k] = bucket * np.uint64(LINE)
    touches.tags[k] = np.uint64(term_id) | (key & np.uint64(0xFFFF))
    prefetch(cells.tags, int64(bucket) * LINE)


@helper(lean=True)
def read_cells(cells: Buckets, touches: Touches, n: int, fade: np.float32) -> None:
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


@helper(lean=True)
def _weakest(numbers: Array, bucket: int) -> int:
    place, least = bucket, numbers[bucket + unsigned(PRECISION)]
    for way in range(1, WAYS):
        precision = numbers[bucket + unsigned(PRECISION + way)]
        place = bucket + unsigned(way) if precision < least else place
        least = min(least, precision)
    return place


@helper(lean=True)
def write_cells(
    cells: Buckets,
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
def scale_cells(cells: Buckets, factor: float) -> None:
    for bucket in range(0, len(cells.tags), LINE):
        for word in range(bucket + WEIGHTED_MEAN, bucket + PRECISION + WAYS):
            if cells.numbers[word] != _ZERO:  # so that unused pages stay untouched
                number = cells.numbers[word] * factor
                cells.numbers[word] = number if abs(number) > 1e-20 else 0.0


@kernel
def list_cells(cells: Buckets) -> tuple[Array, Array, Array, Array]:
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
def subtract_cells(cells: Buckets, evidence: Evidence) -> None:
    """Leave in ``evidence`` only what it has gained over this table."""
    for k, place in enumerate(evidence.places):
        bucket = unsigned(place - place % LINE)
        way = first_equal(cells.tags, bucket, evidence.tags[k])
        if way < unsigned(WAYS):
            evidence.weighted_means[k] -= cells.numbers[bucket + way + unsigned(WEIGHTED_MEAN)]
            evidence.precisions[k] -= cells.numbers[bucket + way + unsigned(PRECISION)]


@kernel
def add_cells(cells: Buckets, evidence: Evidence) -> None:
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


# The table of values: how often each has come, and what has happened to it lately.
#
# A value has a fading effect for each time scale τ. One that was last touched Δt ago has, with
# e = exp(−Δt/τ), e times its mean and e² times its share of the prior variance removed.

N_SCALES, RECORD = 4, 16  # a record is one cache line of 32-bit words
TAG, N_SEEN, TIME, MEANS, REMOVED = 0, 1, 2, 4, 4 + N_SCALES  # the time takes two words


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


@helper(lean=True)
def pair_of(records: Records, key: Any) -> int:
    """The first of the two records that a key may take."""
    n_pairs = np.uint64(len(records.tags) // (2 * RECORD))
    return int64(((key >> np.uint64(32)) * n_pairs) >> np.uint64(32)) * 2 * RECORD


@helper(lean=True)
def tag_of(key: Any) -> Any:
    return np.uint32(key | np.uint64(1))


@helper(lean=True)
def _place_of(records: Records, first: int, tag: Any) -> int:
    """The tag's record in a pair, or else the one whose value has come less often."""
    is_weaker = records.numbers[first + RECORD + N_SEEN] < records.numbers[first + N_SEEN]
    takes_second = (records.tags[first] != tag) & (
        is_weaker | (records.tags[first + RECORD] == tag)
    )
    return int(first + RECORD * takes_second)


@helper(lean=True)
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


@helper(lean=True)
def fade_recent(recent: Recent, rates: Array) -> None:
    for k in range(len(rates)):
        age = recent.decays[k] * rates[k]
        decay = exp32(-age if age < np.float32(15.0) else np.float32(-15.0))
        recent.decays[k] = decay if age < np.float32(15.0) else _ZERO
        recent.means[k] *= recent.decays[k]
        recent.removed[k] *= recent.decays[k] * recent.decays[k]


@helper(lean=True)
def step_recent(
    recent: Recent, variances: Array, gradient: np.float32, curvature: np.float32
) -> None:
    for k in range(len(variances)):
        share, left = recent.shares[k], _ONE - recent.removed[k]
        left /= _ONE + variances[k] * left * curvature * share * share
        recent.means[k] += variances[k] * left * share * gradient
        recent.removed[k] = _ONE - left


@helper(lean=True)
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
