"""Text, cut into blocks of whole lines, and what the readers of all text formats share.

Cutting before parsing gives line numbers, a place to resume from, pipes and any encoding on the
same path as files, and a second try at a block with an odd cell.
"""

import codecs
import io
import zlib
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, count

from olp._readers.base import Chunk, InputChanged, Mark, Reader, Request
from olp._readers.stream import Stream

MAX_RECORD = 2**25  # characters
# Format 1 checkpoints count blocks of these sizes.
_PIECE = 2**16
_BLOCK_SIZE = 2**22
_MIN_LINES, _MAX_LINES = 512, 2**15


@dataclass(frozen=True)
class TextBlock:
    text: str
    first_line: int
    number: int
    mark: Mark
    progress: float
    is_latest: bool  # a pipe has delivered nothing after it


class TextSource:
    """The blocks of a file depend on its text alone. A slow pipe's end with what has arrived."""

    def __init__(self, stream: Stream, encoding: str | None) -> None:
        self.name, self.stream = stream.name, stream
        self.separator, self.max_lines = "\n", _MAX_LINES
        self._encoding = encoding or "utf-8"
        decoder = codecs.getincrementaldecoder(self._encoding)()
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        self._unread: deque[str] = deque()
        self._has_ended, self._last = False, "\n"
        self.opening = ""  # the first two characters that show
        while len(self.opening) < 2 and (text := self._decoded()):
            self._unread.append(text)
            self.opening = (self.opening + "".join(text.lstrip("\ufeff").split(None, 2)))[:2]
        if not self.opening:
            raise ValueError(f"{self.name} is empty. Check the export that made it.")

    def peek(self) -> str:
        """The first block's text, which stays to be read."""
        pieces = self._pieces(hurry=True)[0]
        self._unread.extendleft(reversed(pieces))
        return "".join(pieces).removeprefix("\ufeff")

    def blocks(self, marked: Mark | None = None) -> Iterator[TextBlock]:
        """One of them is cut just as the ``marked`` one was."""
        offset, line, checksum = 0, 1, 0
        for number in count():
            is_latest = False
            if marked is not None and marked.stop is not None and offset < marked.stop:
                size = min(marked.start - offset, _BLOCK_SIZE)
                text = self._piece((size if size > 0 else marked.stop - offset) - 1)
                n_lines = text.count(self.separator)
            else:
                counted = marked is not None and marked.stop is None and number <= marked.start
                pieces, n_lines = self._pieces(hurry=not counted)
                text = "".join(pieces)
            if not text:
                return
            if self.stream.is_pipe:
                following = self._piece(0, hurry=True, may_wait=False)
                self._unread.extendleft([following] if following else [])
                is_latest = not following and not self._has_ended
            start, offset = offset, offset + len(text)
            text = text if number else text.removeprefix("\ufeff")
            checksum = zlib.crc32(text.encode(), checksum)
            mark = Mark(start, checksum, offset)
            yield TextBlock(text, line, number, mark, self.stream.progress, is_latest)
            line += n_lines

    def _pieces(self, hurry: bool) -> tuple[list[str], int]:
        """A block and its number of lines; with no hurry, exactly as format 1 cut it."""
        pieces: list[str] = []
        size = n_lines = 0
        max_lines, wide = (self.max_lines, _BLOCK_SIZE) if hurry else (_MAX_LINES, MAX_RECORD)
        while n_lines < max_lines and size < (wide if n_lines < _MIN_LINES else _BLOCK_SIZE):
            piece = self._piece(_PIECE, hurry, may_wait=not size)
            if not piece:
                break
            pieces.append(piece)
            size, n_lines = size + len(piece), n_lines + piece.count(self.separator)
            if len(piece) <= _PIECE:  # the input ran dry
                break
        return pieces, n_lines

    def _piece(self, size: int, hurry: bool = False, may_wait: bool = True) -> str:
        """``size`` characters and the rest of the line; in a hurry, the lines that have come."""
        parts: list[str] = []
        n_taken, end = 0, 0
        while n_taken <= size + MAX_RECORD:
            if hurry and (end or not may_wait) and not self._unread and not self.stream.has_more():
                break
            text = self._unread.popleft() if self._unread else self._decoded()
            if not text:
                return "".join(parts)
            parts.append(text)
            enough = text.find(self.separator, max(0, size - n_taken)) + 1
            if last := enough or text.rfind(self.separator) + 1:
                end = n_taken + last
            n_taken += len(text)
            if enough:
                break
        else:
            raise ValueError(
                f"{self.name} has a line of over {MAX_RECORD:,} characters, olp's limit. "
                "Check that it is a table."
            )
        text = "".join(parts)
        if end < n_taken:
            self._unread.appendleft(text[end:])
        return text[:end]

    def _decoded(self) -> str:
        """More text, with every line ended by a line feed. Nothing means the end."""
        text = ""
        while not text and not self._has_ended:
            data = self.stream.read()
            self._has_ended = not data
            text = self._decode(data)
            self._last = text[-1:] or self._last
            text += "\n" * (self._has_ended and self._last != "\n")
        return text

    def _decode(self, data: bytes) -> str:
        try:
            return self._decoder.decode(data, final=not data)
        except UnicodeError:
            wide = self.stream.opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            raise ValueError(
                f"{self.name} is not {self._encoding} text. Name its encoding, as in --encoding "
                f"{'utf-16' if wide else 'cp1252'}."
            ) from None


