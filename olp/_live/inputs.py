"""What a caller says besides the events: the wait, ids, labels and times. Nothing here changes."""

import difflib
import re
import warnings
from collections import Counter
from dataclasses import dataclass, replace
from datetime import timedelta
from hashlib import blake2b
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from olp._base.types import Array
from olp._estimators.fitted import says_yes, usual_positive
from olp._live.clock import DAY
from olp._live.waiting import NO_LABEL
from olp._tables.batches import TableRows
from olp._tables.columns import Columns, Field
from olp._tables.sources import Source
from olp._tables.times import date_text
from olp._tables.values import (
    ANSWERS,
    MISSING,
    NESTED,
    CellError,
    canonical,
    find_columns,
    is_absent,
    shown,
    written,
)

_UNITS = {
    name: seconds
    for names, seconds in (
        ("s sec secs second seconds", 1.0),
        ("min mins minute minutes", 60.0),
        ("h hr hrs hour hours", 3600.0),
        ("d day days", DAY),
        ("w week weeks", 7 * DAY),
    )
    for name in names.split()
}
_PART = r"(\d+(?:\.\d+)?) *([a-z]+) *"
NEVER = 50 * 365 * DAY  # longer than any wait
_FEW = 16  # values, which plain Python reads faster than Arrow
_FORMS = '"7d", "36h", "90min", "30s", "2w" or a timedelta'


def read_duration(duration: Any) -> float:
    """Seconds, of text such as "7d" or "1h 30min", or of a timedelta."""
    seconds: float | None = None
    if isinstance(duration, timedelta | np.timedelta64):
        seconds = pd.Timedelta(duration).total_seconds()
    elif isinstance(duration, str) and re.fullmatch(f"(?:{_PART})+", duration.strip().lower()):
        parts = re.findall(_PART, duration.lower())
        if all(unit in _UNITS for _, unit in parts):
            seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if seconds is None or not 0 < seconds <= NEVER:
        raise ValueError(f"{duration!r} is not a duration above zero, such as {_FORMS}.")
    return seconds


def read_wait(wait: Any) -> float | str:
    """Seconds, or the name of the column of deadlines."""
    if isinstance(wait, str) and re.match(r"\s*[^\s\d.+-]", wait):
        return wait
    try:
        return read_duration(wait)
    except ValueError as error:
        raise ValueError(f"wait={error} It may also name a column of deadlines.") from None


def column_of_deadlines(wait: str, source: Source) -> str:
    names = source.table(0, min(source.n_rows, 1000)).column_names
    if (place := find_columns([wait], names)[0]) is None:
        raise ValueError(
            f"wait={wait!r} is neither a column of the table nor a duration such as {_FORMS}."
        )
    return str(names[place])


def reordered(source: Source, order: Array) -> Source:
    if source.records:
        return Source([source.records[row] for row in order.tolist()])
    return Source(source.table(0, source.n_rows).take(order))


def is_one(values: Any) -> bool:
    return (
        isinstance(values, str | bytes)
        or getattr(values, "ndim", 1) == 0
        or not hasattr(values, "__len__")
    )


def as_list(name: str, values: Any, length: int | None = None) -> list[Any]:
    """One value or many. With ``length``, there must be so many."""
    if is_one(values):
        values = [values]
    elif isinstance(values, dict | set) or getattr(values, "ndim", 1) != 1:
        raise ValueError(f"{name} must be one value or a list of them, one for each event.")
    for method in ("to_pylist", "to_list", "tolist"):
        if hasattr(values, method):
            values = getattr(values, method)()
    return list(_counted(name, values, length))


def _counted(name: str, values: Any, length: int | None) -> Any:
    if length is not None and len(values) != length:
        raise ValueError(f"There are {length:,} events, but {len(values):,} values in {name}.")
    return values


