"""From a column's first values, its kind and the way it is written."""

import math
import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from olp._base.types import Array
from olp._base.wording import some
from olp._tables import arrays, times
from olp._tables.arrays import Column
from olp._tables.columns import Field, Options
from olp._tables.sources import Source, check_distinct
from olp._tables.values import (
    NESTED,
    NO_AND_YES,
    UNSPACED,
    Notation,
    canonical,
    find_columns,
    fold,
    parse_number,
    written,
)

FIRST_VALUES = 10_000
_SAMPLE = 400
_FEW_VALUES = 20
_ENOUGH_ROWS = 1000  # to tell a column of ids from one of categories
_ROWS_FOR_A_CLOCK = 20
_PIECE_ROWS = 2**16
_WITH_UNIT = re.compile(r"[-+(]?[$€£¥₹]? ?(?P<number>-?\d[\d.,]*+) ?[^\d\s]{0,6}")
_CODE = re.compile(r"[a-z].*\d.*|\d+[a-z]+\d.*|\d+[a-z]")
_UNSPACED = re.compile(f"[{UNSPACED}]")


class Survey:
    """The fields of a table, in order, and which of them is its clock.

    ``rival_clocks`` are other dates that so few rows cannot tell from it.
    """

    def __init__(self, source: Source, options: Options) -> None:
        notation = options.notation()
        found: dict[str, Field] = {}
        asked: dict[str, str] = {}
        clocks = set()
        for start in range(0, max(source.n_rows, 1), _PIECE_ROWS):
            table = source.table(start, min(start + _PIECE_ROWS, source.n_rows))
            check_distinct(table.column_names)
            asked |= _asked(options, table.column_names)
            for name, column in zip(table.column_names, table.columns, strict=True):
                if name not in found or found[name].is_blank:
                    kind = asked.get(name, options.other_columns)
                    field = found[name] = field_of(name, column, notation, kind)
                    if field.kind == "date" and _keeps_time(column, field.notation):
                        clocks.add(name)
            if not source.records and not any(field.is_blank for field in found.values()):
                break
        wanted = list(options.kinds)
        places = find_columns(wanted, names := list(found))
        for name, place in zip(wanted, places, strict=True):
            if place is not None or any(other.startswith(f"{name}.") for other in names):
                continue
            if not source.records:
                raise ValueError(f"columns= names {name!r}, but the table has no such column.")
            asked[name] = options.kinds[name]
            found[name] = field_of(name, pa.nulls(0), notation, asked[name])
            clocks.add(name)
        if source.records and found.keys() == set(wanted):  # keys may come in any order
            found = {name: found[name] for name in wanted}
        self.fields = list(found.values())
        named = [name for name, kind in asked.items() if kind == "clock"]
        if len(named) > 1:
            raise ValueError(f"A table has one clock, not {some(named)}. Make the others dates.")
        rising = [f.name for f in self.fields if f.kind == "date" and f.name in clocks]
        self.clock = next(iter(named or rising), None)
        self.rival_clocks = rising[1:] if not named and source.n_rows < _ROWS_FOR_A_CLOCK else []


def _asked(options: Options, names: list[str]) -> dict[str, str]:
    """The kind given for a record is that of all its fields."""
    asked: dict[str, str] = {}
    for wanted, place in zip(options.kinds, find_columns(options.kinds, names), strict=True):
        if place is None:
            inner = [name for name in names if name.startswith(f"{wanted}.") and name not in asked]
            asked |= dict.fromkeys(inner, options.kinds[wanted])
        else:
            asked[names[place]] = options.kinds[wanted]
    return asked


def first_values(column: Column, notation: Notation) -> Column:
    column = arrays.whole(column)
    rows = np.flatnonzero(arrays.is_filled(column[:FIRST_VALUES], notation))
    if len(rows) < FIRST_VALUES < len(column):
        rows = np.flatnonzero(arrays.is_filled(column, notation))[:FIRST_VALUES]
    return column if len(rows) == len(column) else column.take(rows)


