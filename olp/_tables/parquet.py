"""Parquet files, streamed by duckdb."""

import contextlib
import glob
import os
from collections.abc import Callable, Iterator, Sequence

import duckdb

from olp._tables.table import Chunk, Mark, Request, Table, connect

_SOURCE = "read_parquet($path, hive_partitioning = false)"
_VECTOR = 2048  # rows; duckdb fetches whole vectors
_CHUNK_CELLS = 2**20


class ParquetTable(Table):
    description = "Parquet"

    def __init__(self, path: str) -> None:
        self.name, self._path = path, glob.escape(os.path.abspath(path))
        self._connection = connect()
        with self._reading():
            described = self._run(f"DESCRIBE FROM {_SOURCE}").fetchall()
            self._n_rows: int = self._run(f"SELECT count(*) FROM {_SOURCE}").fetchall()[0][0]
        self.columns = [column[0] for column in described]
        self._types = {column[0]: column[1] for column in described}

    def head(self, texts: Sequence[str] = ()) -> Chunk:
        return next(self.chunks(Request([c for c in self.columns if c not in texts], texts)))

    def chunks(self, request: Request, start: Mark | None = None) -> Iterator[Chunk]:
        names = list(dict.fromkeys([*request.numbers, *request.texts]))
        positions = {name: position + 1 for position, name in enumerate(self.columns)}
        # Columns go by position, so that no name becomes part of a query.
        selected = ", ".join(
            f"#{positions[name]}{self._cast(name, request)} AS c{index}"
            for index, name in enumerate(names)
        )
        first = row = start.start if start else 0
        n_vectors = min(16, max(1, _CHUNK_CELLS // (_VECTOR * len(names))))
        with self._reading():
            result = self._run(f"SELECT {selected} FROM {_SOURCE} OFFSET {first:d}")
            while len(frame := result.fetch_df_chunk(n_vectors)) or row == first:
                frame.columns = names
                progress = (row + len(frame)) / max(1, self._n_rows)
                yield Chunk(frame, self._place_from(row), Mark(row), progress)
                if not len(frame):
                    return
                row += len(frame)

    def close(self) -> None:
        self._connection.close()

    def _cast(self, name: str, request: Request) -> str:
        as_text = name in request.texts or self._types[name] in ("UUID", "TIME", "BLOB")
        return "::VARCHAR" if as_text else ""

    def _place_from(self, start: int) -> Callable[[int], str]:
        return lambda row: f"{self.name}, row {start + row + 1}"

    def _run(self, query: str) -> duckdb.DuckDBPyConnection:
        return self._connection.execute(query, {"path": self._path})

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            cause = str(error).splitlines()[0]
            raise ValueError(
                f"{self.name} is a cut-off or damaged Parquet file ({cause}). Export it again."
            ) from None
