"""What one cell means: a number, a date, a category, some words, or nothing.

Whatever reads many cells at once must give the answers that are given here.
"""

import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import date
from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from olp._tables import times
from olp._tables.hashing import key_of

Mend: TypeAlias = tuple[str, str, str]  # an option, its value, and what that does

# All that pandas.read_csv takes for missing is here, so that its frames score as the file does.
MISSING = frozenset(
    {"", "?", "na", "n/a", "#n/a", "#n/a n/a", "#na", "<na>", "nan", "-nan", "null", "none"}
    | {"nat", "\\n", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
)
NO_AND_YES = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"), ("0", "1"))
ANSWERS = {word: answer for pair in NO_AND_YES for answer, word in enumerate(pair)}
PLAIN_NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
MAX_WORDS = 256
NESTED = (list, dict, set, np.ndarray)
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts with no blanks between words

_GROUPED_NUMBER = {
    ".": re.compile(r"[-+]?[1-9]\d{0,2}([, '’]\d{2,3})*[, '’]\d{3}(\.\d*)?"),
    ",": re.compile(r"[-+]?[1-9]\d{0,2}([. '’]\d{3})+(,\d*)?"),
}
_WHOLE_WITH_POINT = re.compile(r"[-+]?\d+\.0*")
# Not \w, which would cut a word at each combining vowel.
_WORD = re.compile(rf"[^\s!-/:-@\[-`{{-¿\u2000-\u303f\U0001f000-\U0001faff{UNSPACED}]+|\S")


class CellError(ValueError):
    """A cell that cannot be read. The command line words it again, with its line and flags."""

    def __init__(self, column: str, row: int, problem: str, mends: Sequence[Mend] = ()) -> None:
        super().__init__(column, row, problem, mends)
        self.column, self.row, self.problem, self.mends = column, row, problem, mends
        self.table = ""  # for a call that takes two
        self.spell: Callable[[str, str], str] = _spell_parameter

    def __str__(self) -> str:
        return self.describe(f"Row {self.row}{self.table and ' of '}{self.table}", self.spell)

    def describe(self, place: str, spell: Callable[[str, str], str]) -> str:
        ways = "".join(
            f", or pass {spell(name, value)} {effect}" for name, value, effect in self.mends
        )
        return f"{place}, column {self.column!r}: {self.problem}. Mend the cell{ways}."


def _spell_parameter(name: str, value: str) -> str:
    return f"{name}={[value] if name in ('categorical', 'ignore', 'missing') else value!r}"


def is_absent(value: Any) -> bool:
    """None, NaN and their like in NumPy and pandas."""
    if isinstance(value, float | np.generic | date | Decimal):
        return bool(value != value)
    return value is None or value is np.ma.masked or type(value).__name__ == "NAType"


def written(value: Any) -> str:
    """A value as text that does not depend on its container, its unit or the machine."""
    if isinstance(value, str):
        return value
    if is_absent(value):
        return ""
    if isinstance(value, bytes | bytearray):
        text = value.decode(errors="replace")
        return text if text.isprintable() and "\ufffd" not in text else "0x" + value.hex()
    if isinstance(value, date | np.datetime64):
        text = times.date_text(times.microseconds(value))
        return text[:10] if type(value) is date else text
    if times.is_duration(value):
        return repr(times.duration_days(value))
    if isinstance(value, Decimal | np.floating) and math.isfinite(value) and value == int(value):
        return str(int(value)) if isinstance(value, Decimal) else repr(float(value))
    return str(value)


def fold(value: object) -> str:
    """Text without the differences that people do not mean: case, blanks, Unicode forms."""
    return _tidy(value).casefold()


def _tidy(value: object) -> str:
    text = " ".join(unicodedata.normalize("NFKC", written(value)).replace("\0", "").split())
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def canonical(value: object) -> str:
    """What two cells share if they are the same label."""
    return spelled(value).casefold()


def spelled(value: object) -> str:
    """A category or label in its own letter case, and alike whether it came as 7, 7.0 or " 07"."""
    text = _tidy(value)
    if len(text) > 40 or not PLAIN_NUMBER.fullmatch(text):
        return text
    if text.lstrip("+-").isdigit():
        return str(int(text))
    number = float(text)
    if number.is_integer():
        # A code such as 12e345 or 1234e56 is not a number that anyone rounded.
        return str(int(number)) if abs(number) < 2**63 else text
    return repr(number) if math.isfinite(number) and number else text


def shown(value: object) -> str:
    """A cell as a message quotes it."""
    text = written(value).strip()
    return repr(text if len(text) <= 40 else text[:40] + "…")


def find_columns(wanted: Iterable[str], names: Sequence[str]) -> list[int | None]:
    """Where each wanted name stands: as spelled, or else alone but for case and blanks."""
    wanted, exact = list(wanted), _unique_positions(names)
    loose = {} if all(name in exact for name in wanted) else _unique_positions(map(fold, names))
    return [exact[name] if name in exact else loose.get(fold(name)) for name in wanted]


def _unique_positions(names: Iterable[str]) -> dict[str, int | None]:
    positions: dict[str, int | None] = {}
    for position, name in enumerate(names):
        positions[name] = None if name in positions else position
    return positions


def parse_number(text: str, decimal: str | None) -> float:
    """Of folded text, or inf. A decimal mark also allows thousands separators."""
    text = text.replace("−", "-")
    if decimal and _GROUPED_NUMBER[decimal].fullmatch(text):
        text = re.sub(rf"[^-\d{decimal}]", "", text)
    if decimal == ",":
        text = text.replace(".", "!").replace(",", ".")
    return float(text) if PLAIN_NUMBER.fullmatch(text) else math.inf


@dataclass(frozen=True)
class Notation:
    """How a column writes its values. A missing cell reads as NaN, an unreadable one as inf."""

    decimal: str | None = None
    date_format: str | None = None
    missing: frozenset[str] = MISSING
    day_first: bool | None = None
    exact: bool = False  # 0420 and 420 are two categories
    answers: tuple[str, str] | None = None  # its words for no and yes, which others stand for
    dated: bool = False  # a column of numbers that takes dates, as days
    max_words: int = MAX_WORDS

    @functools.cached_property
    def codes(self) -> frozenset[float]:
        """The numbers that stand for a missing cell, such as -999."""
        extra = self.missing - MISSING
        finite = filter(math.isfinite, (parse_number(text, self.decimal) for text in extra))
        return frozenset([*finite, *([math.inf, -math.inf] if extra & {"inf", "-inf"} else [])])

    def number(self, value: Any) -> float:
        if isinstance(value, str | bytes):
            number = self._number_in(fold(value))
        elif is_absent(value):
            return math.nan
        elif isinstance(value, Real | Decimal | np.bool_) and not times.is_duration(value):
            number = float(Decimal(value) if isinstance(value, int) else value)  # it may overflow
            return math.nan if number in self.codes else number
        else:
            number = times.duration_days(value)
        if math.isinf(number):
            return self.microseconds(value) / times.DAY if self.dated else math.inf
        return math.nan if number in self.codes else number

    def _number_in(self, text: str) -> float:
        if text in self.missing:
            return math.nan
        if text in ("false", "true") or (self.answers and text in ANSWERS):
            return float(ANSWERS[text])
        number = parse_number(text, self.decimal)
        return number if math.isfinite(number) else times.read_duration(text)

    def microseconds(self, value: Any) -> float:
        """Since 1970: as written, or in UTC if the time has a zone."""
        is_usual = type(value) is str and not self.date_format and len(self.missing) == len(MISSING)
        if is_usual and (micros := times.read_iso(value)) is not None:
            return micros
        if isinstance(value, date | np.datetime64):
            return math.nan if value != value else times.microseconds(value)
        text = _tidy(value) if isinstance(value, str) else spelled(value)
        if text.casefold() in self.missing:
            return math.nan
        own = times.read_formatted(text, self.date_format) if self.date_format else math.inf
        return own if own < math.inf else times.read_date(text.casefold(), self.day_first)

    def category(self, value: Any) -> str:
        """The value's name, in its own letter case, or "" if it is missing."""
        name = _tidy(value)
        if name.casefold() in self.missing:
            return ""
        if not (self.exact and isinstance(value, str)):
            is_long = len(name) > 16 and _WHOLE_WITH_POINT.fullmatch(name)  # too long for a float
            name = spelled(name.partition(".")[0] if is_long else name)
        text = name.casefold()
        if text in self.missing:
            return ""
        # A lone letter may be any code, as F and T are beside N and Y.
        if self.answers and text in ANSWERS and text not in "nyft":
            return self.answers[ANSWERS[text]]
        if "." not in text[:5] and times.starts_with_year(text):
            micros = times.read_date(text)
            return name if math.isinf(micros) else times.date_text(micros).removesuffix(" 00:00:00")
        return name

    def key(self, value: Any) -> float:
        """A category as a number from 1 to 2**52."""
        if type(value) in NESTED:
            return math.inf
        if type(value) is str and not self.answers and _is_plain_name(value):
            name = value.lower()  # all that `category` would do
            return math.nan if name in self.missing else key_of(name)
        name = self.category(value)
        return key_of(name.casefold()) if name else math.nan

    def words(self, value: Any) -> list[float] | None:
        """The keys of a text's words, or None if it is missing."""
        found = self.word_list(value)
        return (
            None if found is None else [_word_key(w) if len(w) < 40 else key_of(w) for w in found]
        )

    def word_list(self, value: Any) -> list[str] | None:
        """A text's first distinct words and signs."""
        text = fold(value) if isinstance(value, str) else canonical(value)
        if text in self.missing:
            return None
        found: dict[str, None] = {}
        for match in _WORD.finditer(text):
            word = match[0]
            # A phone number or a price seldom comes twice, but its length does.
            found[f"{len(word)} digits" if len(word) > 4 and word.isdigit() else word] = None
            if len(found) == self.max_words:
                break
        return list(found)

    def refusal(self, kind: str, name: str, row: int, value: Any) -> CellError:
        """For a cell that read as inf. Each option that it offers does read the cell."""
        if type(value) in NESTED:
            mend = ("ignore", name, "to leave the column out")
            return CellError(name, row, "it holds lists or records", [mend])
        text = written(value).strip()
        if kind == "date":
            expected = f"a date in the form {self.date_format or 'year-month-day'}"
            mends = [
                ("date_format", form, f"if the {'day' if form[1] == 'd' else 'month'} comes first")
                for form in times.formats_for(text)
            ]
        else:
            expected = "a plain, finite number"
            mends = [
                ("decimal", mark, f"if the decimal mark is a {mark_name}")
                for mark, mark_name in ((",", "comma"), (".", "point"))
                if math.isfinite(replace(self, decimal=mark).number(text))
            ]
        if not mends:
            mends = [("categorical", name, "to read the column as categories")]
            if len(text) <= 40 and not any(map(str.isdigit, text)):
                mends.insert(0, ("missing", text, "to read it as missing"))
        return CellError(name, row, f"{shown(value)} is not {expected}", mends)


def _is_plain_name(text: str) -> bool:
    return text.isascii() and (text.isidentifier() or (text.isdigit() and text[0] != "0"))


_word_key = functools.lru_cache(2**16)(key_of)