def field_of(name: str, column: Column, notation: Notation, asked: str | None = None) -> Field:
    if asked == "ignore":
        return Field(name, asked, notation)
    asked = {"empty": None, "clock": "date"}.get(asked or "empty", asked)
    cells = first_values(column, notation)
    if types.is_dictionary(cells.type):
        asked = asked or "category"
    if not len(cells):
        notation = replace(notation, dated=asked == "number")
        return Field(name, asked or "empty", notation, is_blank=True)
    if arrays.is_time(cells):
        kind, texts = "date", None
    elif types.is_floating(cells.type) or types.is_duration(cells.type):
        kind, texts = "number", None
    else:
        texts = as_text(cells)
        # An infinity is a number to refuse, and no sign of a category.
        kind = kind_of_text(pc.replace_substring_regex(texts, "^-?inf$", "1e999"), notation)
    notation = replace(notation, dated=(kind, asked) == ("date", "number"))
    if texts is not None and (asked or kind) == "date":
        notation = replace(notation, day_first=_day_first(column))
    elif texts is not None and (asked or kind) == "number" and not notation.decimal:
        notation = replace(notation, decimal=_decimal_mark(texts))
    if texts is not None and (asked or kind) in ("number", "category"):
        twins = _twins(texts)
        if kind == "number" and (_has_long_ids(texts) or _are_codes(twins, texts)):
            kind = "category"
        notation = replace(notation, exact=bool(twins) and (asked or kind) == "category")
    return _described(Field(name, asked or kind, notation), cells, asked is not None)


def _described(field: Field, cells: Column, was_asked: bool) -> Field:
    """With its words for no and yes, and what a user might want to know."""
    if field.kind not in ("number", "category"):
        return field
    read = arrays.read_numbers if field.kind == "number" else arrays.read_keys
    values = read(cells, field.notation)
    unique, firsts = np.unique(values, return_index=True)
    field.n_values = len(unique)
    if field.kind == "number":
        answers = NO_AND_YES[-1] if np.isin(unique, (0, 1)).all() else None
        field.hint = "" if was_asked else _number_hint(values, unique)
    else:
        names = {canonical(value) for value in arrays.values_of(cells.take(firsts[:3]))}
        answers = next((pair for pair in NO_AND_YES if names == set(pair)), None)
        is_unique = len(unique) == len(cells) >= _ENOUGH_ROWS and not was_asked
        field.hint = "codes" if field.notation.exact else "unique" if is_unique else ""
    field.notation = replace(field.notation, answers=answers)
    return field


def _number_hint(values: Array, unique: Array) -> str:
    if len(unique) <= _FEW_VALUES or not np.isfinite(unique).all() or (unique % 1).any():
        return ""
    if (np.diff(values[:100]) == 1).all():
        return "counter"
    return "ids" if are_scattered(values, unique) and 2 * len(unique) <= len(values) else ""


def are_scattered(values: Array, unique: Array) -> bool:
    """Whether integers are large and far apart, as counts, years and round sums are not."""
    is_round = np.mean(values % 10 == 0) > 0.5
    is_wide = len(unique) > _FEW_VALUES and np.ptp(unique) > 4 * len(unique)
    return bool(is_wide and not is_round and np.median(unique) >= 10_000)


def as_text(cells: Column) -> Column:
    if arrays.is_text(cells) or types.is_integer(cells.type) or types.is_boolean(cells.type):
        return cells.cast(pa.large_string())
    codes, values = arrays.distinct(cells)
    texts = ["[]" if type(value) in NESTED else _text(value) for value in values]
    return pa.array(texts, pa.large_string()).take(codes)


def _text(value: object) -> str:
    return canonical(value) if isinstance(value, float) and abs(value) < 2**53 else written(value)


def _plain(texts: Column) -> Column:
    return pc.match_substring_regex(texts, arrays.PLAIN)


