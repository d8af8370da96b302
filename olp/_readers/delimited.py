"""CSV and its kin. Arrow parses each block, and Python looks into those that it refuses."""

import contextlib
import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from olp._base.types import Array
from olp._base.wording import note
from olp._readers.base import Chunk, Expected, ReadOptions, Request
from olp._readers.decimals import read_decimals
from olp._readers.layout import DELIMITERS, UNNAMED, Record, find_layout, records, split_lines
from olp._readers.quoting import Quoting
from olp._readers.text import MAX_RECORD, TextBlock, TextReader, TextSource
from olp._tables.values import PLAIN_NUMBER

# The usual spellings of a gap. Any other sends its block the slower way, as text.
_GAPS = ("", " ", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL", "None", "?", "\\N")
_TOTALS = re.compile(r'^[",;\t |]*(grand )?(totals?|sum):?[",;\t |]', re.IGNORECASE)
_WIDE = 500  # columns; Arrow's parser takes memory and time for each, in every thread and slab
_SLAB = 2**21  # bytes that Arrow parses at a time
_LONG = 2**20  # bytes; a shorter file is not worth loading a kernel for


class DelimitedReader(TextReader):
    def __init__(
        self, source: TextSource, first: str, options: ReadOptions, expected: Expected
    ) -> None:
        super().__init__(source)
        self._layout = layout = find_layout(source.name, first, options, expected)
        self.columns, self._delimiter = layout.columns, layout.delimiter
        # Each spelling costs memory in every column, so the others wait until one has come.
        self._gaps: tuple[str, ...] = _GAPS[:1]
        self._is_wide = len(self.columns) > _WIDE
        self.n_parsers = 1 if self._is_wide else min(4, os.cpu_count() or 1)
        if self._is_wide:
            source.max_lines = self.n_head_rows // 2
        self._positions = {name: position for position, name in enumerate(self.columns)}
        shape = (layout.delimiter, len(layout.columns))
        if options.quoting:
            self._quoting = Quoting(options.quoting, *shape, chosen=True)
        else:
            self._quoting = Quoting.found_in(_below(first, layout.n_lines_before_rows), *shape)
        details = {
            f"text separated by {DELIMITERS.get(layout.delimiter, repr(layout.delimiter))}": True,
            "with quotes escaped by backslashes": self._quoting.style == "backslash",
            "with no quoting": self._quoting.style == "none",
            f"from line {layout.n_title_lines + 1}": layout.n_title_lines,
        }
        self.description = source.stream.described(", ".join(filter(details.get, details)))

    def _whole_records(self, blocks: Iterator[TextBlock]) -> Iterator[TextBlock]:
        """A block waits until its last quote has closed, so no checkpoint covers a bad one."""
        unfinished, line, last = "", 0, ""
        waiting: TextBlock | None = None
        for block in blocks:
            n_above = max(0, self._layout.n_lines_before_rows + 1 - block.first_line)
            text = unfinished + _below(block.text, n_above)
            first_line = block.first_line + n_above - unfinished.count("\n")
            end = self._quoting.end_of_records(text)
            if end:
                yield from [waiting] if waiting else []
                waiting = replace(block, text=text[:end], first_line=first_line)
                last = _last_line(waiting.text, self._delimiter) or last
            unfinished = text[end:]
            if unfinished:
                line = first_line + text.count("\n", 0, end)
            elif waiting:
                yield waiting
                waiting = None
            if len(unfinished) > MAX_RECORD or self._quoting.is_broken(unfinished):
                break
        if unfinished:
            raise self._open_quote(line, unfinished)
        if _TOTALS.search(last):
            note(f"the last row of {self.name} looks like totals; if it is, remove it")

    def _open_quote(self, line: int, text: str) -> ValueError:
        other = self._quoting.alternative(text)
        mend = 'Close it, and write a quote inside a cell as ""'
        if other is not None:
            mend = f"Pass --quoting {other.style}, which reads it"
        return ValueError(
            f"{self.name}, line {line}: a quote opens and does not close at the end of a cell. "
            f"{mend}."
        )

    def _parse(self, block: TextBlock, request: Request | None) -> Chunk:
        if (at := self._quoting.swallowed_rows(block.text)) is not None:
            line = block.first_line + block.text.count("\n", 0, at)
            raise ValueError(
                f"{self.name}, line {line}: a quoted cell runs over lines that look like whole "
                "rows. Pass --quoting none if they are rows, or --quoting double if they are not."
            )
        request = request or Request(self.columns)
        cells, n_blank, n_headers = None, 0, 0
        for gaps in dict.fromkeys([self._gaps, _GAPS]):
            with contextlib.suppress(pa.ArrowInvalid):
                cells = self._read(self._tidied(block), request, self._delimiter, gaps)
                self._gaps = gaps
                break
        if cells is None or not _all_finite(cells) or any(map(len, self._odd_rows(cells))):
            cells = self._as_text(block)
            blank, headers = self._odd_rows(cells)
            n_blank, n_headers = len(blank), len(headers)
            kept = np.isin(np.arange(len(cells)), np.r_[blank, headers], invert=True)
            cells = cells.select(request.columns).filter(kept)
        if self._is_wide:
            pa.default_memory_pool().release_unused()

        def place(row: int) -> str:
            filled = (record for record in self._records(block) if self._is_row(record[2]))
            before = next((record[0] for n, record in enumerate(filled) if n == row), 0)
            return f"{self.name}, line {block.first_line + before}"

        return Chunk(cells, place, block.mark, block.progress, n_blank, n_headers)

    def _tidied(self, block: TextBlock) -> str:
        text = block.text
        if not text.isascii():  # each of several files joined by cat may have had its mark
            text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n")
        if self._delimiter == " ":
            text = "".join(split_lines(text, " "))
        return self._quoting.tidied(text)

    def _as_text(self, block: TextBlock) -> pa.Table:
        everything = Request(self.columns)
        with contextlib.suppress(pa.ArrowInvalid):
            return self._read(self._tidied(block), everything, self._delimiter)
        return self._read(self._rewritten(block), everything, None)

    def _read(
        self, text: str, request: Request, delimiter: str | None, gaps: Sequence[str] = ()
    ) -> pa.Table:
        """With no delimiter, the text is as ``_rewritten`` writes it."""
        if delimiter and not delimiter.isascii():
            raise pa.ArrowInvalid("the delimiter is not one byte")
        data, numbers = text.encode() or b"\n", set(request.numbers)
        quoted = (not delimiter or self._quoting.style != "none") and b'"' in data
        is_numeric = 2 * len(numbers) > len(self.columns) and len(data) > _LONG
        if is_numeric and delimiter and not quoted and "" in gaps:
            cells = read_decimals(data, delimiter, self.columns, request)
            if cells is not None:
                return cells
        types = {name: pa.float64() if name in numbers else pa.string() for name in request.columns}
        return arrow_csv.read_csv(
            pa.BufferReader(data),
            # A record longer than a slab is refused, and comes again rewritten.
            arrow_csv.ReadOptions(
                column_names=self.columns,
                use_threads=False,
                block_size=_SLAB if delimiter and not self._is_wide else len(data) + 1,
            ),
            arrow_csv.ParseOptions(
                delimiter=delimiter or ",", quote_char=quoted and '"', newlines_in_values=quoted
            ),
            arrow_csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=list(gaps),
                check_utf8=False,
            ),
        )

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

    def _records(self, block: TextBlock, strict: bool = False) -> Iterator[Record]:
        lines = split_lines(self._tidied(block), self._delimiter)
        return records(lines, self._delimiter, self._quoting.style != "none", strict)

    def _rewritten(self, block: TextBlock) -> str:
        """A block that Arrow refused, without its lines of blanks; or the error, with its line."""
        width = len(self.columns)
        n_named = max(
            (at + 1 for at, name in enumerate(self.columns) if not name.startswith(UNNAMED)),
            default=width,
        )
        out = io.StringIO()
        writer = csv.writer(out, lineterminator="\n")
        n_read = 0
        try:
            for before, after, cells in self._records(block, strict=True):
                short = len(cells) < n_named and any(map(str.strip, cells))
                if short or any(map(str.strip, cells[width:])):
                    raise self._ragged(block, before, after, len(cells))
                writer.writerow((cells + [""] * width)[:width])
                n_read = after
        except csv.Error:
            raise self._open_quote(block.first_line + n_read, _below(block.text, n_read)) from None
        return out.getvalue()

    def _ragged(self, block: TextBlock, before: int, after: int, n_cells: int) -> ValueError:
        lines = "".join(islice(split_lines(block.text, self._delimiter), before, after))
        mend = (
            "Mend or remove the line, or pass --skip or --delimiter if the table starts lower "
            "down or has another separator"
        )
        if '"' in lines and Quoting("none", self._delimiter, len(self.columns)).fits(lines):
            mend = "Pass --quoting none if its quotes are plain letters"
        return ValueError(
            f"{self.name}, line {block.first_line + before}: {n_cells} cells, where the table has "
            f"{len(self.columns)} columns. {mend}."
        )


def _below(text: str, n_lines: int) -> str:
    parts = text.split("\n", n_lines)
    return parts[-1] if len(parts) > n_lines else ""


def _last_line(text: str, delimiter: str) -> str:
    return text[-65536:].rstrip(f"\n {delimiter}").rpartition("\n")[2]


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
