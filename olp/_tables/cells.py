"""What a table's cells mean: numbers, booleans, dates, categories, or nothing."""

import contextlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from olp._core.types import Array
from olp._tables.values import MISSING as MISSING
from olp._tables.values import PLAIN_NUMBER as PLAIN_NUMBER
from olp._tables.values import CellError as CellError
from olp._tables.values import Mend
from olp._tables.values import canonical as canonical
from olp._tables.values import find_columns as find_columns
from olp._tables.values import fold as fold
from olp._tables.values import shown as shown
from olp._tables.values import spelled as spelled

Column: TypeAlias = Any  # a pandas Series
Frame: TypeAlias = Any  # a pandas DataFrame

_BOOLEANS = {"true": 1.0, "false": 0.0}
_GROUPED_NUMBER = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '’]\d{2,3})*[, '’]\d{3}(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?"),
}
_NUMBER_WITH_UNIT = re.compile(r"[-+(]?[$€£¥₹]? ?(?P<number>-?\d[\d.,]*+) ?[^\d\s]{0,6}")
_ISO_DATE = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?([t ].*)?")
_OTHER_DATE = re.compile(
    r"(\d\d?([-/.])\d\d?\2(\d\d|\d{4})|\d{4}\.\d\d?\.\d\d?"
    r"|\d\d?[-. ]+[a-z]{3,9}[-. ]+\d{2,4}|[a-z]{3,9}\.? \d\d?,? \d{4})(,? \d\d?:.*)?"
)
_FEW_VALUES = 20
_SAMPLE = 200


def distinct(column: Column) -> tuple[Array, list[Any]]:
    """Each cell's number among the column's values, in order of appearance. Missing is ""."""
    try:
        codes, values = pd.factorize(column, use_na_sentinel=False)
    except TypeError:
        mend = ("ignore", str(column.name), "to leave the column out")
        raise CellError(str(column.name), 0, "it holds lists or records", [mend]) from None
    return codes, [
        "" if absent else value
        for value, absent in zip(values.tolist(), pd.isna(values).tolist(), strict=True)
    ]


