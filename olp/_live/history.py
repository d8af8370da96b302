"""What has happened to each id: its pace, its known labels and its usual amounts.

A *track* is a set of columns, perhaps with the time of day. Each of its values has a record in one
bounded table. An event reads a few small numbers from each of its records, and then joins them.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from olp._base.arithmetic import clip
from olp._base.intrinsics import prefetch
from olp._base.jit import helper, int64, kernel
from olp._base.types import Array
from olp._live.clock import DAY

N_TRACKS, N_AMOUNTS, N_SCALES, N_RECENT = 8, 2, 4, 16
RECORD = np.dtype(
    [
        ("key", "u4"),
        ("track", "u1"),
        ("n_recent", "u1"),
        ("recent", "u2"),  # the latest labels, one a bit
        ("seen_at", "f8"),
        ("labelled_at", "f8"),
        ("gap", "f4"),  # between its last two events
        ("last_score", "f4"),  # the first stage's, of its last event
        ("since_positive", "f4"),  # these two as of `labelled_at`
        ("since_run", "f4"),  # the first event of the latest run of positives
        ("counts", "f4", N_SCALES),  # of events, fading at each time scale
        ("known", "f4", N_SCALES - 1),  # of labels, at all but the shortest
        ("positives", "f4", N_SCALES - 1),
        ("surprise", "f4", 2),  # labels less the first stage's probabilities, lately and overall
        ("doubt", "f4", 2),  # the variance of that
        ("n_amounts", "f4", N_AMOUNTS),
        ("usual", "f4", N_AMOUNTS),
        ("spread", "f4", N_AMOUNTS),
        ("excess", "f4", N_AMOUNTS),  # how far its last few amounts lay above the usual
    ]
)

RECORD_BYTES = RECORD.itemsize
BLANK = 0  # the first record, which stands for a value that has none

# A track's features come in groups, which are judged and explained as wholes.
PACE, LABELS, AMOUNT = 0, 1, 2
GROUP_STARTS = (0, 7, 18, 21, 24)
N_GROUPS, N_FEATURES = len(GROUP_STARTS) - 1, GROUP_STARTS[-1]
# A feature is kept in a byte, in sixteenths.
MISSING, STEPS = -128, 16.0

_MEMORY = 64.0  # events that make an amount usual
_LARGEST = 1e30  # amount, since records hold float32


class History(NamedTuple):
    records: Array
    words: Array  # the same memory
    directory: Array  # [line, key or record], with linear probing; its length is a power of two
    n_used: Array  # one element
    salts: Array  # [track]; 0 for one that is not in use
    columns: Array  # [track, k], padded with −1
    day_parts: Array  # [track]: how finely it reads the time of day, or 0
    amounts: Array  # [track, N_AMOUNTS]: columns, or −1
    scales: Array  # in seconds, rising
    warmth: Array  # [track, scale]: how much of a steady count a young track has gathered


@helper(lean=True)
def scrambled(bits: Any) -> Any:
    bits = np.uint64(bits) + np.uint64(0x9E37_79B9_7F4A_7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58_476D_1CE4_E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D0_49BB_1331_11EB)
    return bits ^ (bits >> np.uint64(31))


@helper(lean=True)
def fill_keys(history: History, cells: Array, time: float, keys: Array) -> None:
    """A track's key is 0 if all its cells are missing."""
    for k in range(N_TRACKS):
        bits, n_columns, n_filled = np.uint64(history.salts[k]), 0, 0
        while history.columns[k, n_columns] >= 0:
            cell = cells[history.columns[k, n_columns]]
            cell = cell + 0.0 if cell == cell else np.inf
            bits = scrambled(bits ^ np.float64(cell).view(np.uint64))
            n_columns, n_filled = n_columns + 1, n_filled + (cell < np.inf)
        part = int(time % DAY / DAY * history.day_parts[k])
        key = max(scrambled(bits + np.uint64(part)) >> np.uint64(32), np.uint64(1))
        keys[k] = key if history.salts[k] and (n_filled or not n_columns) else 0


@helper(lean=True)
def _line_of(index: Array, key: Any) -> int:
    """Where the index has this key, or would put it."""
    line = int64(key) & (len(index) - 1)
    while index[line, 0] and index[line, 0] != key:
        line = (line + 1) & (len(index) - 1)
    return line


