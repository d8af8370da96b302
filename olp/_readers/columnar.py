"""Parquet files and folders, and Arrow's own two formats."""

import contextlib
import os
import re
import zlib
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, chain
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from olp._readers.base import Chunk, InputChanged, Mark, Reader, Request, flattened, selected
from olp._readers.stream import Stream

_CHUNK_CELLS = 2**20
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class _ColumnarReader(Reader):
    """A mark counts rows. Chunks start at the same rows wherever reading starts."""

    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        chunks, n_rows = [], 0
        with contextlib.closing(self._chunks(self.columns, None, self.n_head_rows)) as all_chunks:
            for chunk in all_chunks:
                chunks.append(chunk)
                if (n_rows := n_rows + len(chunk.cells)) >= self.n_head_rows:
                    break
        return _joined(chunks, self.columns, self.n_head_rows)

    @abstractmethod
    def _chunks(
        self, names: Sequence[str], start: Mark | None, size: int
    ) -> Generator[Chunk, None, None]: ...

    def chunks(self, request: Request, start: Mark | None = None) -> Generator[Chunk, None, None]:
        """The next chunk is read on another thread while the caller works on this one."""
        chunks = self._chunks(request.columns, start, _chunk_rows(len(request.columns)))
        with contextlib.closing(chunks), ThreadPoolExecutor(1) as reader:
            coming = reader.submit(next, chunks, None)
            while (chunk := coming.result()) is not None:
                coming = reader.submit(next, chunks, None)
                yield chunk


class ParquetReader(_ColumnarReader):
    """A folder's files are read in the order of their paths, and ``a=1`` in a path is a cell."""

    def __init__(self, path: str) -> None:
        self.name, is_folder = path, os.path.isdir(path)
        self._files = files_in(path) if is_folder else [path]
        self._partitions = [
            partitions(os.path.relpath(file, path)) if is_folder else {} for file in self._files
        ]
        self.description = "Parquet"
        if is_folder:
            self.description = f"a folder of {len(self._files):,} Parquet files"
        names: dict[str, None] = {}
        sizes = []
        for file in self._files:
            with _parquet(file) as opened:
                names |= dict.fromkeys(_names(file, opened.schema_arrow))
                sizes.append(opened.metadata.num_rows)
        self.columns = list(names | dict.fromkeys(chain.from_iterable(self._partitions)))
        self._starts = [0, *accumulate(sizes)]

    def _chunks(
        self, names: Sequence[str], start: Mark | None, size: int
    ) -> Generator[Chunk, None, None]:
        row = start.start if start else 0
        for cells in _regrouped(self._batches(names, row, size), size):
            progress = (row + len(cells)) / self._starts[-1]
            yield Chunk(cells, self._place_from(row), Mark(row), progress)
            row += len(cells)

    def _batches(self, names: Sequence[str], first: int, size: int) -> Iterator[pa.Table]:
        for index in range(bisect_right(self._starts, first) - 1, len(self._files)):
            file, constants = self._files[index], self._partitions[index]
            with _parquet(file, len(names)) as opened:
                n_skipped = max(0, first - self._starts[index])
                groups: list[int] = []
                for group in range(opened.num_row_groups):
                    n_rows = opened.metadata.row_group(group).num_rows
                    if groups or n_skipped < n_rows:
                        groups.append(group)
                    else:
                        n_skipped -= n_rows
                needed = _needed(opened.schema_arrow, set(names))
                for batch in chain.from_iterable(
                    opened.iter_batches(size, [group], needed, use_threads=False)
                    for group in groups
                ):
                    cells = _plain(batch)
                    for key in constants.keys() - set(cells.column_names):
                        cell = pa.scalar(constants[key], pa.string())
                        cells = cells.append_column(key, pa.repeat(cell, len(batch)))
                    yield selected(cells, names)[n_skipped:]
                    n_skipped = max(0, n_skipped - len(batch))

    def _place_from(self, start: int) -> Callable[[int], str]:
        def place(row: int) -> str:
            index = bisect_right(self._starts, start + row) - 1
            return f"{self._files[index]}, row {start + row - self._starts[index] + 1}"

        return place


