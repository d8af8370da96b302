"""Text, cut into blocks of whole records, and what the readers of all text formats share.

Cutting before parsing gives line numbers, a place to resume from, pipes and any encoding on the
same path as files, and a second try at a block with an odd cell.
"""

import codecs
import contextlib
import io
import os
import select
import time
import zlib
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain

import pyarrow as pa

from olp._readers.base import (
    Chunk,
    Expected,
    InputChanged,
    Mark,
    Reader,
    Request,
    Stream,
    ahead,
    selected,
)

MAX_RECORD = 2**25  # characters
_PIECE = 2**16  # bytes read at a time
_BLOCK_SIZE, _MAX_LINES = 2**22, 2**15
_BRISK = 2e6  # bytes a second; a pipe this fast is given time to fill whole blocks
_TOO_LONG = "a record is over {:,} characters, olp's limit. Check that the file is a table."


@dataclass(frozen=True)
class TextBlock:
    text: str
    first_line: int
    mark: Mark
    progress: float
    fault: str | None = None


class TextSource:
    """``unread`` is the text from ``offset`` on that has arrived. Each line ends in a line feed."""

    def __init__(self, stream: Stream, encoding: str | None, expected: Expected) -> None:
        self.name, self.stream, self.is_lenient = stream.name, stream, expected.lenient
        self.unread, self.offset, self.checksum, self.has_ended = "", 0, 0, False
        self.max_lines = _MAX_LINES
        self._credit = self._patience = expected.patience
        self._encoding, self._last = encoding or "utf-8", "\n"
        errors = "surrogateescape" if self.is_lenient else "strict"  # for `check_letters` to find
        decoder = codecs.getincrementaldecoder(self._encoding)(errors)
        self._decoder = io.IncrementalNewlineDecoder(decoder, translate=True)
        n_letters = 0  # two of them show whether this is JSON
        while n_letters < 2 and not self.is_spent:
            self.read_on()
            n_letters = len("".join(self.unread.lstrip("\ufeff").split(None, 2)))
        if not n_letters:
            raise ValueError(f"{self.name} is empty. Check the export that made it.")
        self.check_letters(self.unread.partition("\n")[0], self.name)
        if self.unread[0] == "\ufeff":
            self.unread, self.offset = self.unread[1:], 1

    @property
    def is_spent(self) -> bool:
        """Whether no more may be read until some is taken."""
        return self.has_ended or len(self.unread) > MAX_RECORD

    def peek(self) -> str:
        """The first lines, which stay to be read."""
        while "\n" not in self.unread:
            if self.is_spent:
                raise ValueError(f"{self.name}, line 1: {_TOO_LONG.format(MAX_RECORD)}")
            self.read_on()
        return whole_lines(self.unread)

    def end_of_line(self, place: int) -> int:
        """Of the line that has this place, or else of the text."""
        if (at := place - self.offset) < 0:
            return self.offset
        while not (end := self.unread.find("\n", at) + 1) and not self.has_ended:
            self.read_on()
        return self.offset + (end or len(self.unread))

    def take(self, text: str) -> Mark:
        """Go past this text, with which ``unread`` starts."""
        start, self.checksum = self.offset, self.checksum_after(text)
        self.unread, self.offset = self.unread[len(text) :], start + len(text)
        return Mark(start, self.checksum, self.offset)

    def checksum_after(self, text: str) -> int:
        return zlib.crc32(text.encode(errors="replace"), self.checksum)

    def read_on(self) -> None:
        """Add a block's worth to ``unread``. Of a slow pipe, add what comes at first."""
        pieces = [first := self._decoded()]
        n_records = first.count("\n") or first.count("}") or 1  # JSON may be one endless line
        size = len(first) * self.max_lines // n_records
        room = min(size, _BLOCK_SIZE, MAX_RECORD - len(self.unread)) - len(first)
        while room > 0 and not self.has_ended and self.has_more():
            pieces.append(self._decoded())
            room -= len(pieces[-1])
        self.unread = "".join([self.unread, *pieces])

    def has_more(self) -> bool:
        """Whether reading would return soon. Windows cannot tell, so there a pipe is awaited."""
        if not self.stream.is_pipe or os.name != "posix":
            return True
        before = time.monotonic()
        ready = select.select([self.stream.raw], [], [], self._credit)[0]
        self._credit = max(0.0, self._credit - (time.monotonic() - before))
        return bool(ready)

    def check_letters(self, text: str, place: str) -> None:
        try:
            text.encode()
        except UnicodeError:
            raise self._not_text(place) from None

    def _decoded(self) -> str:
        data = self.stream.binary.read1(_PIECE)
        self.has_ended = not data
        self._credit = min(self._patience, self._credit + len(data) / _BRISK)
        try:
            text = self._decoder.decode(data, final=self.has_ended)
        except UnicodeError:
            raise self._not_text(self.name) from None
        self._last = text[-1:] or self._last
        return text + "\n" * (self.has_ended and self._last != "\n")

    def _not_text(self, place: str) -> ValueError:
        is_wide = self.stream.opening.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if b"\0" in self.stream.opening and not is_wide:
            return ValueError(
                f"{place} is not {self._encoding} text, Parquet or Arrow. Save it as one of "
                "those, or name its encoding with --encoding."
            )
        return ValueError(
            f"{place} is not {self._encoding} text. Name its encoding, as in --encoding "
            f"{'utf-16' if is_wide else 'cp1252'}."
        )


