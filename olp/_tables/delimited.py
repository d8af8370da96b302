"""CSV and its kin. Python cuts the text into blocks of whole records, and duckdb parses each.

Cutting first gives what one query over the file cannot: line numbers, a place to resume from,
pipes and any encoding on the same path as files, and a second try at a block with an odd cell.
"""

import contextlib
import csv
import glob
import io
import os
import re
import tempfile
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd

from olp._tables.cells import Frame
from olp._tables.layout import DELIMITERS, UNNAMED, Record, find_layout, records, split_lines
from olp._tables.table import Chunk, Mark, ReadOptions, Request, Table, connect
from olp._tables.text import MAX_RECORD, Block, TextSource, skip_to

_N_PARSERS = min(4, os.cpu_count() or 1)
# The usual gaps. Looking for them slows duckdb by a fifth, so that waits until one has come.
_QUICK_GAPS = ["", " ", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "?", " ?", "\\N"]
_TOTALS = re.compile(r'^[",;\t |]*(grand )?(totals?|sum):?[",;\t |]', re.IGNORECASE)
_QUERY = """
    FROM read_csv($path, columns = $columns, delim = $delimiter, decimal_separator = $decimal,
        nullstr = $gaps, quote = '"', escape = '"', new_line = '\\n',
        header = false, auto_detect = false, hive_partitioning = false, parallel = false,
        max_line_size = $longest, buffer_size = $buffer{keep_text})
"""


