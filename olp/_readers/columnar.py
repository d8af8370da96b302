"""Parquet files and folders, and Arrow's own two formats."""

import contextlib
import io
import json
import mmap
import os
import re
import zlib
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from itertools import accumulate, chain
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from olp._readers.base import (
    Chunk,
    InputChanged,
    Mark,
    Reader,
    Request,
    Stream,
    ahead,
    flattened,
    selected,
)

_CHUNK_CELLS = 2**20
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class ParquetReader(Reader):
    """A folder's files are read in the order of their paths, and ``a=1`` in a path is a cell.

    ``pyarrow.dataset`` would make 7 of ``shop=007``, read ``day=10`` before ``day=2``, and leave
    out a column that the first file lacks.
    """

    def __init__(self, path: str) -> None:
        self.name, self.description, self._files = path, "Parquet", [path]
        if os.path.isdir(path):
            self._files = files_in(path)
            self.description = f"a folder of {len(self._files):,} Parquet files"
        self._partitions = [partitions(os.path.relpath(file, path)) for file in self._files]
        names: dict[str, None] = {}
        sizes = []
        for file in self._files:
            with open(file, "rb") as raw, _reading(file, "Parquet"):
                opened = parquet.ParquetFile(raw)
                _refuse_joined(file, raw, _last_offset(opened.metadata), b"PAR1")
                names |= dict.fromkeys(_names(file, opened.schema_arrow))
                sizes.append(opened.metadata.num_rows)
        self.columns = list(names | dict.fromkeys(chain.from_iterable(self._partitions)))
        self._starts = [0, *accumulate(sizes)]

    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        tables = self._tables(self.columns, 0, self.n_head_rows)
        return Chunk(_first_rows(tables, self), self._place_from(0))

    def chunks(self, request: Request, start: Mark | None = None) -> Generator[Chunk, None, None]:
        row, size = start.start if start else 0, _chunk_rows(len(request.columns))
        groups = _regrouped(self._tables(request.columns, row, size), size)
        for cells in ahead(groups, is_pipe=False):
            progress = (row + len(cells)) / self._starts[-1]
            yield Chunk(cells, self._place_from(row), Mark(row), progress)
            row += len(cells)

    def _tables(self, names: Sequence[str], first: int, size: int) -> Iterator[pa.Table]:
        for index in range(bisect_right(self._starts, first) - 1, len(self._files)):
            n_skipped = max(0, first - self._starts[index])
            for cells in _parquet_tables(self._files[index], names, n_skipped, size):
                for key, value in self._partitions[index].items():
                    if key not in cells.column_names:
                        cell = pa.scalar(value, pa.string())
                        cells = cells.append_column(key, pa.repeat(cell, len(cells)))
                yield selected(cells, names)

    def _place_from(self, start: int) -> Callable[[int], str]:
        def place(row: int) -> str:
            index = bisect_right(self._starts, start + row) - 1
            return f"{self._files[index]}, row {start + row - self._starts[index] + 1}"

        return place


