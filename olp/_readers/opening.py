"""From a path to the reader for what it holds, whatever its name and however it is packed."""

import contextlib
import functools
import gzip
import hashlib
import io
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa

from olp._base.checks import check_choice, check_count
from olp._base.wording import some
from olp._readers import base
from olp._readers.base import Expected, Reader, ReadOptions, Request, Stream
from olp._readers.columnar import ArrowReader, ParquetReader, files_in
from olp._readers.delimited import DelimitedReader
from olp._readers.dialect import STYLES
from olp._readers.records import JsonReader, is_json
from olp._readers.sparse import LibsvmReader, VowpalReader, is_libsvm, is_vowpal
from olp._readers.text import TextSource

STDIN = "-"
_BUFFER = 2**16
_MAX_VERIFIED = 2**29  # bytes
_N_SAMPLES, _SAMPLE_BYTES = 256, 2**16
_EXPORT = "which olp does not read as a table. Give it CSV, JSON Lines or Parquet."
_UNPACK = "which olp does not read. Unpack it first."
# The usual mistakes, and the files that could pass for text. Any other is "not text".
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook (xls) or another Office file, {_EXPORT}",
    rb"SQLite format 3\x00": f"an SQLite database, {_EXPORT}",
    rb"%PDF-": f"a PDF document, {_EXPORT}",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)": f"an XML or HTML document, {_EXPORT}",
    rb"\x89OLP": f"an olp model, {_EXPORT}",
    rb"version https://git-lfs": "a Git LFS pointer. Fetch the data itself, with git lfs pull.",
    rb"(?s).{257}ustar(\x00|  \x00)": f"a tar archive, {_UNPACK}",
    rb"7z\xbc\xaf|Rar!\x1a": f"a 7z or RAR archive, {_UNPACK}",
}

Read = Callable[[int], bytes]


def read_table(
    path: str | os.PathLike[str],
    *,
    columns: Sequence[str] | None = None,
    header: bool | None = None,
    skip: int | None = None,
    delimiter: str | None = None,
    quoting: str | None = None,
    encoding: str | None = None,
) -> Iterator[Any]:
    """Read a table as ``olp train`` does, one pandas frame at a time, in bounded memory.

    Parameters
    ----------
    path : str or path
        CSV or TSV, JSON Lines, a JSON array, Arrow, or a Parquet file or folder. Text may be
        compressed, and ``"-"`` is standard input.
    columns : list of str, optional
        The columns to read. By default all, and then a JSON key that the first rows lack is
        refused where it appears.
    header, skip, delimiter, quoting, encoding : optional
        As the command's flags of these names; ``header=False`` is ``--no-header``.

    Yields
    ------
    DataFrame
        Every frame has the same columns, in Arrow's types. The cells of a CSV file are text, as
        written: the estimators work out what they mean, so no id is rounded on the way.
    """
    options = ReadOptions(
        check_choice("header", header, (None, True, False)),
        None if skip is None else check_count("skip", skip, 0),
        None if delimiter is None else base.as_delimiter(delimiter),
        None if quoting is None else check_choice("quoting", quoting, STYLES),
        None if encoding is None else base.as_encoding(encoding),
    )
    if columns is not None and (isinstance(columns, str) or not len(columns)):
        raise ValueError(f"columns must be a list of names, not {columns!r}.")
    if path != STDIN:
        os.stat(path)
    return _frames(os.fspath(path), options, [] if columns is None else list(columns))


def _frames(path: str, options: ReadOptions, names: list[str]) -> Iterator[Any]:
    import pandas as pd  # slow to import

    def dtype(kind: pa.DataType) -> Any:
        return None if pa.types.is_dictionary(kind) else pd.ArrowDtype(kind)  # a category stays one

    with open_reader(path, options, Expected(names)) as reader:
        if reader.is_sparse:
            raise ValueError(
                f"{reader.name} is {reader.description}, whose rows have no named columns. "
                "Give it to olp train."
            )
        if reader.is_open_ended:
            reader.head()  # which finds the columns
        elif absent := [name for name in names if name not in reader.columns]:
            raise ValueError(f"{reader.name} lacks {some(absent)}. It has {some(reader.columns)}.")
        n_rows = 0
        with contextlib.closing(reader.chunks(Request(names or reader.columns))) as chunks:
            for chunk in (chunk for chunk in chunks if len(chunk.cells)):
                for key, row in () if names else chunk.unasked.items():
                    raise ValueError(
                        f"{chunk.place(row)}: the first rows lack the key {key!r}. List the keys "
                        "to read in columns=, with or without that one."
                    )
                frame = chunk.cells.to_pandas(types_mapper=dtype)
                frame.index += n_rows
                n_rows += len(frame)
                yield frame


