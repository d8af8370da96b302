"""CSV and its kin. Arrow parses each block, and Python looks into those that it refuses.

A block that is mostly short decimals takes a kernel instead, which needs half of Arrow's time.
"""

import contextlib
import csv
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from olp._base.jit import kernel, unsigned
from olp._base.types import Array
from olp._base.wording import note
from olp._readers.base import Chunk, Expected, ReadOptions, Request
from olp._readers.dialect import (
    DELIMITERS,
    UNNAMED,
    Quoting,
    SplitRecord,
    find_layout,
    records,
    split_lines,
)
from olp._readers.text import TextBlock, TextReader, TextSource, whole_lines
from olp._tables.values import PLAIN_NUMBER

# The usual spellings of a gap. Any other sends its block the slower way, as text.
_GAPS = ("", " ", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "?", "\\N")
_TOTALS = re.compile(r'^[",;\t |]*(grand )?(totals?|sum):?[",;\t |]', re.IGNORECASE)
_WIDE = 500  # columns; Arrow's parser takes memory and time for each, in every thread
_LONG = 2**20  # bytes; a shorter file is not worth loading a kernel for
_POWERS = np.array([float(10**k) for k in range(23)])
_MAX_DIGITS = 18  # that cannot overflow
_NEWLINE, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\n+-.0e"