def key_of_id(value: Any, row: int = 0) -> int:
    """64 bits that are not all 0. 7, 7.0 and "7" are one id, but "a" and "A" are two."""
    if type(value) is not str:
        if isinstance(value, float | np.floating) and float(value).is_integer():
            if abs(value) >= 2 ** (np.finfo(type(value)).nmant + 1):
                raise ValueError(f"The id {value!r} was rounded to a float. Give ids as text.")
            value = int(value)
        if isinstance(value, (*NESTED, bool)):
            raise ValueError(f"An id is text or a whole number, not {value!r}.")
        value = str(int(value)) if isinstance(value, Integral) else written(value)
    if not value:
        raise ValueError(f"The id in row {row} is missing.")
    digest = blake2b(value.encode(errors="surrogatepass"), digest_size=8).digest()
    return int.from_bytes(digest) or 1


def keys_of_ids(ids: list[Any]) -> Array:
    return np.fromiter(map(key_of_id, ids, range(len(ids))), np.uint64, len(ids))


def time_text(seconds: float) -> str:
    return date_text(round(seconds * 1e6))


def read_dates(field: Field, source: Source) -> Array:
    """In seconds since 1970."""
    if source.records:  # a quick way, if all is plain
        times = np.array(
            [field.notation.microseconds(row.get(field.name)) for row in source.records]
        )
        if np.isfinite(times).all():
            return np.asarray(times / 1e6)
    with warnings.catch_warnings(action="ignore"):  # of records that lack the column
        pieces = TableRows(Columns([field], None, None), source).cells()
        return np.concatenate([cells.values[0] for cells, _ in pieces])


def required(times: Array, field: Field, what: str) -> Array:
    for row in np.flatnonzero(np.isnan(times))[:1].tolist():
        raise ValueError(f"Row {row}, column {field.name!r}: the event's {what} is missing.")
    return times


def _read_times(name: str, values: Any, length: int, clock: Field) -> Array:
    """Seconds for each event, written as the clock's are; NaN where there are none."""
    field = replace(clock, name=name)
    if values is None or not length:
        return np.full(length, np.nan)
    if is_one(values):
        return _read_times(name, [values], 1, clock).repeat(length)
    if len(_counted(name, values, length)) <= _FEW and type(values) is list:
        times = np.array([field.notation.microseconds(value) for value in values]) / 1e6
        if not np.isinf(times).any():
            return np.asarray(times)
    is_arrow = isinstance(values, pa.Array | pa.ChunkedArray)
    if not is_arrow and not hasattr(values, "dtype"):
        values = pd.Series(values, dtype=object)
    elif hasattr(values, "to_arrow"):
        values, is_arrow = values.to_arrow(), True
    table = pa.table({name: values}) if is_arrow else pd.DataFrame({name: values})
    return read_dates(field, Source(table))


def label_times(
    name: str, values: Any, starts: Array, clock: Field, ids: list[Any] | None = None
) -> Array:
    """From when labels count. A date with no hour, on the event's own day, is the event's time."""
    try:
        times = _read_times(name, values, len(starts), clock)
    except CellError as error:  # whose advice is for the columns of X
        raise CellError(name, error.row, error.problem) from None
    times = np.where(times == starts - starts % DAY, starts, times)
    refuse_earlier(times, starts, "label", ids)
    return times


def refuse_earlier(times: Array, starts: Array, what: str, ids: list[Any] | None = None) -> None:
    for row in np.flatnonzero(times < starts)[:1].tolist():
        whose = f"row {row}" if ids is None else f"the id {shown(ids[row])}"
        raise ValueError(
            f"The {what} of {whose} comes at {time_text(times[row])}, before its event at "
            f"{time_text(starts[row])}."
        )


def refuse_shared_ids(names: Array, times: Array, remembered: Array) -> None:
    """A few retries may bear a new time. If many rows do, the column is not the events' own id.

    ``remembered`` is the time that each id had in an earlier call, or NaN.
    """
    _, firsts, groups = np.unique(names, return_index=True, return_inverse=True)
    first_times = np.where(np.isnan(remembered), times[firsts[groups]], remembered)
    others = np.flatnonzero((times != first_times) & (names != 0))
    if len(others) > max(len(names) / 10, 10):
        raise ValueError(
            f"The id of row {others[0]} is that of an event at another time, as are "
            f"{len(others) / len(names):.0%} of them. Those events would be dropped as retries. "
            "Give ids that no two events share, or none."
        )


