"""The hash table of values: how often each has come, and what has happened to it lately.

A value has a fading effect for each time scale τ. One that was last touched Δt ago has, with
e = exp(−Δt/τ), e times its mean and e² times its share of the prior variance removed.

Fading cannot be undone. So when a row's time would carry a record across the stream's present,
the record first keeps a spare copy. Rows read whichever of the two is nearer to them in time, and
a wrong time thus erases nothing.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from olp._base.arithmetic import exp32
from olp._base.intrinsics import prefetch
from olp._base.jit import helper, int64, kernel
from olp._base.state import State
from olp._base.types import Array
from olp._models.effects.clock import Moment
from olp._models.effects.tables import GrowingTable, Shape, bucket_of, first_bucket

N_SCALES, RECORD = 4, 16  # a record is one cache line of 32-bit words, and a bucket is two
TAG, N_SEEN, TIME, SPARE_TIME, MEANS, REMOVED = 0, 1, 2, 4, 6, 6 + N_SCALES  # a time takes two
LAST_ROW = REMOVED + N_SCALES  # the number of the row that it last came in, modulo 2³²
N_FADING = 2 * N_SCALES  # the means and the shares removed
_ZERO, _ONE = np.float32(0.0), np.float32(1.0)


class Records(NamedTuple):
    tags: Array  # uint32
    numbers: Array  # the same memory, as float32
    times: Array  # and as float64
    spares: Array  # float32 [record, N_FADING]; apart, since few rows read them
    shape: Shape


class RecordList(NamedTuple):
    """Some records, apart from their table."""

    places: Array  # uint32: each one's number in the table that it came from
    tags: Array
    counts: Array
    last_rows: Array
    times: Array  # [record, own or spare]; −inf where there is no spare
    fading: Array  # [record, own or spare, N_FADING]


class Recent(NamedTuple):
    """The records that one row reads. The last four are float32 [value·N_SCALES + scale]."""

    places: Array
    is_known: Array
    decays: Array
    means: Array
    removed: Array
    shares: Array


@helper
def new_recent(length: int) -> Recent:
    floats = np.empty((4, length * N_SCALES), np.float32)
    places, is_known = np.empty(length, np.int64), np.empty(length, np.bool_)
    return Recent(places, is_known, floats[0], floats[1], floats[2], floats[3])


@helper(lean=True)
def _tag_of(key: Any) -> Any:
    return np.uint32(key | np.uint64(1))


@helper(lean=True)
def _pair_of(records: Records, first: int, tag: Any) -> int:
    """The first word of the two records that a tag may take. Its lowest bit is always set."""
    return bucket_of(records.shape, first, int64(tag) >> 1) * 2 * RECORD


@helper(lean=True)
def _place_of(records: Records, first: int, tag: Any) -> int:
    """The tag's record, or else that of the pair whose value has come less often."""
    pair = _pair_of(records, first, tag)
    is_weaker = records.numbers[pair + RECORD + N_SEEN] < records.numbers[pair + N_SEEN]
    takes_second = (records.tags[pair] != tag) & (is_weaker | (records.tags[pair + RECORD] == tag))
    return int(pair + RECORD * takes_second)


@helper(lean=True)
def fetch_record(records: Records, key: Any) -> None:
    pair = _pair_of(records, first_bucket(records.shape, key), _tag_of(key))
    prefetch(records.tags, pair)
    prefetch(records.tags, pair + RECORD)


@helper(lean=True)
def _spare_is_nearer(records: Records, place: int, moment: Moment) -> bool:
    """Clearly so, lest the stream stray onto a wrongly dated copy as it passes by."""
    own, spare = records.times[(place + TIME) >> 1], records.times[(place + SPARE_TIME) >> 1]
    return bool(abs(moment.time - spare) + moment.slack < abs(moment.time - own))