def _parquet_tables(
    path: str, names: Sequence[str], n_skipped: int, size: int
) -> Iterator[pa.Table]:
    with open(path, "rb") as raw, _reading(path, "Parquet"):
        found = parquet.ParquetFile(raw)
        schema, metadata = found.schema_arrow, found.metadata
        fields = flattened(pa.Table.from_batches([], schema)).schema
        opened = parquet.ParquetFile(
            raw,
            metadata=metadata,
            # Left alone, these get the writer's indices, which may be too narrow for a row group.
            read_dictionary=[one.name for one in fields if pa.types.is_dictionary(one.type)],
            coerce_int96_timestamp_unit="us",  # nanoseconds overflow after 2262
            buffer_size=min(2**16, 2**24 // max(1, len(names))),  # each column has its own
            pre_buffer=False,
            page_checksum_verification=True,
        )
        # At least one column is read, which says how many rows there are.
        roots = {*names, *(name[:at] for name in names for at, c in enumerate(name) if c == ".")}
        needed = [name for name in schema.names if name in roots] or schema.names[:1]
        for group in range(metadata.num_row_groups):
            if n_skipped >= (n_rows := metadata.row_group(group).num_rows):
                n_skipped -= n_rows
                continue
            for batch in opened.iter_batches(size, [group], needed, use_threads=False):
                yield _plain(batch)[n_skipped:]
                n_skipped = max(0, n_skipped - len(batch))


def _last_offset(metadata: parquet.FileMetaData) -> int:
    """Where the last column of the last row group starts."""
    if not metadata.num_row_groups or not metadata.num_columns:
        return 0
    group = metadata.row_group(metadata.num_row_groups - 1)
    return int(group.column(metadata.num_columns - 1).data_page_offset)


class ArrowReader(Reader):
    """The file format, which is also Feather's, or the stream format, which a pipe can carry."""

    def __init__(self, stream: Stream, is_file_format: bool) -> None:
        self.name, self.description, self._stream = stream.name, stream.described("Arrow"), stream
        with _reading(self.name, "Arrow"):
            opened = (pa.ipc.open_file if is_file_format else pa.ipc.open_stream)(stream.binary)
        self.columns = _names(self.name, opened.schema)
        self._held: deque[pa.Table] = deque()
        self._rest = self._tables(self._in_file(opened) if is_file_format else self._in_all(opened))

    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        def held() -> Iterator[pa.Table]:
            for table in self._rest:
                self._held.append(table)
                yield selected(table, self.columns)

        return Chunk(_first_rows(held(), self), self._place_from(0))

    def chunks(self, request: Request, start: Mark | None = None) -> Generator[Chunk, None, None]:
        return ahead(self._chunks(request.columns, start), self._stream.is_pipe)

    def _chunks(self, names: Sequence[str], start: Mark | None) -> Iterator[Chunk]:
        row, checksum, is_pipe = 0, 0, self._stream.is_pipe
        held = (self._held.popleft() for _ in range(len(self._held)))
        tables = (selected(table, names) for table in chain(held, self._rest))
        for cells in _regrouped(tables, _chunk_rows(len(names)), whole=not is_pipe):
            for batch in cells.to_batches() if is_pipe else ():  # a file has its fingerprint
                checksum = zlib.crc32(batch.serialize(), checksum)
            mark, row = Mark(row, checksum), row + len(cells)
            if start is not None and mark.start < start.start:
                continue
            if start not in (None, mark):
                break
            start = None
            yield Chunk(cells, self._place_from(mark.start), mark, self._stream.progress)
        if start is not None:
            raise InputChanged(self.name)

    def _tables(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.Table]:
        with _reading(self.name, "Arrow"):
            for batch in batches:
                batch.validate(full=True)
                yield _plain(batch)

    def _in_file(self, opened: pa.ipc.RecordBatchFileReader) -> Iterator[pa.RecordBatch]:
        yield from map(opened.get_batch, range(opened.num_record_batches))
        _refuse_joined(self.name, self._stream.raw, self._stream.raw.tell(), b"ARROW1")

    def _in_all(self, opened: pa.ipc.RecordBatchStreamReader) -> Iterator[pa.RecordBatch]:
        """Streams may be joined, as by ``cat``."""
        yield from opened
        while self._stream.binary.peek():
            opened = pa.ipc.open_stream(self._stream.binary)
            if set(_names(self.name, opened.schema)) != set(self.columns):
                raise ValueError(
                    f"{self.name} joins Arrow streams with different columns. Keep them apart."
                )
            yield from opened

    def _place_from(self, start: int) -> Callable[[int], str]:
        return lambda row: f"{self.name}, row {start + row + 1}"


def files_in(folder: str) -> list[str]:
    """A folder's Parquet files, with ``day=2`` before ``day=10``."""
    files = []
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if {"_delta_log", ".hoodie"} & set(folders) or any(".metadata.json" in n for n in names):
            raise ValueError(
                f"{folder} is a Delta, Hudi or Iceberg table, whose files include deleted rows. "
                "Export it as plain Parquet."
            )
        folders[:] = [name for name in folders if name[0] not in "._" or "=" in name]
        files += [os.path.join(parent, name) for name in names if name[0] not in "._"]
    files = [file for file in files if not file.endswith("$folder$")]
    other = next((file for file in files if not _is_parquet(file)), None)
    if other or not files:
        fault = f"{os.path.relpath(other, folder)} is not Parquet" if other else "it has no files"
        raise ValueError(
            f"{folder} is a directory, and {fault}. olp reads a folder of Parquet files; "
            "name other files one by one."
        )
    return sorted(files, key=_in_natural_order)


def partitions(path: str) -> dict[str, str | None]:
    """The cells that the folders above a file stand for."""
    pairs = [map(unquote, part.split("=", 1)) for part in Path(path).parts[:-1] if "=" in part[1:]]
    return {key: None if value == _NO_PARTITION else value for key, value in pairs}


def _raise(error: OSError) -> None:
    raise error


def _is_parquet(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


def _in_natural_order(path: str) -> tuple[list[str | int], str]:
    parts = re.split("([0-9]+)", path)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)], path