class ArrowReader(_ColumnarReader):
    """The file format, which is also Feather's, or the stream format, which a pipe can carry."""

    def __init__(self, stream: Stream, path: str | None) -> None:
        self.name, self._stream = stream.name, stream
        self.description = stream.described("Arrow")
        self._held: list[pa.RecordBatch] = []
        self._is_looking = False
        with _reading(self.name, "Arrow"):
            if path is None:
                self._rest = reader = pa.ipc.open_stream(stream.binary)
            else:
                reader = pa.ipc.open_file(stream.binary)
                self._rest = map(reader.get_batch, range(reader.num_record_batches))
        self.columns = _names(self.name, reader.schema)

    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        self._is_looking = True
        try:
            return super().head(enough)
        finally:
            self._is_looking = False

    def chunks(self, request: Request, start: Mark | None = None) -> Generator[Chunk, None, None]:
        if self._stream.is_pipe:  # a thread that waits for a pipe could not be stopped
            return self._chunks(request.columns, start, _chunk_rows(len(request.columns)))
        return super().chunks(request, start)

    def _chunks(
        self, names: Sequence[str], start: Mark | None, size: int
    ) -> Generator[Chunk, None, None]:
        row, checksum, is_pipe = 0, 0, self._stream.is_pipe
        batches = (selected(_plain(batch), names) for batch in self._batches())
        for cells in _regrouped(batches, size, whole=not is_pipe):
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

    def _batches(self) -> Iterator[pa.RecordBatch]:
        while self._held and not self._is_looking:
            yield self._held.pop(0)
        with _reading(self.name, "Arrow"):
            for batch in self._rest:
                batch.validate(full=True)
                self._held += [batch] if self._is_looking else []
                yield batch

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
    """Flat, and without the views that polars writes, from which Arrow cannot pick rows."""
    cells = flattened(pa.table(batch))
    for at, kind in enumerate(cells.schema.types):
        if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
            plain = pa.large_string() if kind == pa.string_view() else pa.large_binary()
            cells = cells.set_column(at, cells.field(at).name, cells.column(at).cast(plain))
    return cells


def _names(name: str, schema: pa.Schema) -> list[str]:
    names: list[str] = flattened(pa.Table.from_batches([], schema)).column_names
    if len(set(names)) < len(names):
        twice = next(one for one in names if names.count(one) > 1)
        raise ValueError(f"{name} has two columns named {twice!r}. Rename one.")
    return names


def _needed(schema: pa.Schema, names: set[str]) -> list[str]:
    """The file's columns that hold these; at least one, which says how many rows there are."""
    return [
        column.name
        for column in schema
        if column.name in names
        or (pa.types.is_struct(column.type) and any(n.startswith(f"{column.name}.") for n in names))
    ] or schema.names[:1]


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


def _joined(chunks: list[Chunk], names: Sequence[str], n_rows: int) -> Chunk:
    """As many of the first chunks as have types that go together."""
    if not chunks:
        return Chunk(selected(pa.table({}), names), str)
    cells = chunks[0].cells
    with contextlib.suppress(pa.ArrowException):
        for chunk in chunks[1:]:
            cells = pa.concat_tables([cells, chunk.cells], promote_options="default")
    return replace(chunks[0], cells=cells[:n_rows])


@contextlib.contextmanager
def _parquet(path: str, n_columns: int = 1) -> Iterator[parquet.ParquetFile]:
    buffer = min(2**16, 2**24 // n_columns)  # each column has its own
    with open(path, "rb") as file, _reading(path, "Parquet"):
        yield parquet.ParquetFile(
            file, buffer_size=buffer, pre_buffer=False, page_checksum_verification=True
        )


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