def kind_of_text(texts: Column, notation: Notation) -> str:
    """A column that is mostly numbers or dates counts as such, so that reading it stops at the
    stray cell. Taking it for categories would lose its order without a word.
    """
    if not notation.date_format and pc.all(_plain(texts)).as_py():
        return "number"
    sample = texts[:: len(texts) // _SAMPLE | 1].to_pylist()
    cells, half = Counter(map(fold, sample)), len(sample) / 2
    if cells.keys() <= {"false", "true", "0", "1"}:
        return "number"
    if notation.date_format and sum(notation.microseconds(t) < math.inf for t in sample) > half:
        return "date"
    many = len(cells) > _FEW_VALUES
    odd = [text for text in cells if not _looks_numeric(text, many)]
    codes = [text for text in cells if _CODE.fullmatch(text) and math.isinf(notation.number(text))]
    n_plain = sum(count for text, count in cells.items() if text.isdecimal())
    if len(codes) > 2 and min(n_plain, sum(cells[text] for text in codes)) >= len(sample) / 10:
        return "category"  # such as ticket numbers, some of which have letters
    # Many numbers beside a word or two: those are placeholders, however often they come.
    if sum(cells[text] for text in odd) < half or (many and len(odd) <= 2):
        return "number"
    if sum(count for text, count in cells.items() if times.looks_like_date(text)) > half:
        return "date"
    n_words = np.mean([len(text.split()) + len(_UNSPACED.findall(text)) / 2 for text in cells])
    if len(cells) > half:  # few sentences come twice, and a name has few words
        return "text" if n_words >= (3 if len(cells) > _FEW_VALUES else 5) else "category"
    return "text" if n_words >= 5 and len(cells) > _SAMPLE / 4 else "category"


def _looks_numeric(text: str, many_values: bool) -> bool:
    if any(math.isfinite(parse_number(text, mark)) for mark in ".,"):
        return True
    if (":" in text or "t" in text) and math.isfinite(times.read_duration(text)):
        return True
    # "12.5 kg" is a measurement, but a few values such as "1st" and "36 months" are categories.
    match = _WITH_UNIT.fullmatch(text.replace("−", "-"))
    if not match or all(math.isinf(parse_number(match["number"], mark)) for mark in ".,"):
        return False
    return many_values or not match["number"].isdigit()


def _decimal_mark(texts: Column) -> str | None:
    """The mark, if numbers need one and only one reading fits them all."""
    others = texts.filter(pc.invert(_plain(texts))).unique()[:_SAMPLE].to_pylist()
    if all(math.isfinite(parse_number(fold(text), None)) for text in others):
        return None
    cells = map(fold, others + texts.unique()[: 5 * _SAMPLE].to_pylist())
    readings = np.array([[parse_number(text, mark) for mark in ".,"] for text in cells])
    point, comma = readings[np.isfinite(readings).any(axis=1)].T
    fits = [mark for mark, read in ((".", point), (",", comma)) if np.isfinite(read).all()]
    if len(fits) == 2 and not np.isfinite(readings[: len(others)]).any():
        return None
    return fits[0] if len(fits) == 1 or (fits and (point == comma).all()) else None


def _day_first(column: Column) -> bool | None:
    """From all the rows at hand, since a sorted table may stay long before the 13th."""
    texts = pc.utf8_trim_whitespace(as_text(arrays.whole(column)))
    orders = (r"^(1[3-9]|[23]\d)[-/.]\d\d?[-/.]\d{4}", r"^\d\d?[-/.](1[3-9]|[23]\d)[-/.]\d{4}")
    day, month = (bool(pc.any(pc.match_substring_regex(texts, form)).as_py()) for form in orders)
    return day if day != month else None


def _twins(texts: Column) -> list[set[str]]:
    """Spellings that are one number, such as 0420 and 420."""
    unique = pc.utf8_trim_whitespace(texts).unique()
    unique = unique.filter(_plain(unique))
    numbers = unique.cast(pa.float64()).to_numpy()
    _, places, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    spellings: dict[str, set[str]] = {}
    for text in unique.filter(counts[places] > 1).to_pylist():
        spellings.setdefault(canonical(text), set()).add(text.casefold())
    return [twins for twins in spellings.values() if len(twins) > 1]


def _are_codes(twins: list[set[str]], texts: Column) -> bool:
    """Measurements are written as 7 and 7.0, or among many as 7.1 and 7.10, and mean one thing."""
    is_few = bool(twins) and len(texts.unique()) <= _FEW_VALUES
    return any(
        sum(map(str.isdigit, same)) > 1 or (is_few and float(min(same)) % 1 > 0) for same in twins
    )


def _has_long_ids(texts: Column) -> bool:
    """Whether these are integers, and a float would round some."""
    if pc.max(pc.binary_length(texts)).as_py() < 16:
        return False
    texts = pc.utf8_trim_whitespace(texts)
    if not pc.all(pc.match_substring_regex(texts, r"^[-+]?[0-9]{1,99}$")).as_py():
        return False
    return any(abs(int(text)) > 2**53 for text in texts.to_pylist())


def _keeps_time(column: Column, notation: Notation) -> bool:
    """Whether dates do not fall. Rows some way apart are compared, to pass over stragglers."""
    micros = arrays.read_microseconds(first_values(column, notation), notation)
    lag = 2 * max(1, len(micros) // 100)  # even, so that the sides of stated pairs stay apart
    return bool(np.count_nonzero(micros[lag:] < micros[:-lag]) <= len(micros) // 10)