class DelimitedReader(TextReader):
    def __init__(self, source: TextSource, options: ReadOptions, expected: Expected) -> None:
        super().__init__(source)
        first = source.peek()
        self._layout = layout = find_layout(source.name, first, options, expected)
        self.columns, self._delimiter = layout.columns, layout.delimiter
        self._positions = {name: position for position, name in enumerate(self.columns)}
        rows = _below(first, layout.n_lines_before_rows)
        above = first[: len(first) - len(rows)]
        self._take(above, above)
        shape = (layout.delimiter, len(layout.columns))
        if options.quoting:
            self._quoting = Quoting(options.quoting, *shape, chosen=True)
        else:
            self._quoting = Quoting.found_in(rows, *shape)
        # Each spelling costs memory in every column, so the others wait until one has come.
        self._gaps: tuple[str, ...] = _GAPS[:1]
        self._is_wide = len(self.columns) > _WIDE
        self.n_parsers = 1 if self._is_wide else min(4, os.cpu_count() or 1)
        if self._is_wide:
            source.max_lines = self.n_head_rows // 2
        details = {
            f"text separated by {DELIMITERS.get(layout.delimiter, repr(layout.delimiter))}": True,
            "with quotes escaped by backslashes": self._quoting.style == "backslash",
            "with no quoting": self._quoting.style == "none",
            f"from line {layout.n_title_lines + 1}": layout.n_title_lines,
        }
        self.description = source.stream.described(", ".join(filter(details.get, details)))

    def _whole_records(self, text: str) -> tuple[str, str]:
        lines = whole_lines(text)
        return (lines[: self._quoting.end_of_records(lines)],) * 2

    def _flaw(self, rest: str) -> str | None:
        lines, source = whole_lines(rest), self._source
        # Whoever sent a whole row after the quote, and then nothing, is waiting for its answer.
        last = _below(lines, 1)[:-1].rpartition("\n")[2]
        is_row = last and last.count(self._delimiter) == len(self.columns) - 1
        is_awaited = source.is_lenient and is_row and not source.has_more()
        if lines and (source.is_spent or is_awaited or self._quoting.is_broken(lines)):
            return self._open_quote(lines)
        return None

    def _open_quote(self, text: str) -> str:
        mend = self._quoting.advice(text)
        return f"a quote opens and does not close at the end of a cell. {mend}."

    def _blocks(self) -> Iterator[TextBlock | None]:
        last, line = "", 0
        for block in super()._blocks():
            tail = block.text[-65536:] if block else ""
            if filled := tail.rstrip(f"\n {self._delimiter}"):
                last, line = filled.rpartition("\n")[2], self._line - tail.count("\n", len(filled))
            yield block
        if _TOTALS.search(last):
            note(f"{self._place(line)} looks like a row of totals; if it is, remove it")

    def _parse(self, block: TextBlock, request: Request | None) -> Chunk:
        if (at := self._quoting.swallowed_rows(block.text)) is not None:
            line = block.first_line + block.text.count("\n", 0, at)
            raise ValueError(
                f"{self._place(line)}: a quoted cell runs over lines that look like whole rows. "
                "Pass --quoting none if they are rows, or --quoting double if they are not."
            )
        request, text = request or Request(self.columns), self._tidied(block)
        cells, n_blank, n_headers = None, 0, 0
        for gaps in dict.fromkeys([self._gaps, _GAPS]):
            with contextlib.suppress(pa.ArrowInvalid):
                cells, self._gaps = self._read(text, request, gaps), gaps
                break
        if cells is None or not _all_finite(cells) or any(map(len, self._odd_rows(cells))):
            try:
                cells = self._read(text, Request(self.columns))
            except pa.ArrowInvalid:
                cells = self._read_slowly(block)
            blank, headers = self._odd_rows(cells)
            n_blank, n_headers = len(blank), len(headers)
            kept = np.isin(np.arange(len(cells)), np.r_[blank, headers], invert=True)
            cells = cells.select(request.columns).filter(kept)
        if self._is_wide:
            pa.default_memory_pool().release_unused()

        def place(row: int) -> str:
            filled = (record for record in self._records(block) if self._is_row(record[2]))
            before = next((record[0] for n, record in enumerate(filled) if n == row), 0)
            return self._place(block.first_line + before)

        return Chunk(cells, place, block.mark, block.progress, n_blank, n_headers)

    def _tidied(self, block: TextBlock) -> str:
        text = block.text
        if not text.isascii():  # each of several files joined by cat may have had its mark
            text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
        if self._delimiter == " ":
            text = "".join(split_lines(text, " "))
        return self._quoting.tidied(text)

    def _read(self, text: str, request: Request, gaps: Sequence[str] = ()) -> pa.Table:
        if not self._delimiter.isascii():
            raise pa.ArrowInvalid("the delimiter is not one byte")
        data, numbers = text.encode() or b"\n", set(request.numbers)
        quoted = self._quoting.style != "none" and b'"' in data
        if 2 * len(numbers) > len(self.columns) and len(data) > _LONG and not quoted:
            cells = read_decimals(data, self._delimiter, self.columns, request)
            if cells is not None:
                return cells
        types = {name: pa.float64() if name in numbers else pa.string() for name in request.columns}
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            arrow_csv.ReadOptions(
                column_names=self.columns, use_threads=False, block_size=len(data) + 1
            ),
            arrow_csv.ParseOptions(delimiter=self._delimiter, quote_char=quoted and '"'),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(gaps),
                check_utf8=False,
            ),
        )

    def _read_slowly(self, block: TextBlock) -> pa.Table:
        """A block that Arrow refused, without its lines of blanks; or the error, with its line."""
        width = len(self.columns)
        named = (at + 1 for at, name in enumerate(self.columns) if not name.startswith(UNNAMED))
        n_named = max(named, default=width)
        all_cells: list[str] = []
        n_read = 0
        try:
            for before, after, cells in self._records(block, strict=True):
                short = len(cells) < n_named and any(map(str.strip, cells))
                if short or any(map(str.strip, cells[width:])):
                    raise self._ragged(block, before, after, len(cells))
                all_cells += (cells + [""] * width)[:width]
                n_read = after
        except csv.Error:
            flaw = self._open_quote(_below(block.text, n_read))
            raise ValueError(f"{self._place(block.first_line + n_read)}: {flaw}") from None
        columns = [pa.array(all_cells[at::width], pa.string()) for at in range(width)]
        return pa.table(columns, self.columns)

    def _odd_rows(self, cells: pa.Table) -> tuple[Array, Array]:
        """The rows that may be bare separators, and those that may be the header again."""
        names, header = cells.column_names, self._layout.header
        blank = _rows_reading(cells, [""] * len(names))
        if header is None:
            return blank, blank[:0]
        return blank, _rows_reading(cells, [header[self._positions[name]] for name in names])

    def _is_row(self, cells: list[str]) -> bool:
        cells = [cell.strip() for cell in cells]
        return any(cells) and cells != self._layout.header

    def _records(self, block: TextBlock, strict: bool = False) -> Iterator[SplitRecord]:
        lines = split_lines(self._tidied(block), self._delimiter)
        return records(lines, self._delimiter, self._quoting.style != "none", strict)

    def _ragged(self, block: TextBlock, before: int, after: int, n_cells: int) -> ValueError:
        lines = "".join(islice(split_lines(block.text, self._delimiter), before, after))
        mend = (
            "Mend or remove the line, or pass --skip or --delimiter if the table starts lower "
            "down or has another separator"
        )
        if '"' in lines and Quoting("none", self._delimiter, len(self.columns)).fits(lines):
            mend = "Pass --quoting none if its quotes are plain letters"
        return ValueError(
            f"{self._place(block.first_line + before)}: {n_cells} cells, where the table has "
            f"{len(self.columns)} columns. {mend}."
        )


def _below(text: str, n_lines: int) -> str:
    parts = text.split("\n", n_lines)
    return parts[-1] if len(parts) > n_lines else ""


def _all_finite(cells: pa.Table) -> bool:
    """Arrow also takes ``inf`` and ``nan(1)`` for numbers."""
    parts = [part for column in cells.columns if column.type == "double" for part in column.chunks]
    return not parts or pc.all(pc.is_finite(pa.chunked_array(parts))).as_py() is not False


