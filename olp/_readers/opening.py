"""From a path to the reader for what it holds, whatever its name."""

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterator

from olp._readers.base import Expected, Reader, ReadOptions
from olp._readers.columnar import ArrowReader, ParquetReader, files_in
from olp._readers.delimited import DelimitedReader
from olp._readers.libsvm import LibsvmReader, is_libsvm
from olp._readers.records import OPENINGS, JsonReader
from olp._readers.stream import Stream
from olp._readers.text import TextSource
from olp._readers.vowpal import VowpalReader, is_vowpal

STDIN = "-"
_JSON_BELOW = re.compile(r'(?:(?:#|//|```).*\n\s*)+\[?\s*\{\s*"')
_N_SAMPLES, _SAMPLE_BYTES = 256, 2**16


@contextlib.contextmanager
def open_reader(path: str, options: ReadOptions, expected: Expected) -> Iterator[Reader]:
    if path != STDIN and os.path.isdir(path):
        yield ParquetReader(path)
        return
    with open(sys.stdin.fileno() if path == STDIN else path, "rb", closefd=path != STDIN) as raw:
        stream = Stream(name_of(path), raw, expected.patience)
        try:
            yield _reader(path, stream, options, expected)
        except ValueError:
            stream.verify()
            raise


def _reader(path: str, stream: Stream, options: ReadOptions, expected: Expected) -> Reader:
    is_parquet = stream.opening.startswith(b"PAR1\x15")
    if is_parquet or stream.opening.startswith(b"ARROW1\0"):
        form = "Parquet" if is_parquet else "an Arrow file"
        if stream.packing:
            raise ValueError(f"{stream.name} is {stream.described(form)}. Unpack it first.")
        if is_pipe(path):
            raise ValueError(f"{stream.name} is {form}, which a pipe cannot carry. Name the file.")
        return ParquetReader(path) if is_parquet else ArrowReader(stream, path)
    if stream.opening.startswith(b"\xff\xff\xff\xff"):
        return ArrowReader(stream, None)
    source = TextSource(stream, options.encoding)
    if not options.delimiter and source.opening in OPENINGS:
        return JsonReader(source)
    first = source.peek()
    if not options.delimiter and _JSON_BELOW.match(first):
        raise ValueError(f"{stream.name} has other text above its JSON. Remove those lines.")
    if not options.delimiter and is_libsvm(first):
        return LibsvmReader(source, first, options)
    if not options.delimiter and not options.header and is_vowpal(first, expected.hashed):
        return VowpalReader(source, options)
    return DelimitedReader(source, first, options, expected)


def name_of(path: str) -> str:
    return "standard input" if path == STDIN else path


def is_pipe(path: str) -> bool:
    return path == STDIN or not (os.path.isfile(path) or os.path.isdir(path))


def fingerprint(path: str) -> str | None:
    """The size and a digest of a file: all of it up to 16 MiB, and that much spread over more.

    A folder is known by the names of its files, and by a sample of each.
    """
    if is_pipe(path):
        return None
    if not os.path.isdir(path):
        return _sampled(path, _N_SAMPLES)
    files = files_in(path)
    n_samples = max(2, _N_SAMPLES // len(files))
    parts = [(os.path.relpath(file, path), _sampled(file, n_samples)) for file in files]
    return f"{len(files)} files:{hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]}"


def _sampled(path: str, most: int) -> str:
    size, digest = os.path.getsize(path), hashlib.sha256()
    with open(path, "rb") as file:
        n_samples = min(most, size // _SAMPLE_BYTES + 2)
        for sample in range(n_samples):
            file.seek(max(0, size - _SAMPLE_BYTES) * sample // (n_samples - 1))
            digest.update(file.read(_SAMPLE_BYTES))
    return f"{size}:{digest.hexdigest()[:32]}"