@contextlib.contextmanager
def open_reader(path: str, options: ReadOptions, expected: Expected) -> Iterator[Reader]:
    if path != STDIN and os.path.isdir(path):
        yield ParquetReader(path)
        return
    file = sys.stdin.fileno() if path == STDIN else path
    with io.BufferedReader(io.FileIO(file, closefd=path != STDIN), _BUFFER) as raw:
        stream = _unpacked(name_of(path), raw)
        try:
            yield _reader(path, stream, options, expected)
        except ValueError:
            # Damage shows as odd rows long before the checksum at the end gives it away.
            for _ in range(_MAX_VERIFIED // _BUFFER):
                if not stream.packing or stream.is_pipe or not stream.binary.read(_BUFFER):
                    break
            raise


def _reader(path: str, stream: Stream, options: ReadOptions, expected: Expected) -> Reader:
    for signature, what in _FOREIGN.items():
        if re.match(signature, stream.opening):
            raise ValueError(f"{stream.name} is {what}")
    is_parquet = stream.opening.startswith(b"PAR1\x15")
    if is_parquet or stream.opening.startswith(b"ARROW1\0"):
        form = "Parquet" if is_parquet else "an Arrow file"
        if stream.packing:
            raise ValueError(f"{stream.name} is {stream.described(form)}. Unpack it first.")
        if is_pipe(path):
            raise ValueError(f"{stream.name} is {form}, which a pipe cannot carry. Name the file.")
        return ParquetReader(path) if is_parquet else ArrowReader(stream, is_file_format=True)
    if stream.opening.startswith(b"\xff\xff\xff\xff"):
        return ArrowReader(stream, is_file_format=False)
    source = TextSource(stream, options.encoding, expected)
    if not options.delimiter:
        if is_json(source.unread) or is_json(first := source.peek()):
            return JsonReader(source)
        if is_libsvm(first):
            return LibsvmReader(source, options)
        if not options.header and is_vowpal(first, expected.hashed):
            return VowpalReader(source, options)
    return DelimitedReader(source, options, expected)


def _unpacked(name: str, raw: "io.BufferedReader[Any]") -> Stream:
    # Python's bz2 takes a damaged later stream for the end of the file. Arrow's does not.
    packings: dict[str, tuple[bytes, Callable[[], Read]]] = {
        "gzip": (rb"\x1f\x8b", lambda: gzip.GzipFile(fileobj=raw).read1),
        "zstd": (rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18", lambda: pa.input_stream(raw, "zstd").read),
        "bzip2": (rb"BZh[1-9]1AY&SY", lambda: pa.input_stream(raw, "bz2").read),
        "lz4": (rb"\x04\x22\x4d\x18", lambda: pa.input_stream(raw, "lz4").read),
        "xz": (rb"\xfd7zXZ\x00", lambda: _XzStreams(raw).read),
        "zip": (rb"PK\x03\x04|PK\x05\x06", lambda: _only_member(name, raw).read),
    }
    for packing, (signature, unpack) in packings.items():
        if re.match(signature, raw.peek()):
            binary = io.BufferedReader(_Unpacking(name, packing, unpack), _BUFFER)
            return Stream(name, raw, binary, packing)
    return Stream(name, raw, raw, None)


class _Unpacking(io.RawIOBase):
    """Gives every library's errors the file's name."""

    def __init__(self, name: str, packing: str, unpack: Callable[[], Read]) -> None:
        self._name, self._packing, self._unpack = name, packing, functools.cache(unpack)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._unpack()(len(buffer))
        except (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
            raise ValueError(
                f"{self._name} is a cut-off or damaged {self._packing} file ({error}). "
                "Copy it again."
            ) from None
        buffer[: len(data)] = data
        return len(data)


class _XzStreams:
    """``lzma.open`` takes padding, or a damaged later stream, for the end of the file."""

    def __init__(self, raw: io.BufferedReader) -> None:
        self._raw, self._stream = raw, lzma.LZMADecompressor()

    def read(self, size: int) -> bytes:
        while True:
            data = b""
            if self._stream.eof:
                data = self._stream.unused_data
                while not (data := data.lstrip(b"\0")):
                    if not (data := self._raw.read1()):
                        return b""
                self._stream = lzma.LZMADecompressor(lzma.FORMAT_XZ)
            elif self._stream.needs_input and not (data := self._raw.read1()):
                raise EOFError("it ends inside a stream")
            if piece := self._stream.decompress(data, size):
                return piece


def _only_member(name: str, raw: io.BufferedReader) -> IO[bytes]:
    if not raw.seekable():
        raise ValueError(f"{name} is a zip file, which a pipe cannot carry. Name the file.")
    archive = zipfile.ZipFile(raw)
    names = [n for n in archive.namelist() if not re.search(r"(^|/)\.[^/]*$|^__MACOSX/|/$", n)]
    if {"xl/workbook.xml", "[Content_Types].xml", "META-INF/manifest.xml"} & set(names):
        raise ValueError(f"{name} is an Excel workbook or another office document, {_EXPORT}")
    if len(names) != 1:
        raise ValueError(
            f"{name} holds {len(names)} files{': ' * bool(names)}{some(names)}. olp reads a zip "
            "of one file. Unpack it, and name the files to read."
        )
    if min(member.header_offset for member in archive.infolist()):  # zipfile sees only the last
        raise ValueError(f"{name} is several files joined into one. Name them one by one.")
    try:
        return archive.open(names[0])
    except RuntimeError:
        raise ValueError(
            f"{name} has a password or an unusual compression. Unpack it first."
        ) from None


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
