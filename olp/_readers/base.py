"""What every reader offers: a look at the first rows, then the whole input in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa

from olp._base.types import Matrix

MAX_COLUMNS = 20_000
_HEAD_ROWS, _HEAD_CELLS, _MIN_HEAD_ROWS = 2**15, 2**19, 100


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


@dataclass(frozen=True)
class Expected:
    """What the caller knows of the input. Unlike an option, it yields to what the input shows."""

    columns: Sequence[str] = ()  # by which a header is found under titles
    delimiter: str | None = None
    hashed: bool = False  # Vowpal Wabbit's format
    patience: float = 0.1  # seconds that a slow pipe gets to fill the first block


@dataclass(frozen=True)
class Request:
    """The columns needed. In text, those among ``numbers`` may come as float64."""

    columns: Sequence[str]
    numbers: Collection[str] = ()


@dataclass(frozen=True)
class Mark:
    """Where a chunk starts and stops, and a checksum of the input up to its end.

    Text is counted in characters, and columnar files in rows. Format 1 had no ``stop``, and
    counted text in blocks.
    """

    start: int
    checksum: int = 0
    stop: int | None = None


@dataclass
class Chunk:
    """Some rows of a file."""

    cells: pa.Table
    place: Callable[[int], str]  # from a row of the chunk to "file, line N"
    mark: Mark = field(default_factory=lambda: Mark(0))
    progress: float = 0.0  # the share of the file read, or 0 for a pipe
    n_blank: int = 0
    n_headers: int = 0
    features: Matrix | None = None  # of a sparse format; ``cells`` then has the labels and such
    n_dropped: int = 0  # values of features past the last


class InputChanged(ValueError):
    """The input is not what a checkpoint was made from."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has changed since the checkpoint. Put the original back, or train afresh "
            "without --resume."
        )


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
        """The rows in order, from the chunk that was marked ``start``."""

    @property
    def n_head_rows(self) -> int:
        return max(_MIN_HEAD_ROWS, min(_HEAD_ROWS, _HEAD_CELLS // max(1, len(self.columns))))


def check_width(name: str, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"{name} has {n_columns:,} columns, above olp's limit of {MAX_COLUMNS:,} for a "
            "table. Use the LIBSVM format for wide data."
        )


def selected(cells: pa.Table, names: Sequence[str]) -> pa.Table:
    """These columns, with an empty one for each that is absent."""
    present = dict(zip(cells.column_names, cells.columns, strict=True))
    return pa.table({n: present[n] if n in present else pa.nulls(len(cells)) for n in names})


def flattened(cells: pa.Table) -> pa.Table:
    """With the fields of records as columns, named ``a.b``."""
    while any(map(pa.types.is_struct, cells.schema.types)):
        cells = cells.flatten()
    return cells