class TextReader(Reader):
    """A format says how a block is parsed and, if records span lines, where they end."""

    n_parsers = 1
    _unit = "line"

    def __init__(self, source: TextSource) -> None:
        self.name, self._source = source.name, source
        self._line = 1  # the number of the source's first unread line
        self._held: deque[TextBlock] = deque()
        self._rest = self._blocks()

    @abstractmethod
    def _parse(self, block: TextBlock, request: Request | None) -> Chunk:
        """With no request, every column as it is written."""

    def _whole_records(self, text: str) -> tuple[str, str]:
        """The whole records that the text starts with: as written, and as ``_parse`` takes them."""
        return (whole_lines(text),) * 2

    def _flaw(self, rest: str) -> str | None:
        """Why text that starts with no whole record never will. None, if more text may help."""
        return None

    def _place(self, line: int) -> str:
        return f"{self.name}, {self._unit} {line}"

    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        n_lines = size = 0
        for block in self._rest:
            if block is None:
                if self._held and enough(head := self._parse_held()):
                    return head
                continue
            self._held.append(block)
            n_lines, size = n_lines + block.text.count("\n"), size + len(block.text)
            if n_lines >= self.n_head_rows or size >= MAX_RECORD:
                break
        return self._parse_held()

    def _parse_held(self) -> Chunk:
        first = self._held[0] if self._held else TextBlock("", self._line, Mark(0), 0.0)
        head = self._parse(replace(first, text="".join(one.text for one in self._held)), None)
        features = None if head.features is None else head.features[: self.n_head_rows]
        return replace(head, cells=head.cells[: self.n_head_rows], features=features)

    def chunks(self, request: Request, start: Mark | None = None) -> Generator[Chunk, None, None]:
        """Later blocks are read and parsed on other threads while the caller works on this one."""
        if start is not None:
            span = (start.start, start.stop) if start.stop else self._standard_block(start.start)
            self._held.append(self._marked(*span, start.checksum))
        held = (self._held.popleft() for _ in range(len(self._held)))
        blocks = ahead(chain(held, self._rest), self._source.stream.is_pipe)
        pending: deque[Future[list[Chunk]]] = deque()
        with contextlib.closing(blocks), ThreadPoolExecutor(self.n_parsers) as parsers:
            for n_before, block in enumerate(chain(blocks, [None])):
                if block is not None:
                    pending.append(parsers.submit(self._chunks_of, block, request))
                # Parsing gets ahead by degrees, since the caller may want only a few chunks.
                n_ahead = 0 if block is None else min(n_before // 2, self.n_parsers)
                while len(pending) > n_ahead:
                    yield from pending.popleft().result()

    def _chunks_of(self, block: TextBlock, request: Request) -> list[Chunk]:
        """One chunk. If lenient, a bad block is halved until each bad record stands alone."""
        if not self._source.is_lenient:
            return [self._parse(block, request)]
        chunks, parts = [], [block]
        while parts:
            part = parts.pop()
            text, line = part.text, part.first_line
            try:
                if part.fault:
                    raise ValueError(part.fault)
                self._source.check_letters(text, self._place(line))
                chunks.append(self._parse(part, request))
            except ValueError as error:
                starts = (self._whole_records(text[:end])[0] for end in (len(text) // 2, -1))
                if half := next(filter(None, starts), ""):
                    rest = replace(part, text=text[len(half) :], first_line=line + half.count("\n"))
                    parts += [rest, replace(part, text=half)]
                else:
                    no_rows = selected(pa.table({}), request.columns)
                    chunks.append(Chunk(no_rows, str, part.mark, part.progress, fault=str(error)))
        return chunks

    def _blocks(self) -> Iterator[TextBlock | None]:
        """None says that a pipe has run dry, and the next block may be long in coming."""
        source = self._source
        while True:
            if block := self._cut(source.unread):
                yield block
            elif flaw := self._flaw(source.unread):
                fault = f"{self._place(self._line)}: {flaw}"
                if not source.is_lenient or self._unit != "line":
                    raise ValueError(fault)
                line = source.unread[: source.unread.index("\n") + 1]
                yield replace(self._take(line, line), fault=fault)
            elif source.has_ended:
                return
            elif source.is_spent:
                raise ValueError(f"{self._place(self._line)}: {_TOO_LONG.format(MAX_RECORD)}")
            else:
                if not source.has_more():
                    yield None
                source.read_on()

    def _cut(self, text: str) -> TextBlock | None:
        written, records = self._whole_records(text)
        return self._take(written, records) if written else None

    def _take(self, written: str, records: str) -> TextBlock:
        first_line, self._line = self._line, self._line + records.count("\n")
        mark = self._source.take(written)
        return TextBlock(records, first_line, mark, self._source.stream.progress)

    def _standard_block(self, number: int) -> tuple[int, int]:
        """Where it starts and stops. Stored marks rely on these sizes."""
        source, start, stop, n_lines = self._source, 0, 0, self._line - 1
        for _ in range(number + 1):
            self._cut(source.unread[: max(0, stop - source.offset)])
            start = stop
            while n_lines < 2**15 and stop - start < (2**25 if n_lines < 512 else 2**22):
                before, stop = stop, source.end_of_line(stop + 2**16)
                if stop == before:
                    break
                first = max(0, before - source.offset)
                n_lines += source.unread.count("\n", first, stop - source.offset)
            n_lines = 0
        return start, stop

    def _marked(self, start: int, stop: int, checksum: int) -> TextBlock:
        """Skip to the marked block, and check that all up to its end is unchanged."""
        source = self._source
        while True:
            self._cut(source.unread[: max(0, start - source.offset)])
            if source.offset + len(source.unread) >= stop or source.has_ended:
                break
            if start - source.offset > len(source.unread) > MAX_RECORD:
                break
            source.read_on()
        text = source.unread[: stop - source.offset]
        if (source.offset + len(text), source.checksum_after(text)) != (stop, checksum):
            raise InputChanged(self.name)
        return self._take(*self._whole_records(text))


def whole_lines(text: str) -> str:
    return text[: text.rfind("\n") + 1]