@helper(lean=True)
def find(history: History, key: Any) -> int:
    """The key's record, or the BLANK one."""
    return int64(history.directory[_line_of(history.directory, key), 1]) if key else BLANK


@helper(lean=True)
def fetch(history: History, keys: Array) -> None:
    """Start loading all these records, so that their waits for memory overlap."""
    for key in keys:
        prefetch(history.directory, 2 * (int64(key) & (len(history.directory) - 1)))
    for key in keys:
        start = find(history, key) * (RECORD_BYTES // 8)
        for word in (0, 8, 15):
            prefetch(history.words, start + word)


@kernel
def fill_index(history: History) -> None:
    for place in range(BLANK + 1, history.n_used[0]):
        key = history.records[place]["key"]
        line = _line_of(history.directory, key)
        history.directory[line, 0], history.directory[line, 1] = key, place


def blank_record() -> Array:
    record = np.zeros(1, RECORD)
    record["seen_at"] = record["labelled_at"] = -np.inf
    record["gap"] = record["since_positive"] = record["since_run"] = np.inf
    record["last_score"] = np.nan
    return record


@helper(lean=True)
def _kept(history: History, age: float, scale: int) -> float:
    """The share of a count that is left after this long."""
    return math.exp(np.float32(-min(age / history.scales[scale], 60.0)))


@helper(lean=True)
def _log(x: float) -> float:
    return math.log(np.float32(x))


@helper(lean=True)
def _put(out: Array, k: int, value: float) -> None:
    out[k] = int(clip(STEPS * value + 128.5, 1.0, 255.0)) - 128 if value == value else MISSING


@helper(lean=True)
def _log_time(history: History, seconds: float, least: float, most: float) -> float:
    return _log(min(seconds / history.scales[1], most) + least)


@helper(lean=True)
def _against_usual(record: Any, a: int, amount: float) -> tuple[float, float]:
    """The log of an amount's ratio to the usual one, and how many spreads it lies above it."""
    usual = record["usual"][a]
    slack = 0.05 * (abs(usual) + abs(amount)) + 1e-30
    ratio = (abs(amount) + slack) / (abs(usual) + slack)
    return _log(ratio), (amount - usual) / (record["spread"][a] + slack)


@helper(lean=True)
def describe(history: History, k: int, record: Any, cells: Array, time: float, out: Array) -> None:
    """Fill in track k's features."""
    first = k * N_FEATURES
    gap, age = max(time - record["seen_at"], 0.0), max(time - record["labelled_at"], 0.0)
    _put(out, first, 0.6 * _log_time(history, gap, 1e-5, 1e3))
    _put(out, first + 1, 0.6 * _log_time(history, record["gap"], 1e-5, 1e3))
    _put(out, first + 2, 0.75 * record["last_score"])
    labels = first + GROUP_STARTS[LABELS]
    for s in range(N_SCALES):
        count = record["counts"][s] * _kept(history, gap, s)
        _put(out, first + 3 + s, _log(1.0 + count / history.warmth[k, s]) - 7.0)
        if s:
            kept = _kept(history, age, s)
            positives = kept * max(record["positives"][s - 1], 0.0)
            share = positives / (kept * record["known"][s - 1] + 0.5)
            _put(out, labels + s - 1, 6.0 * math.sqrt(share))
            if s < N_SCALES - 1:  # where positives are reported first, only this one is unbiased
                _put(out, labels + 2 + s, 3.0 * _log(1.0 + 4.0 * positives / (count + 1.0)))
            if s != 2:
                surprise = kept * record["surprise"][s // 2]
                _put(out, labels + 5 + s // 2, 4 * surprise / (kept * record["doubt"][s // 2] + 2))
    n_recent, n_positive = record["n_recent"], 0
    for bit in range(N_RECENT):
        n_positive += record["recent"] >> bit & 1
    _put(out, labels + 7, 4.0 * (record["recent"] & 1) if n_recent else np.nan)
    _put(out, labels + 8, 6.0 * n_positive / n_recent if n_recent else np.nan)
    _put(out, labels + 9, _log_time(history, age + record["since_positive"], 0.1, 300.0))
    _put(out, labels + 10, _log_time(history, age + record["since_run"], 0.1, 300.0))

    for a in range(N_AMOUNTS):
        j, start = history.amounts[k, a], first + GROUP_STARTS[AMOUNT] + 3 * a
        ratio = spreads = excess = np.nan
        if j >= 0 and record["n_amounts"][a] and cells[j] == cells[j]:
            ratio, spreads = _against_usual(record, a, clip(cells[j], -_LARGEST, _LARGEST))
            excess = math.sqrt(record["excess"][a])
        _put(out, start, 2.5 * ratio)
        _put(out, start + 1, 0.5 * spreads)
        _put(out, start + 2, 5.0 * excess)


@helper(lean=True)
def add_event(history: History, k: int, key: Any, cells: Array, time: float, score: float) -> None:
    line = _line_of(history.directory, key)
    if not history.directory[line, 0]:
        history.directory[line, 0], history.directory[line, 1] = key, history.n_used[0]
        history.records[history.n_used[0]] = history.records[BLANK]
        history.n_used[0] += 1
    record = history.records[history.directory[line, 1]]
    gap = max(time - record["seen_at"], 0.0)
    record["key"], record["track"] = key, k
    record["seen_at"], record["gap"], record["last_score"] = time, gap, score
    for s in range(N_SCALES):
        record["counts"][s] = record["counts"][s] * _kept(history, gap, s) + 1.0
    for a in range(N_AMOUNTS):
        j, n = history.amounts[k, a], record["n_amounts"][a]
        if j >= 0 and cells[j] == cells[j]:
            amount, usual = clip(cells[j], -_LARGEST, _LARGEST), record["usual"][a]
            if n:
                above = max(_against_usual(record, a, amount)[0], 0.0)
                record["excess"][a] += 0.2 * (above * above - record["excess"][a])
                reach = 100.0 * (abs(usual) + record["spread"][a])  # of one wild amount
                if reach:
                    amount = clip(amount, usual - reach, usual + reach)
                record["spread"][a] += (abs(amount - usual) - record["spread"][a]) / n
            record["n_amounts"][a] = min(n + 1.0, _MEMORY)
            record["usual"][a] += (amount - usual) / record["n_amounts"][a]


@helper(lean=True)
def add_label(history: History, record: Any, event: Any, label: int, time: float) -> None:
    """An event's label has become known, or has changed from ``event["known"]``."""
    age, is_new = max(time - record["labelled_at"], 0.0), event["known"] < 0
    expected = 1.0 / (1.0 + math.exp(-event["first"]))
    for s in range(1, N_SCALES):
        kept = _kept(history, age, s)
        change = float(label)
        if not is_new:  # as if it had been so from the start
            change = (2 * label - 1) * _kept(history, max(time - event["known_at"], 0.0), s)
        record["known"][s - 1] = kept * record["known"][s - 1] + is_new
        record["positives"][s - 1] = kept * record["positives"][s - 1] + change
        if s != 2:
            record["surprise"][s // 2] *= kept
            record["doubt"][s // 2] *= kept
            if expected == expected:
                record["surprise"][s // 2] += change - is_new * expected
                record["doubt"][s // 2] += is_new * expected * (1.0 - expected)
    record["labelled_at"] = time
    record["since_positive"] += age
    record["since_run"] += age

    if is_new:
        record["recent"] = (record["recent"] << 1 | label) & 0xFFFF
        record["n_recent"] = min(record["n_recent"] + 1, N_RECENT)
    else:  # which bit was this event's is not known, so the latest that fits is turned
        for bit in range(record["n_recent"]):
            if record["recent"] >> bit & 1 != label:
                record["recent"] ^= 1 << bit
                break
    if label:
        is_run = record["since_positive"] < 2.0 * history.scales[2]
        record["since_run"] = max(time - event["time"], record["since_run"] if is_run else 0.0)
        record["since_positive"] = 0.0
    elif not is_new:  # no positive can be younger than the faded sum of those left allows
        for s in range(1, N_SCALES):
            least = -history.scales[s] * math.log(max(record["positives"][s - 1], 1e-5))
            record["since_positive"] = max(record["since_positive"], least)
        record["since_run"] = max(record["since_run"], record["since_positive"])
