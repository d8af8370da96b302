"""A file or a pipe, gzipped or not, as blocks of whole lines."""

import gzip
import io
import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO

from olp._tables.table import InputChanged, Mark

MAX_RECORD = 2**25  # characters
_PIECE = 2**16
_BLOCK_SIZE = 2**22
_MIN_LINES, _MAX_LINES = 512, 2**15


@dataclass
class Block:
    text: str
    first_line: int
    mark: Mark
    progress: float


class TextSource:
    """Blocks depend on the text alone, so a later run finds the same ones."""

    def __init__(self, name: str, raw: io.BufferedReader, encoding: str | None) -> None:
        self.name, self._raw = name, raw
        self.size = os.fstat(raw.fileno()).st_size if raw.seekable() else 0
        self.gzipped = raw.peek(2)[:2] == b"\x1f\x8b"
        binary: IO[bytes] = gzip.GzipFile(fileobj=raw) if self.gzipped else raw  # type: ignore[assignment]
        self._encoding = encoding or "utf-8"
        self._stream = io.TextIOWrapper(binary, encoding=self._encoding)
        self.first = self._read().removeprefix("\ufeff")
        if not self.first.strip():
            raise ValueError(f"{name} is empty. Check the export that made it.")

    def blocks(self) -> Iterator[Block]:
        text, line, number, checksum = self.first, 1, 0, 0
        while text:
            checksum = zlib.crc32(text.encode(), checksum)
            progress = self._raw.tell() / self.size if self.size else 0.0
            yield Block(text, line, Mark(number, checksum), progress)
            line, number = line + text.count("\n"), number + 1
            text = self._read()

    def close(self) -> None:
        self._raw.close()

    def _read(self) -> str:
        pieces, size, n_lines = [], 0, 0
        while n_lines < _MAX_LINES and size < (MAX_RECORD if n_lines < _MIN_LINES else _BLOCK_SIZE):
            piece = self._read_piece()
            if not piece:
                break
            pieces.append(piece)
            size, n_lines = size + len(piece), n_lines + piece.count("\n")
        return "".join(pieces)

    def _read_piece(self) -> str:
        try:
            piece = self._stream.read(_PIECE)
            rest = self._stream.readline(MAX_RECORD) if piece else ""
        except UnicodeError:
            raise ValueError(
                f"{self.name} is not {self._encoding} text. Name its encoding, as in --encoding "
                "cp1252 or --encoding utf-16; save a workbook as CSV first."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(
                f"{self.name} is a cut-off or damaged gzip file ({error}). Copy it again."
            ) from None
        if len(rest) == MAX_RECORD:
            raise ValueError(
                f"{self.name} has a line of over {MAX_RECORD:,} characters, olp's limit. "
                "Check that it is a table."
            )
        text = piece + rest
        return text if not text or text.endswith("\n") else text + "\n"


def skip_to(blocks: Iterable[Block], start: Mark | None, name: str) -> Iterator[Block]:
    """The blocks from the marked one on, having checked that all up to there is unchanged."""
    for block in blocks:
        if start is not None and block.mark.start < start.start:
            continue
        if start is not None and block.mark != start:
            break
        start = None
        yield block
    if start is not None:
        raise InputChanged(name)