class TextReader(Reader):
    """A format says how a block is parsed and, if records span lines, where blocks end."""

    n_parsers = 1

    def __init__(self, source: TextSource) -> None:
        self.name, self._source = source.name, source
        self._held: deque[TextBlock] = deque()
        self._rest: Iterator[TextBlock] | None = None

    @abstractmethod
    def _parse(self, block: TextBlock, request: Request | None) -> Chunk:
        """With no request, every column as it is written."""

    def _whole_records(self, blocks: Iterator[TextBlock]) -> Iterator[TextBlock]:
        return blocks

    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        self._rest = self._whole_records(self._source.blocks())
        n_lines = size = 0
        for block in self._rest:
            self._held.append(block)
            n_lines, size = n_lines + block.text.count("\n"), size + len(block.text)
            if n_lines >= self.n_head_rows or size >= MAX_RECORD:
                break
            if block.is_latest and enough(head := self._parse_held()):
                return head
        return self._parse_held()

    def _parse_held(self) -> Chunk:
        n_rows = self.n_head_rows
        first = self._held[0] if self._held else TextBlock("", 1, 0, Mark(0), 0.0, False)
        head = self._parse(replace(first, text="".join(one.text for one in self._held)), None)
        features = None if head.features is None else head.features[:n_rows]
        return replace(head, cells=head.cells[:n_rows], features=features)

    def chunks(self, request: Request, start: Mark | None = None) -> Generator[Chunk, None, None]:
        """Later blocks are read and parsed on other threads while the caller works on this one."""
        held = (self._held.popleft() for _ in range(len(self._held)))
        unread = chain(held, self._rest or self._whole_records(self._source.blocks(start)))
        pending: deque[Future[Chunk]] = deque()
        blocks = _skip_to(unread, start, self.name)
        with ThreadPoolExecutor(1) as cutter, ThreadPoolExecutor(self.n_parsers) as parsers:
            # A thread that waits for a pipe could not be stopped.
            is_pipe = self._source.stream.is_pipe
            for n_before, block in enumerate(blocks if is_pipe else _ahead(blocks, cutter)):
                pending.append(parsers.submit(self._parse, block, request))
                # Parsing gets ahead by degrees, since the caller may want only a few chunks.
                n_ahead = 0 if block.is_latest else min(n_before // 2, self.n_parsers)
                while len(pending) > n_ahead:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()


def _ahead(blocks: Iterator[TextBlock], thread: ThreadPoolExecutor) -> Iterator[TextBlock]:
    def read() -> TextBlock | None:
        return next(blocks, None)

    following = thread.submit(read)
    while (block := following.result()) is not None:
        following = thread.submit(read)
        yield block


def _skip_to(blocks: Iterable[TextBlock], start: Mark | None, name: str) -> Iterator[TextBlock]:
    """The blocks from the marked one on, having checked that all up to there is unchanged."""
    for block in blocks:
        if start is not None:
            mark = Mark(block.number, block.mark.checksum) if start.stop is None else block.mark
            if mark.start < start.start:
                continue
            if mark != start:
                break
        start = None
        yield block
    if start is not None:
        raise InputChanged(name)
