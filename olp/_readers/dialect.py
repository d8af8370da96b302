"""How a delimited file is written: where its table starts, its separator, names and quotes."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, pairwise

import numpy as np

from olp._base.wording import note
from olp._readers.base import MAX_COLUMNS, Expected, ReadOptions, check_width
from olp._tables.values import PLAIN_NUMBER, fold

DELIMITERS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", " ": "blanks"}
UNNAMED = "Unnamed: "  # as pandas has it, so that its frames match
_SAMPLE_RECORDS = 100
_SAMPLE_SIZE = 2**20
STYLES = ("double", "backslash", "none")
_CONTENTS = {"double": r'[^"]*+(?:""[^"]*+)*+', "backslash": r'[^"\\]*+(?:\\(?s:.)[^"\\]*+)*+'}
_ESCAPE = re.compile(r'\\(["\\])')
_RARE_IN_CELLS = "\t|"

SplitRecord = tuple[int, int, list[str]]  # lines before it, lines up to its end, cells


@dataclass(frozen=True)
class Layout:
    delimiter: str
    columns: list[str]
    n_title_lines: int
    n_lines_before_rows: int
    header: list[str] | None = None  # as written, unless a row of data could read the same


def split_lines(text: str, delimiter: str) -> Iterator[str]:
    start = 0
    while stop := text.find("\n", start) + 1:
        line, start = text[start:stop], stop
        yield " ".join(line.split()) + "\n" if delimiter == " " else line


def records(
    lines: Iterable[str], delimiter: str, quoted: bool, strict: bool = False
) -> Iterator[SplitRecord]:
    """The records, less empty lines and the fence that closes text copied from a page.

    Python's parser is slow, but it knows their line numbers.
    """
    csv.field_size_limit(max(csv.field_size_limit(), 2**25))
    quote = '"' if quoted else None
    reader = csv.reader(
        lines, delimiter=delimiter, quotechar=quote, skipinitialspace=True, strict=strict
    )
    before = 0
    for cells in reader:
        if len(cells) > 1 or (cells and cells[0].strip() not in ("", "```")):
            yield before, reader.line_num, cells
        before = reader.line_num


def find_layout(name: str, text: str, options: ReadOptions, expected: Expected) -> Layout:
    """The header is the first row with the most of the ``expected`` names, under any delimiter.

    That passes over titles, whatever they look like. Where no name is found, the table is taken
    to start at the first row as wide as most.
    """
    skip, headless = options.skip or 0, options.header is False
    wanted = set() if headless else {fold(column) for column in expected.columns}
    sample = text.split("\n", skip)[-1]
    sample = sample[: sample.find("\n", _SAMPLE_SIZE) + 1 or None]
    candidates = []
    likely = dict.fromkeys([*DELIMITERS, expected.delimiter or ","])
    for delimiter in [options.delimiter] if options.delimiter else likely:
        lines = split_lines(sample, delimiter)
        rows = list(islice(records(lines, delimiter, options.quoting != "none"), _SAMPLE_RECORDS))
        rows = [row for row in rows if any(cell.strip() for cell in row[2])]
        if not rows:
            continue
        widths = Counter(len(row[2]) for row in rows)
        width = max(widths, key=lambda n: (widths[n], n))
        # Without a header, a short first row is a fault to report and not a title to drop.
        starts = rows if options.skip is None and not headless else rows[:1]
        n_found, regular, _, index = max(
            (_count_names(cells, wanted), len(cells) == width, sum(map(bool, cells)) > 1, -index)
            for index, (_, _, cells) in enumerate(starts)
        )
        # Commas lose ties, since they also stand inside numbers.
        evenness = widths[width] / len(rows)
        rank = (n_found, width > 1 and regular, delimiter != " ", evenness, delimiter != ",")
        candidates.append((rank, delimiter, starts[-index]))
    if not candidates:
        raise ValueError(f"{name} has no rows{' after those that --skip drops' * bool(skip)}.")
    _, delimiter, (before, after, cells) = max(candidates, key=lambda candidate: candidate[0])
    check_width(name, len(cells))
    if headless:
        names = [str(index) for index in range(len(cells))]
        if cells == names and len(names) > 2:
            note(f"{name} starts 0, 1, 2...; if that is a header, pass --header")
        return Layout(delimiter, names, skip, skip)
    if options.header is None and _is_data(cells):
        raise ValueError(
            f"{name}, line {skip + before + 1}: numbers stand where the columns' names should. "
            "Pass --no-header, which names the columns 0, 1, 2..., or --header if these are names."
        )
    header = [cell.strip() for cell in cells]
    has_words = any(cell and not PLAIN_NUMBER.fullmatch(cell) for cell in header)
    return Layout(
        delimiter, _column_names(cells), skip + before, skip + after, header if has_words else None
    )


def _count_names(cells: list[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(fold, cells[:MAX_COLUMNS]))) if wanted else 0


def _is_data(cells: list[str]) -> bool:
    """Whether a supposed header is mostly numbers, other than rising ones such as years."""
    numbers = [float(text) for text in map(fold, cells) if PLAIN_NUMBER.fullmatch(text)]
    rising = all(a < b and b.is_integer() for a, b in pairwise(numbers))
    return len(numbers) > len(cells) / 2 and not rising


def _column_names(cells: list[str]) -> list[str]:
    names: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for index, cell in enumerate(cells):
        name = base = cell.strip() or f"{UNNAMED}{index}"
        while name in names:
            repeats[base] += 1
            name = f"{base}.{repeats[base]}"
        names[name] = None
    return list(names)


class Quoting:
    """One of three ways to write a quote, and where records end under it. Arrow would not say that
    a quote never closes: it returns the rows above. ``chosen`` is whether the user named the style.
    """

    def __init__(self, style: str, delimiter: str, width: int, chosen: bool = False) -> None:
        self.style, self._delimiter, self._width, self._chosen = style, delimiter, width, chosen
        self._edge = re.escape(delimiter) + "\n"

    @classmethod
    def found_in(cls, text: str, delimiter: str, width: int) -> "Quoting":
        """The usual style, unless these rows rule it out and allow another."""
        usual = cls("double", delimiter, width)
        return usual if usual.fits(text) else usual.alternative(text) or usual

    def alternative(self, text: str) -> "Quoting | None":
        others = (Quoting(style, self._delimiter, self._width) for style in STYLES)
        return next((o for o in others if o.style != self.style and o.fits(text)), None)

    def advice(self, text: str) -> str:
        """For a first record that does not end. A chosen style stands, or advice could circle."""
        other = None if self._chosen else self.alternative(text)
        if other and other.end_of_records(text):
            return f"Pass --quoting {other.style}, which reads it"
        quote = '\\"' if self.style == "backslash" else '""'
        return f"Close it, and write a quote inside a cell as {quote}"

    def end_of_records(self, text: str) -> int:
        if self.style == "none" or '"' not in text:
            return len(text)
        if self.style == "double" and _is_tidy(text, self._delimiter):
            return len(text)
        match = self._records.match(text)
        return match.end() if match else 0

    def is_broken(self, rest: str) -> bool:
        """Whether no more text could finish this record."""
        return bool(rest) and not self._unfinished.fullmatch(rest)

    def swallowed_rows(self, text: str) -> int | None:
        """Where a quoted cell starts whose lines would each be a whole row, were it not quoted."""
        if self._chosen or self._delimiter not in _RARE_IN_CELLS or not self._has_quotes(text):
            return None
        for cell in self._cell.finditer(text):
            if "\n" in cell[1]:
                start, stop = text.rfind("\n", 0, cell.start()) + 1, text.find("\n", cell.end())
                if self._are_rows(text[start:stop]):
                    return cell.start()
        return None

    def tidied(self, text: str) -> str:
        """The text with its quotes doubled, and with no blanks around a quoted cell."""
        if not self._has_quotes(text):
            return text
        if self.style == "backslash":
            return self._cell.sub(lambda cell: f'"{_ESCAPE.sub(_doubled, cell[1])}"', text)
        if self._delimiter != " " and (' "' in text or '" ' in text):
            return self._cell.sub(lambda cell: f'"{cell[1]}"', text)
        return text

    def _has_quotes(self, text: str) -> bool:
        return self.style != "none" and '"' in text

    def fits(self, text: str) -> bool:
        if self.style == "none":
            return self._are_rows(text)
        rest = text[self.end_of_records(text) :]
        # The text may stop inside a cell, but not if what follows its quote is whole rows.
        if self.is_broken(rest) or (rest and self._are_rows(rest)):
            return False
        return self.swallowed_rows(text) is None

    def _are_rows(self, text: str) -> bool:
        lines = filter(str.strip, text.split("\n"))
        return self._delimiter in _RARE_IN_CELLS and all(
            line.count(self._delimiter) == self._width - 1 > 0 for line in lines
        )

    @property
    def _opening(self) -> str:
        """A quote opens a cell only at the cell's start; elsewhere it is a letter: 5" pipe."""
        return f'(?:(?<![^{self._edge}])|(?<=[{self._edge}] ))"'

    @property
    def _line(self) -> str:
        quoted = f'{self._opening}{_CONTENTS[self.style]}"(?= *[{self._edge}])'
        return f'(?:[^"\n]++|{quoted}|(?!{self._opening})")*+'

    @cached_property
    def _records(self) -> re.Pattern[str]:
        return re.compile(f"(?:{self._line}\n)*+")

    @cached_property
    def _unfinished(self) -> re.Pattern[str]:
        return re.compile(f"{self._line}{self._opening}{_CONTENTS[self.style]}")

    @cached_property
    def _cell(self) -> re.Pattern[str]:
        blanks = " *+" * (self._delimiter != " ")
        quoted = f'{blanks}"({_CONTENTS[self.style]})"{blanks}'
        return re.compile(f"(?<![^{self._edge}]){quoted}(?=[{self._edge}])")


def _is_tidy(text: str, delimiter: str) -> bool:
    """Whether all quotes enclose whole cells or are doubled. Far quicker than the patterns."""
    if not (delimiter.isascii() and text.endswith("\n")):
        return False
    letters = np.frombuffer(text.encode(errors="replace"), np.uint8)
    is_edge = np.zeros(256, bool)
    is_edge[list(f'{delimiter}\n"'.encode())] = True
    quotes = np.flatnonzero(letters == ord('"'))
    # Before the first letter comes the last, which is a line feed.
    outer = letters.take(quotes[::2] - 1), letters.take(quotes[1::2] + 1)
    return len(quotes) % 2 == 0 and all(is_edge.take(side).all() for side in outer)


def _doubled(escape: re.Match[str]) -> str:
    return '""' if escape[1] == '"' else escape[1]