def _meaning(label: Any) -> str:
    """True, 1, "1" and "yes" are one label. A missing one is ""."""
    name = "" if is_absent(label) else canonical(label)
    return "" if name in MISSING - {"none"} else str(ANSWERS.get(name, name))


@dataclass(frozen=True)
class Classes:
    """The two labels as they were first written, or None until they are known."""

    negative: Any = None
    positive: Any = None

    def both(self) -> list[Any]:
        """With a stand-in for one that is not known."""
        kind = type(next((x for x in (self.positive, self.negative) if x is not None), True))
        positive = kind(True) if self.positive is None else self.positive
        negative = kind(positive == 0) if self.negative is None else self.negative
        return [negative, positive]

    def encode(self, y: Any, length: int) -> tuple[Array, "Classes"]:
        """Each label as 0, 1 or NO_LABEL, and the classes as they are then known."""
        if getattr(y, "ndim", 0) == 1 and len(y) > _FEW:
            places, distinct = pd.factorize(_counted("y", y, length), use_na_sentinel=False)
            labels = distinct.tolist()
        else:
            given = as_list("y", y, length)
            if nested := [label for label in given if type(label) in NESTED]:
                raise ValueError(f"A label is a boolean, a number or a word, not {nested[0]!r}.")
            numbering: dict[Any, int] = {}
            places = np.array([numbering.setdefault(x, len(numbering)) for x in given], np.intp)
            labels = list(numbering)
        labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
        classes = self if None not in (self.negative, self.positive) else self._met(labels, places)
        return np.array([classes._code(label) for label in labels], np.int64)[places], classes

    def _met(self, labels: list[Any], places: Array) -> "Classes":
        counts: Counter[Any] = Counter()
        spellings = {_meaning(known): known for known in (self.negative, self.positive)}
        for label, count in zip(labels, np.bincount(places).tolist(), strict=True):
            is_shorthand = isinstance(label, bool) and _meaning(self.positive) not in ("", "0", "1")
            if _meaning(label) and not is_shorthand:
                counts[spellings.setdefault(_meaning(label), label)] += count
        positive = self.positive
        are_words = all(isinstance(x, str) for x in counts)
        are_whole = all(isinstance(x, int | float) and x % 1 == 0 for x in counts)
        if positive is None and len(counts) == 2 and (are_words or are_whole):
            positive = usual_positive(list(counts), counts)
            return Classes(next(x for x in counts if x != positive), positive)
        if positive is None:
            positive = next((x for x in counts if _leaning(x) == 1), None)
        others = [x for x in counts if positive is None or _meaning(x) != _meaning(positive)]
        # Beside a yes, or alone, only a no can be the negative class.
        is_open = positive is not None and _leaning(positive) != 1 and self.negative is None
        noes = [x for x in others if _leaning(x) == 0 or (is_open and _is_unlike(x, positive))]
        return Classes(noes[0] if noes and self.negative is None else self.negative, positive)

    def _code(self, label: Any) -> int:
        if not (meaning := _meaning(label)):
            return NO_LABEL
        meanings = [_meaning(self.negative), _meaning(self.positive)]
        if meaning in meanings:
            return meanings.index(meaning)
        if isinstance(label, bool):  # whatever the classes are called
            return int(label)
        if None in (self.negative, self.positive):
            raise ValueError(
                f"The label {label!r} is not known as a class. Use True and False, or name the "
                "positive class, as in LiveModel(AUCClassifier(pos_label=…), wait=…)."
            )
        raise ValueError(
            f"The label {label!r} is neither class: {self.negative!r} or {self.positive!r}."
        )


def _is_unlike(label: Any, positive: Any) -> bool:
    """Neither a yes nor a slip of the pen may become the negative class."""
    word, own = _meaning(label), _meaning(positive)
    is_slip = own not in word and bool(difflib.get_close_matches(word, [own], 1, 0.8))
    return not is_slip and (_leaning(label) != 1 or _leaning(positive) == 0)


def _leaning(label: Any) -> int | None:
    """1 for a yes, 0 for a no, and None for any other label."""
    yes = says_yes([canonical(label), "?"])
    return None if yes is None else int(yes != "?")