@helper(lean=True)
def read_record(records: Records, key: Any, recent: Recent, r: int, moment: Moment) -> float:
    """Find a value's record, or the one that it would replace. Returns the value's count."""
    numbers, tag = records.numbers, _tag_of(key)
    place = _place_of(records, first_bucket(records.shape, key), tag)
    is_known, then = records.tags[place] == tag, records.times[(place + TIME) >> 1]
    recent.places[r], recent.is_known[r] = place, is_known
    for s in range(N_SCALES):
        recent.means[N_SCALES * r + s] = numbers[place + MEANS + s]
        recent.removed[N_SCALES * r + s] = numbers[place + REMOVED + s]
    if is_known & _spare_is_nearer(records, place, moment):
        then = records.times[(place + SPARE_TIME) >> 1]
        for s in range(N_SCALES):
            recent.means[N_SCALES * r + s] = records.spares[place // RECORD, s]
            recent.removed[N_SCALES * r + s] = records.spares[place // RECORD, N_SCALES + s]
    for s in range(N_SCALES):  # the age, until `fade_recent`
        recent.decays[N_SCALES * r + s] = min(abs(moment.time - then), 1e30) if is_known else 1e30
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
def gap_ratio(records: Records, recent: Recent, r: int, row: int) -> float:
    """The rows since a value last came, against its usual gap. Infinite if it is new."""
    gap = (row - int64(records.tags[recent.places[r] + LAST_ROW])) & 0xFFFF_FFFF
    count = records.numbers[recent.places[r] + N_SEEN]
    return float(gap) * count / row if recent.is_known[r] else np.inf


@helper(lean=True)
def write_record(records: Records, key: Any, recent: Recent, r: int, moment: Moment) -> None:
    numbers, times, place = records.numbers, records.times, recent.places[r]
    own, spare = (place + TIME) >> 1, (place + SPARE_TIME) >> 1
    if not recent.is_known[r]:
        records.tags[place], numbers[place + N_SEEN] = _tag_of(key), _ZERO
        times[own], times[spare] = moment.time, -np.inf
    numbers[place + N_SEEN] += _ONE
    records.tags[place + LAST_ROW] = moment.row & 0xFFFF_FFFF
    if _spare_is_nearer(records, place, moment):
        _swap_with_spare(records, place)
    if (moment.time > moment.present) != (times[own] > moment.present):
        # On the way back in time, the later copy is the one that the stream may return to.
        if moment.time > times[own] or times[own] > times[spare]:
            _swap_with_spare(records, place)
    elif moment.time < times[own]:
        _add_late_step(numbers, recent, r)
        return
    times[own] = moment.time
    for s in range(N_SCALES):
        numbers[place + MEANS + s] = recent.means[N_SCALES * r + s]
        numbers[place + REMOVED + s] = recent.removed[N_SCALES * r + s]


@helper(lean=True)
def _swap_with_spare(records: Records, place: int) -> None:
    numbers, times, spares, record = records.numbers, records.times, records.spares, place // RECORD
    own, spare = (place + TIME) >> 1, (place + SPARE_TIME) >> 1
    times[own], times[spare] = times[spare], times[own]
    for k in range(N_FADING):
        word = place + MEANS + k
        numbers[word], spares[record, k] = spares[record, k], numbers[word]


@helper(lean=True)
def _add_late_step(numbers: Array, recent: Recent, r: int) -> None:
    """A row that is older than the record leaves its time, and adds what is left of its step."""
    for s in range(N_SCALES):
        k, place = N_SCALES * r + s, recent.places[r] + s
        decay, mean, removed = recent.decays[k], numbers[place + MEANS], numbers[place + REMOVED]
        numbers[place + MEANS] += decay * (recent.means[k] - decay * mean)
        added = decay * decay * (recent.removed[k] - decay * decay * removed)
        numbers[place + REMOVED] = removed + (_ONE - removed) * added


@helper(lean=True)
def _place_here(records: Records, listed: RecordList, k: int) -> int:
    return _place_of(records, int64(listed.places[k]) // 2 % records.shape.n_first, listed.tags[k])


@kernel
def subtract_counts(records: Records, listed: RecordList) -> None:
    """Leave in the list only the counts that it has gained over this table."""
    for k in range(len(listed.tags)):
        place = _place_here(records, listed, k)
        if records.tags[place] == listed.tags[k]:
            listed.counts[k] -= records.numbers[place + N_SEEN]


@kernel
def _add_records(records: Records, listed: RecordList) -> None:
    """Counts add up, and the fading effects are those of the latest time."""
    tags, numbers, times = records.tags, records.numbers, records.times
    for k in range(len(listed.tags)):
        place = _place_here(records, listed, k)
        is_known = tags[place] == listed.tags[k]
        if not is_known and numbers[place + N_SEEN] > listed.counts[k]:
            continue
        numbers[place + N_SEEN] = listed.counts[k] + is_known * numbers[place + N_SEEN]
        if not is_known or times[(place + TIME) >> 1] <= listed.times[k, 0]:
            tags[place], times[(place + TIME) >> 1] = listed.tags[k], listed.times[k, 0]
            times[(place + SPARE_TIME) >> 1] = listed.times[k, 1]
            tags[place + LAST_ROW] = listed.last_rows[k]
            for j in range(N_FADING):
                numbers[place + MEANS + j] = listed.fading[k, 0, j]
                records.spares[place // RECORD, j] = listed.fading[k, 1, j]


class RecordTable(GrowingTable[RecordList]):
    bucket_words, tag_words = 2 * RECORD, slice(TAG, None, RECORD)
    load_at_a_megabyte = 0.05  # low, since a bucket has room for only two

    def _allocate(self, shape: Shape) -> None:
        super()._allocate(shape)
        words = self.words
        spares = np.zeros((len(words) // RECORD, N_FADING), np.float32)
        self.records = Records(words, words.view(np.float32), words.view(np.float64), spares, shape)

    @property
    def n_bytes(self) -> int:
        return int(self.words.nbytes + self.records.spares.nbytes)

    def _columns(self) -> tuple[Array, ...]:
        """Views of every record's tag, count, last row, two times, and own fading effects."""
        n_records = len(self.words) // RECORD
        words, numbers, times = (part.reshape(n_records, -1) for part in self.records[:3])
        plain = words[:, TAG], numbers[:, N_SEEN], words[:, LAST_ROW]
        return *plain, times[:, TIME // 2 : MEANS // 2], numbers[:, MEANS:LAST_ROW]

    def used(self) -> RecordList:
        places = np.flatnonzero(self.words[TAG::RECORD])
        *plain, times, own = (column[places] for column in self._columns())
        spares = np.where(times[:, 1:] > -np.inf, self.records.spares[places], _ZERO)
        return RecordList(places.astype(np.uint32), *plain, times, np.stack([own, spares], 1))

    def copy_from(self, other: Self) -> None:
        super().copy_from(other)
        self.records.spares[:] = other.records.spares

    def _insert(self, entries: RecordList) -> None:
        _add_records(self.records, entries)

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        (*columns, own), at = self._columns(), state["places"]
        for column, name in zip(columns, RecordList._fields[1:], strict=False):
            column[at] = state[name]
        own[at], self.records.spares[at] = state["fading"].swapaxes(0, 1)