class DelimitedTable(Table):
    def __init__(self, source: TextSource, options: ReadOptions, expected: Sequence[str]) -> None:
        self.name, self._source = source.name, source
        self._layout = layout = find_layout(source.name, source.first, options, expected)
        self.columns = layout.columns
        self._connection, self._has_gaps = connect(), False
        separator = DELIMITERS.get(layout.delimiter, repr(layout.delimiter))
        self.description = f"{'gzipped ' * source.gzipped}text separated by {separator}"
        if layout.n_title_lines:
            self.description += f", from line {layout.n_title_lines + 1}"
        # A quote opens a cell only at the cell's start; elsewhere it is a letter, as in 5" pipe.
        edge = re.escape(layout.delimiter) + "\n"
        opening = f'(?:(?<![^{edge}])|(?<=[{edge}] ))"'
        # It must close at the cell's end: duckdb drops rows, silently, after one that reopens.
        quoted = f'{opening}[^"]*+(?:""[^"]*+)*+"(?= *[{edge}])'
        cells = f'[^"\n]++|{quoted}|(?!{opening})"'
        self._whole_records = re.compile(f"(?:(?:{cells})*+\n)*+")

    def head(self, texts: Sequence[str] = ()) -> Chunk:
        block = self._below_header(Block(self._source.first, 1, Mark(0), 0.0))
        whole = block.text[: self._end_of_records(block.text)]
        if block.text.strip() and not whole.strip():
            raise self._open_quote(block.first_line + whole.count("\n"))
        return self._parse(replace(block, text=whole), Request(texts=self.columns))

    def chunks(self, request: Request, start: Mark | None = None) -> Iterator[Chunk]:
        pending: deque[Future[Chunk]] = deque()
        with ThreadPoolExecutor(_N_PARSERS) as parsers:
            for block in skip_to(self._blocks(), start, self.name):
                pending.append(parsers.submit(self._parse, block, request))
                if len(pending) > _N_PARSERS:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()

    def close(self) -> None:
        self._source.close()

    def _open_quote(self, line: int) -> ValueError:
        return ValueError(
            f"{self.name}, line {line}: a quote opens and does not close at the end of a cell. "
            'Close it, and write a quote inside a cell as "".'
        )

    def _below_header(self, block: Block) -> Block:
        n_lines = self._layout.n_lines_before_rows
        return replace(block, text=block.text.split("\n", n_lines)[-1], first_line=n_lines + 1)

    def _end_of_records(self, text: str) -> int:
        match = self._whole_records.match(text) if '"' in text else None
        return match.end() if match else len(text)

    def _blocks(self) -> Iterator[Block]:
        """A block waits until its last quote has closed, so no checkpoint covers a bad one."""
        unfinished, line, last = "", 0, ""
        waiting: Block | None = None
        for block in self._source.blocks():
            if block.mark.start == 0:
                block = self._below_header(block)
            text, first_line = unfinished + block.text, block.first_line - unfinished.count("\n")
            end = self._end_of_records(text)
            if end:
                yield from [waiting] if waiting else []
                waiting = replace(block, text=text[:end], first_line=first_line)
                last = _last_line(waiting.text, self._layout.delimiter) or last
            unfinished = text[end:]
            if unfinished:
                line = first_line + text.count("\n", 0, end)
            elif waiting:
                yield waiting
                waiting = None
            if len(unfinished) > MAX_RECORD:
                break
        if unfinished:
            raise self._open_quote(line)
        if _TOTALS.search(last):
            message = f"the last row of {self.name} looks like totals; if it is, remove it"
            warnings.warn(message, stacklevel=1)

    def _parse(self, block: Block, request: Request) -> Chunk:
        delimiter, text = self._layout.delimiter, block.text
        if delimiter == " ":
            text = "".join(split_lines(text, delimiter))
        elif '  "' in text:  # duckdb allows only one blank before a quote
            text = self._rewritten(block)
        numbers = () if request.decimal == delimiter else request.numbers
        frame = self._as_numbers(text, numbers, request.decimal) if numbers else None
        # Only the text tells a row of bare separators from a row of NA.
        if frame is None or _blank_rows(frame).any():
            frame = self._as_text(block, text)
        blank = _blank_rows(frame)
        if blank.any():
            frame = frame[~blank]

        def place(row: int) -> str:
            filled = (record for record in self._records(block) if any(map(str.strip, record[2])))
            before = next((record[0] for n, record in enumerate(filled) if n == row), 0)
            return f"{self.name}, line {block.first_line + before}"

        return Chunk(frame, place, block.mark, block.progress, int(blank.sum()))

    def _as_numbers(self, text: str, numbers: Sequence[str], decimal: str | None) -> Frame | None:
        for gaps in [True] if self._has_gaps else [False, True]:
            with contextlib.suppress(duckdb.ConversionException, duckdb.InvalidInputException):
                frame = self._query(text, numbers, decimal, gaps)
                self._has_gaps |= gaps
                return frame
        return None

    def _as_text(self, block: Block, text: str) -> Frame:
        with contextlib.suppress(duckdb.InvalidInputException):
            return self._query(text)
        return self._query(self._rewritten(block))

    def _query(
        self, text: str, numbers: Sequence[str] = (), decimal: str | None = None, gaps: bool = False
    ) -> Frame:
        numeric = set(numbers)
        types = {
            f"c{index}": "DOUBLE" if name in numeric else "VARCHAR"
            for index, name in enumerate(self.columns)
        }
        data, delimiter = text.encode(), self._layout.delimiter
        spellings = [gap for gap in _QUICK_GAPS if delimiter not in gap] if gaps else [""]
        with tempfile.TemporaryDirectory(prefix="olp-") as folder:
            path = Path(folder, "block.csv")
            path.write_bytes(data)
            parameters = {
                "path": glob.escape(str(path)),
                "columns": types,
                "delimiter": delimiter,
                "decimal": decimal or ".",
                "gaps": spellings,
                "longest": len(data) + 64,
                "buffer": len(data) + 128,
            }
            texts = [name for name, kind in types.items() if kind == "VARCHAR"]
            query = _QUERY.format(keep_text=f", force_not_null = {texts}" if texts else "")
            with self._connection.cursor() as cursor:
                arrays = cursor.execute(query, parameters).fetchnumpy()
        return _frame(dict(zip(self.columns, arrays.values(), strict=True)))

    def _records(self, block: Block, strict: bool = False) -> Iterator[Record]:
        delimiter = self._layout.delimiter
        return records(split_lines(block.text, delimiter), delimiter, strict)

    def _rewritten(self, block: Block) -> str:
        """A block that duckdb refused, without its lines of blanks; or the error, with its line."""
        width = len(self.columns)
        n_named = max(
            (at + 1 for at, name in enumerate(self.columns) if not name.startswith(UNNAMED)),
            default=width,
        )
        out = io.StringIO()
        writer = csv.writer(out, delimiter=self._layout.delimiter, lineterminator="\n")
        line = block.first_line
        try:
            for before, after, cells in self._records(block, strict=True):
                short = len(cells) < n_named and any(map(str.strip, cells))
                if short or any(map(str.strip, cells[width:])):
                    raise ValueError(
                        f"{self.name}, line {block.first_line + before}: {len(cells)} cells, where "
                        f"the table has {width} columns. Mend or remove the line, or pass --skip "
                        "or --delimiter if the table starts lower down or has another separator."
                    )
                writer.writerow((cells + [""] * width)[:width])
                line = block.first_line + after
        except csv.Error:
            raise self._open_quote(line) from None
        return out.getvalue()


def _last_line(text: str, delimiter: str) -> str:
    return text[-65536:].rstrip(f"\n {delimiter}").rpartition("\n")[2]


def _frame(arrays: dict[str, Any]) -> Frame:
    """With the numbers in one block, since pandas is slow column by column."""
    numbers = {name: array for name, array in arrays.items() if array.dtype.kind == "f"}
    texts = {name: np.ma.filled(array, "") for name, array in arrays.items() if name not in numbers}
    frame = pd.DataFrame(texts, dtype=object, copy=False)
    if not numbers:
        return frame
    block = np.stack([np.ma.filled(array, np.nan) for array in numbers.values()])
    plain = pd.DataFrame(block.T, columns=list(numbers), copy=False)
    return pd.concat([plain, frame], axis=1) if texts else plain


def _blank_rows(frame: Frame) -> np.ndarray:
    """Rows of nothing but separators."""
    rows = np.arange(len(frame))
    for _, column in frame.items():
        cells = column.iloc[rows] if len(rows) < len(frame) else column
        empty = cells.isna() if cells.dtype.kind == "f" else cells.fillna("").str.strip() == ""
        rows = rows[empty.to_numpy(dtype=bool)]
        if not len(rows):
            break
    return np.isin(np.arange(len(frame)), rows)