@dataclass(frozen=True)
class Notation:
    """How a table writes its numbers, its dates and its gaps."""

    decimal: str | None = None
    date_format: str | None = None
    missing: frozenset[str] = MISSING

    def kind_of(self, column: Column) -> str:
        """``"number"``, ``"boolean"``, ``"date"`` or ``"category"``, from the cells at hand.

        A column that is mostly numbers or dates counts as such, so that reading it stops at the
        stray cell. Taking it for categories would lose its order without a word.
        """
        if isinstance(column.dtype, pd.CategoricalDtype):
            return "category"
        if column.dtype.kind in "biufmM":
            return {"b": "boolean", "M": "date"}.get(column.dtype.kind, "number")
        present = column.dropna()
        codes, values = distinct(present.iloc[:: max(1, len(present) // _SAMPLE) | 1])
        cells = [
            (text, count)
            for text, count in zip(map(fold, values), np.bincount(codes).tolist(), strict=True)
            if text not in self.missing
        ]
        if not cells and len(codes) < len(present):  # the sample met only gaps
            codes, values = distinct(present)
            kept = np.array([fold(value) not in self.missing for value in values])[codes]
            if kept.any():
                return self.kind_of(present[kept])
        if not cells:
            return "category" if isinstance(column.dtype, pd.StringDtype) else "number"
        if all(text in _BOOLEANS for text, _ in cells):
            return "boolean"
        half = sum(count for _, count in cells) / 2
        if self.date_format and np.isfinite(self._days(values))[codes].sum() > half:
            return "date"
        many = len(cells) > _FEW_VALUES
        numeric = [count for text, count in cells if _looks_numeric(text, many)]
        # Many numbers beside a word or two: those are placeholders, however often they come.
        if sum(numeric) > half or (many and len(cells) - len(numeric) <= 2):
            return "number"
        dated = (n for text, n in cells if _ISO_DATE.fullmatch(text) or _OTHER_DATE.fullmatch(text))
        return "date" if sum(dated) > half else "category"

    def numbers(self, column: Column) -> Array:
        """The column as float64, with NaN for missing cells."""
        if column.dtype.kind == "m":
            column = column / pd.Timedelta(days=1)
        if column.dtype.kind in "biuf":
            numbers: Array = column.to_numpy(dtype=np.float64, na_value=np.nan)
        else:
            numbers = self._from_text(column)
        if len(self.missing) > len(MISSING):  # a code such as -999 may have come as a number
            gaps = [_parse(text, self.decimal) for text in self.missing - MISSING]
            numbers = np.where(np.isin(numbers, gaps) & np.isfinite(numbers), np.nan, numbers)
            if column.dtype.kind == "f" and self.missing & {"inf", "-inf"}:
                numbers[np.isinf(numbers)] = np.nan
        self._refuse_unread(column, numbers, "a plain, finite number", self._number_mends)
        return numbers

    def dates(self, column: Column) -> Array:
        """The column as days since 1970 in UTC, with NaN for missing cells."""
        if column.dtype.kind == "M":
            return _since_1970(pd.to_datetime(column, utc=True))
        codes, values = distinct(column)
        days: Array = self._days(values)[codes]
        form = self.date_format or "year-month-day"
        self._refuse_unread(column, days, f"a date in the form {form}", _date_mends)
        return days

    def _from_text(self, column: Column) -> Array:
        if self.decimal != ",":
            with contextlib.suppress(ValueError, TypeError):  # then go cell by cell
                return np.array(column.to_numpy(dtype=object), dtype=np.float64)
        codes, values = distinct(column)
        numbers: Array = np.array([self._number(value) for value in values], dtype=np.float64)
        return numbers.take(codes)

    def _number(self, value: object) -> float:
        """NaN for a missing cell, and inf for one that cannot be read."""
        text = value if isinstance(value, str) and PLAIN_NUMBER.fullmatch(value) else fold(value)
        if text in self.missing:
            return math.nan
        return _parse(text.replace("−", "-"), self.decimal if isinstance(value, str) else None)

    def _days(self, values: list[Any]) -> Array:
        """NaN for a missing cell, and inf for one that cannot be read."""
        texts = pd.Series([str(value).strip() for value in values], dtype=object)
        folded = [fold(text) for text in texts]
        iso = texts.where([bool(_ISO_DATE.fullmatch(text)) for text in folded])
        days = _since_1970(pd.to_datetime(iso, format="ISO8601", errors="coerce", utc=True))
        if self.date_format:
            own = pd.to_datetime(texts, format=self.date_format, errors="coerce", utc=True)
            days = np.where(own.isna(), days, _since_1970(own))
        absent = np.array([text in self.missing for text in folded], dtype=bool)
        return np.where(absent, np.nan, np.where(np.isnan(days), np.inf, days))

    def _number_mends(self, text: str) -> list[Mend]:
        return [
            ("decimal", mark, f"if the decimal mark is a {name}")
            for mark, name in ((",", "comma"), (".", "point"))
            if math.isfinite(_parse(fold(text), mark))
        ]

    @staticmethod
    def _refuse_unread(
        column: Column, read: Array, expected: str, mends_for: Callable[[str], list[Mend]]
    ) -> None:
        unread = np.isinf(read)
        if not unread.any():
            return
        row, name = int(unread.argmax()), str(column.name)
        text = str(column.iloc[row]).strip()
        problem, mends = f"{shown(text)} is not {expected}", mends_for(text)
        if not mends:
            mends = [("categorical", name, "to read the column as categories")]
            if not any(map(str.isdigit, text)):
                mends.insert(0, ("missing", text[:40], "to read it as missing"))
        raise CellError(name, row, problem, mends)


def _parse(text: str, decimal: str | None) -> float:
    if text in _BOOLEANS:
        return _BOOLEANS[text]
    if decimal and _GROUPED_NUMBER[decimal].fullmatch(text):
        text = re.sub(rf"[^-\d{decimal}]", "", text)
    if decimal == ",":
        text = text.replace(".", "!").replace(",", ".")
    return float(text) if PLAIN_NUMBER.fullmatch(text) else math.inf


def _looks_numeric(text: str, many_values: bool) -> bool:
    if PLAIN_NUMBER.fullmatch(text) or any(math.isfinite(_parse(text, mark)) for mark in ".,"):
        return text not in _BOOLEANS
    # "12.5 kg" is a measurement, but a few values such as "1st" and "36 months" are categories.
    match = _NUMBER_WITH_UNIT.fullmatch(text.replace("−", "-"))
    if not match or all(math.isinf(_parse(match["number"], mark)) for mark in ".,"):
        return False
    return many_values or not match["number"].isdigit()


def _date_mends(text: str) -> list[Mend]:
    match = re.fullmatch(r"\d\d?([-/.])\d\d?\1(\d+)( \d+:\d+(:\d+)?)?", text)
    if match:
        year = "%Y" if len(match[2]) == 4 else "%y"
        time = " %H:%M" * bool(match[3]) + ":%S" * bool(match[4])
        return [
            ("date_format", match[1].join([*order, year]) + time, f"if the {first} comes first")
            for order, first in ((("%d", "%m"), "day"), (("%m", "%d"), "month"))
        ]
    if named := re.fullmatch(r"\d\d?([-. ]+)([A-Za-z]{3,9})([-. ]+)(\d\d|\d{4})", text):
        month, year = "%b" if len(named[2]) == 3 else "%B", "%Y" if len(named[4]) == 4 else "%y"
        return [("date_format", f"%d{named[1]}{month}{named[3]}{year}", "to read it")]
    if _OTHER_DATE.fullmatch(fold(text)):
        return [("date_format", "%d %b %Y", "or whichever strptime format it has")]
    return []


def _since_1970(times: Column) -> Array:
    microseconds = times.dt.tz_localize(None).to_numpy(dtype="datetime64[us]")
    days: Array = (microseconds - np.datetime64(0, "us")) / np.timedelta64(1, "D")
    return days
