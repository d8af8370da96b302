"""What every reader takes and offers: a look at the first rows, then the whole input in chunks.

Nothing heavy is imported here, since the command's flags are checked by it.
"""

from __future__ import annotations

import io
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    import pyarrow as pa

    from olp._base.types import Matrix

MAX_COLUMNS = 20_000
_HEAD_ROWS, _HEAD_CELLS, _MIN_HEAD_ROWS = 2**15, 2**19, 100

Item = TypeVar("Item")


@dataclass(frozen=True)
class ReadOptions:
    """What cannot be known from a file. Each field is a flag of the command."""

    header: bool | None = None
    skip: int | None = None
    delimiter: str | None = None
    quoting: str | None = None
    encoding: str | None = None
    n_features: int | None = None
    zero_based: bool | None = None


def as_delimiter(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if not isinstance(character, str) or len(character) != 1 or character in '"\r\n':
        raise ValueError(f"delimiter must be one character, or 'tab' or 'space', not {text!r}.")
    return character


def as_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, TypeError):
        raise ValueError(f"The encoding {name!r} is unknown; try cp1252 or utf-16.") from None
    return name


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the input. Unlike an option, it yields to what the input shows."""

    columns: Sequence[str] = ()  # by which a header is found under titles
    delimiter: str | None = None
    hashed: bool = False  # Vowpal Wabbit's format
    patience: float = 0.1  # seconds that a slow pipe gets to fill a block
    lenient: bool = False  # an unreadable line comes as a chunk's ``fault``, and reading goes on


@dataclass(frozen=True)
class Request:
    """The columns needed. In text, those among ``numbers`` may come as float64."""

    columns: Sequence[str]
    numbers: Collection[str] = ()
    with_unasked: bool = False  # the columns of a chunk's ``unasked`` follow them


@dataclass(frozen=True)
class Mark:
    """Where a chunk starts, and a checksum of the input up to its end.

    Columnar files are counted in rows. Text is counted in characters, and says where the chunk
    stops too, since a pipe would not be cut the same way twice. Without a ``stop``, it is counted
    in standard blocks.
    """

    start: int
    checksum: int = 0
    stop: int | None = None


@dataclass
class Chunk:
    """Some rows of a file."""

    cells: pa.Table
    place: Callable[[int], str]  # from a row of the chunk to "file, line N"
    mark: Mark = Mark(0)
    progress: float = 0.0  # the share of the file read, or 0 for a pipe
    n_blank: int = 0
    n_headers: int = 0
    features: Matrix | None = None  # of a sparse format; ``cells`` then has the labels and such
    n_dropped: int = 0  # values of features past the last
    unasked: dict[str, int] = field(default_factory=dict)  # records' other keys, with a row of each
    fault: str | None = None  # the chunk has no rows, and stands for one that could not be read


class InputChanged(ValueError):
    """The input is not what a checkpoint was made from."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has changed since the checkpoint. Put the original back, or train afresh "
            "without --resume."
        )


class Stream:
    """A file or a pipe. ``binary`` gives the bytes of ``raw``, without their ``packing``."""

    def __init__(
        self,
        name: str,
        raw: io.BufferedReader[Any],
        binary: io.BufferedReader[Any],
        packing: str | None,
    ) -> None:
        self.name, self.raw, self.binary, self.packing = name, raw, binary, packing
        self.is_pipe = not raw.seekable()
        self.opening = binary.peek()[:512]
        self._size = 0 if self.is_pipe else os.fstat(raw.fileno()).st_size

    @property
    def progress(self) -> float:
        return self.raw.tell() / self._size if self._size else 0.0

    def described(self, contents: str) -> str:
        return f"{contents}, in {self.packing}" if self.packing else contents


class Reader(ABC):
    """An open input. It can be read once, since it may be a pipe."""

    name: str
    description: str
    columns: list[str]
    is_sparse = False  # whether chunks have ``features``
    is_open_ended = False  # whether later rows may have other columns

    @abstractmethod
    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        """The first rows, as written; of a slow pipe, those that are there once they are
        ``enough``. ``chunks`` yields them again.
        """

    @abstractmethod
    def chunks(self, request: Request, start: Mark | None = None) -> Generator[Chunk, None, None]:
        """The rows in order; in place of ``head``, from the chunk that was marked ``start``."""

    @property
    def n_head_rows(self) -> int:
        return max(_MIN_HEAD_ROWS, min(_HEAD_ROWS, _HEAD_CELLS // max(1, len(self.columns))))


def ahead(items: Iterator[Item], is_pipe: bool) -> Generator[Item, None, None]:
    """Each item is made on another thread while the caller works on the one before."""
    if is_pipe:  # a thread that waits for a pipe could not be stopped
        yield from items
        return
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(lambda: next(items, None))
        while (item := coming.result()) is not None:
            coming = thread.submit(lambda: next(items, None))
            yield item


def check_width(name: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {n_columns:,} columns, above olp's limit of {MAX_COLUMNS:,} for a "
            "table. Use the LIBSVM format for wide data."
        )


def selected(cells: pa.Table, names: Sequence[str]) -> pa.Table:
    """These columns, with an empty one for each that is absent."""
    import pyarrow as pa

    present = dict(zip(cells.column_names, cells.columns, strict=True))
    return pa.table({n: present[n] if n in present else pa.nulls(len(cells)) for n in names})


def flattened(cells: pa.Table) -> pa.Table:
    """With the fields of records as columns, named ``a.b``."""
    while not (flat := cells.flatten()).schema.equals(cells.schema):
        cells = flat
    return cells
