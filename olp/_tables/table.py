"""What every reader offers: a look at the first rows, then the whole file in chunks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import duckdb

from olp._core.types import Matrix
from olp._tables.cells import Frame


@dataclass(frozen=True)
class ReadOptions:
    """What cannot be known from a file. Each field is a flag of the command."""

    header: bool | None = None
    skip: int | None = None
    delimiter: str | None = None
    encoding: str | None = None
    n_features: int | None = None
    zero_based: bool | None = None


@dataclass(frozen=True)
class Request:
    """The columns needed; others may come too. Those in ``numbers`` come as text if
    any cell is not a plain number.
    """

    numbers: Sequence[str] = ()
    texts: Sequence[str] = ()
    decimal: str | None = None


@dataclass(frozen=True)
class Mark:
    """Where a chunk starts, and a checksum of the input up to its end."""

    start: int
    checksum: int = 0


@dataclass
class Chunk:
    """Some rows of a file."""

    frame: Frame
    place: Callable[[int], str]  # from a row of the chunk to "file, line N"
    mark: Mark = field(default_factory=lambda: Mark(0))
    progress: float = 0.0  # the share of the file read, or 0 for a pipe
    n_blank: int = 0
    features: Matrix | None = None  # LIBSVM rows; the frame then has only labels and query ids


class InputChanged(ValueError):
    """The input is not what a checkpoint was made from."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f"{name} has changed since the checkpoint. Put the original back, or train afresh "
            "without --resume."
        )


class Table(ABC):
    """An open input. It can be read once, since it may be a pipe."""

    name: str
    description: str
    columns: list[str]

    @abstractmethod
    def head(self, texts: Sequence[str] = ()) -> Chunk:
        """The first rows, with ``texts`` exactly as written. ``chunks`` yields them again."""

    @abstractmethod
    def chunks(self, request: Request, start: Mark | None = None) -> Iterator[Chunk]:
        """The rows in order, from the chunk that was marked ``start``."""

    @abstractmethod
    def close(self) -> None: ...


def connect() -> duckdb.DuckDBPyConnection:
    """A connection that stays off the network, the disk and the terminal."""
    connection = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "temp_directory": "",
            "threads": 1,
        }
    )
    connection.execute("SET enable_progress_bar = false")
    # Each of these costs a hundred megabytes or more on a Parquet file that is read once.
    connection.execute("SET enable_external_file_cache = false")
    connection.execute("SET disable_parquet_prefetching = true")
    return connection