def _rows_reading(cells: pa.Table, texts: Sequence[str]) -> Array:
    """The rows whose cells are these texts. A gap among numbers may have been any text."""
    rows = np.arange(len(cells))
    for column, text in zip(cells.itercolumns(), texts, strict=True):
        if not len(rows):
            break
        column = column.take(rows) if len(rows) < len(cells) else column
        if column.type == "string":
            same = pc.equal(pc.utf8_trim_whitespace(column), text)
        elif PLAIN_NUMBER.fullmatch(text):
            same = pc.equal(column, float(text)).fill_null(False)
        else:
            same = column.is_null()
        rows = rows[same.to_numpy()]
    return rows


def read_decimals(
    data: bytes, delimiter: str, columns: Sequence[str], request: Request
) -> pa.Table | None:
    """The table that Arrow would give, bit for bit, if each line is a whole row without quotes
    whose numbers are short or empty; and otherwise None.

    An integer below 2⁵³ and a power of ten up to 10²² are both exact in float64, so their quotient
    or product is correctly rounded.
    """
    if len(columns) < 2 or not data.endswith(b"\n") or delimiter in "+-.0123456789eE":
        return None
    text, numbers = np.frombuffer(data, np.uint8), set(request.numbers)
    is_number = np.array([name in numbers for name in columns])
    places = np.where(is_number, is_number.cumsum(), (~is_number).cumsum()) - 1
    n_rows, n_numbers = np.count_nonzero(text == _NEWLINE), is_number.sum()
    if n_rows * len(columns) > len(data):
        return None
    values, has_gaps = np.empty((n_numbers, n_rows)), np.zeros(n_numbers, bool)
    spans = np.empty((len(columns) - n_numbers, 2, n_rows), np.int64)
    if not _scan(text, ord(delimiter), is_number, places, values, has_gaps, spans):
        return None
    place_of, cells = dict(zip(columns, places.tolist(), strict=True)), {}
    for name in request.columns:
        place = place_of[name]
        if name in numbers:
            cells[name] = pa.array(values[place], from_pandas=bool(has_gaps[place]))
        else:
            cells[name] = _texts(text, *spans[place])
    return pa.table(cells)


def _texts(text: Array, starts: Array, lengths: Array) -> pa.Array:
    offsets = np.append(0, lengths.cumsum())
    letters = text[np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(lengths)]
    buffers = map(pa.py_buffer, (offsets.astype(np.int32), letters))
    return pa.StringArray.from_buffers(len(starts), *buffers)


@kernel(exact=True)
def _scan(
    text: Array,
    delimiter: int,
    is_number: Array,
    places: Array,
    values: Array,
    has_gaps: Array,
    spans: Array,
) -> bool:
    """Fill in the numbers, and the other cells' starts and lengths. No loop passes a newline."""
    at, one, last = unsigned(0), unsigned(1), len(places) - 1
    for row in range(values.shape[1]):
        for column in range(len(places)):
            start, place = at, unsigned(places[column])
            if not is_number[column]:
                while text[at] != delimiter and text[at] != _NEWLINE:
                    at += one
                spans[place, 0, row], spans[place, 1, row] = start, at - start
            elif text[at] == delimiter or text[at] == _NEWLINE:
                values[place, row], has_gaps[place] = np.nan, True
            else:
                is_negative = np.int64(text[at] == _MINUS)
                at += unsigned(is_negative)
                first, whole, power = at, np.int64(0), np.int64(0)
                while _ZERO <= text[at] <= _ZERO + 9:
                    whole, at = 10 * whole + (np.int64(text[at]) - _ZERO), at + one
                n_digits = np.int64(at - first)
                if text[at] == _POINT:
                    first = at = at + one
                    while _ZERO <= text[at] <= _ZERO + 9:
                        whole, at = 10 * whole + (np.int64(text[at]) - _ZERO), at + one
                    power = -np.int64(at - first)
                if not 0 < n_digits - power <= _MAX_DIGITS or whole > 2**53:
                    return False
                if text[at] | 32 == _E:
                    sign = text[at + one]
                    first = at = at + one + unsigned((sign == _MINUS) | (sign == _PLUS))
                    exponent = np.int64(0)
                    while _ZERO <= text[at] <= _ZERO + 9 and exponent < 1000:
                        exponent, at = 10 * exponent + (np.int64(text[at]) - _ZERO), at + one
                    power += -exponent if sign == _MINUS else exponent
                    if at == first or abs(power) >= len(_POWERS):
                        return False
                scale = _POWERS[unsigned(abs(power))]
                size = whole * scale if power > 0 else whole / scale
                values[place, row] = size * (1 - 2 * is_negative)
            if text[at] != (_NEWLINE if column == last else delimiter):
                return False
            at += one
    return True