def _chunk_rows(n_columns: int) -> int:
    return min(2**15, max(256, _CHUNK_CELLS // (2048 * n_columns) * 2048 or 2**22 // n_columns))


def _plain(batch: pa.RecordBatch) -> pa.Table:
    """Flat, and in types from which Arrow can pick rows and join columns."""
    cells = flattened(pa.table(batch))
    for at, field in enumerate(cells.schema):
        if (column := _plain_column(field, cells.column(at))) is not None:
            cells = cells.set_column(at, field.name, column)
    return cells


def _plain_column(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray | None:
    kind, notes = field.type, field.metadata or {}
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):  # as polars writes them
        return column.cast(pa.large_string() if kind == pa.string_view() else pa.large_binary())
    if pa.types.is_dictionary(kind) and kind.index_type.bit_width < 32:  # the union may need more
        parts = [(part.indices.cast(pa.int32()), part.dictionary) for part in column.chunks]
        return pa.chunked_array([pa.DictionaryArray.from_arrays(*part) for part in parts])
    # A period is stored as a count. Arrow knows its type only after pandas has written one.
    if getattr(kind, "extension_name", "") == "pandas.period":
        return _period_starts(column.cast(pa.int64()), kind.freq)
    if notes.get(b"ARROW:extension:name") == b"pandas.period":
        return _period_starts(column, json.loads(notes[b"ARROW:extension:metadata"])["freq"])
    return None


def _period_starts(counts: pa.ChunkedArray, frequency: str) -> pa.Array:
    import pandas as pd  # slow to import

    ordinals = counts.fill_null(pd.NaT.value).to_numpy()
    return pa.array(pd.PeriodIndex.from_ordinals(ordinals, freq=frequency).to_timestamp())


def _names(name: str, schema: pa.Schema) -> list[str]:
    names: list[str] = flattened(pa.Table.from_batches([], schema)).column_names
    if len(set(names)) < len(names):
        twice = next(one for one in names if names.count(one) > 1)
        raise ValueError(f"{name} has two columns named {twice!r}. Rename one.")
    return names


def _regrouped(tables: Iterable[pa.Table], size: int, whole: bool = True) -> Iterator[pa.Table]:
    """Tables of ``size`` rows; fewer where the types change, or if they need not be ``whole``."""
    parts: list[pa.Table] = []
    n_rows = 0
    for table in tables:
        if n_rows and not table.schema.equals(parts[0].schema):
            yield pa.concat_tables(parts)
            parts, n_rows = [], 0
        while len(table):
            parts.append(table[: size - n_rows])
            table, n_rows = table[size - n_rows :], n_rows + len(parts[-1])
            if n_rows == size or not whole:
                yield pa.concat_tables(parts)
                parts, n_rows = [], 0
    if n_rows:
        yield pa.concat_tables(parts)


def _first_rows(tables: Iterator[pa.Table], reader: Reader) -> pa.Table:
    """A reader's head: as many of its rows as have types that go together."""
    cells = next(tables, selected(pa.table({}), reader.columns))
    with contextlib.suppress(pa.ArrowException):
        while len(cells) < reader.n_head_rows and (more := next(tables, None)) is not None:
            cells = pa.concat_tables([cells, more], promote_options="default")
    return cells[: reader.n_head_rows]


def _refuse_joined(name: str, raw: io.BufferedReader, start: int, signature: bytes) -> None:
    """Of files joined by ``cat``, Arrow reads the first by the footer of the last, and stops."""
    with mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content.find(2 * signature, start) >= 0:
            raise ValueError(f"{name} is several files joined into one. Name them one by one.")


@contextlib.contextmanager
def _reading(name: str, form: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, UnicodeError) as error:
        if isinstance(error, MemoryError):
            raise
        cause = (str(error).splitlines() or [""])[0][:200]
        raise ValueError(
            f"{name} is a cut-off or damaged {form} file ({cause}). Export it again."
        ) from None
