"""From a path to the reader for what it holds, whatever its name."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator, Sequence

from olp._tables.delimited import DelimitedTable
from olp._tables.libsvm import LibsvmTable, is_libsvm
from olp._tables.parquet import ParquetTable
from olp._tables.table import ReadOptions, Table
from olp._tables.text import TextSource

STDIN = "-"
_N_SAMPLES, _SAMPLE_BYTES = 256, 2**16


@contextlib.contextmanager
def open_table(path: str, options: ReadOptions, expected: Sequence[str] = ()) -> Iterator[Table]:
    """``expected`` are names that the header should have, by which it is found under titles."""
    name = "standard input" if path == STDIN else path
    with open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as raw:
        table: Table
        if raw.peek(5)[:5] == b"PAR1\x15":
            if is_pipe(path):
                raise ValueError(f"{name} is Parquet, which a pipe cannot carry. Name the file.")
            table = ParquetTable(path)
        else:
            source = TextSource(name, raw, options.encoding)
            if not options.delimiter and is_libsvm(source.first):
                table = LibsvmTable(source, options)
            else:
                table = DelimitedTable(source, options, expected)
        with contextlib.closing(table):
            yield table


def is_pipe(path: str) -> bool:
    return path == STDIN or not os.path.isfile(path)


def fingerprint(path: str) -> str | None:
    """The size and a digest of a file: all of it up to 16 MiB, and that much spread over more."""
    if is_pipe(path):
        return None
    size, digest = os.path.getsize(path), hashlib.sha256()
    with open(path, "rb") as file:
        n_samples = min(_N_SAMPLES, size // _SAMPLE_BYTES + 2)
        for sample in range(n_samples):
            file.seek(max(0, size - _SAMPLE_BYTES) * sample // (n_samples - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return f"{size}:{digest.hexdigest()[:32]}"
