"""JSON Lines, a JSON array of records, and records that follow each other in any layout."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from olp._readers.base import Chunk, Request, check_width, flattened, selected
from olp._readers.text import TextBlock, TextReader, TextSource
from olp._tables.values import find_columns, shown

_BLOCK_CELLS, _MAX_CELLS = 2**22, 2**27
_SAMPLE_RECORDS = 1000
_EXACT = 2**53
_MAX_DEPTH = 100
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_REMARK = r"(?:#|//|```).*\n"  # a comment, or the fence around text that was copied from a page
_OPENING = re.compile(rf'((?:\s|{_REMARK})*+)(\{{\s*["}}]|\[\s*[][{{"])')
_NO_RECORD = re.compile(rf"\s*+(?:{_REMARK})?")
_TELLING = re.compile(r"\}|[^{[,:\s][ \t]*\n")  # shows whether a record is a line
_BETWEEN = re.compile(rf"(?:[][\s,]++|{_REMARK})*+")
_FORM = 'Write each row as {"column": value, ...}.'
_DECODER = json.JSONDecoder()

JsonRecord = dict[str, Any]
Keys = tuple[str, ...]  # from a record down to a value


def is_json(text: str) -> bool:
    return bool(_OPENING.match(text))


class JsonReader(TextReader):
    """Python's parser says what records mean. Arrow's reads blocks that hold no new key or type.

    Left to find the types, Arrow's would make dates of some strings and round long ids.
    """

    is_open_ended = True

    def __init__(self, source: TextSource) -> None:
        super().__init__(source)
        above, opening = _OPENING.match(source.unread).groups()  # type: ignore[union-attr]
        self._is_array = opening[0] == "["
        if self._is_array and opening[-1] in '["':
            raise ValueError(
                f"{self.name} is a JSON array of something other than records. {_FORM}"
            )
        self._take(above, above)
        while not (source.is_spent or _TELLING.search(source.unread)):
            source.read_on()
        self._is_lines = not self._is_array and _is_lines(source.unread)
        if not self._is_lines:
            self._unit, self._line = "record", 1
        self.description = source.stream.described("JSON Lines" if self._is_lines else "JSON")
        self._schema: pa.Schema | None = None
        self.columns = list(
            {".".join(keys): None for keys, _ in _by_key(enumerate(self._sample()))}
        )
        check_width(self.name, len(self.columns))
        source.max_lines = min(source.max_lines, _BLOCK_CELLS // max(1, len(self.columns)))

    def _sample(self) -> list[JsonRecord]:
        """The first records that can be read. The others are reported in their turn."""
        source, records = self._source, []
        if self._is_lines:
            lines = source.peek().split("\n", _SAMPLE_RECORDS)[:-1]
        else:
            while not (source.is_spent or any(_spans(source.unread)) or self._flaw(source.unread)):
                source.read_on()
            lines = [source.unread[span] for span in islice(_spans(source.unread), _SAMPLE_RECORDS)]
        for line in lines:
            with contextlib.suppress(ValueError):
                records.append(self._decoded(line, 0))
        return records

    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        head = super().head(enough)
        self.columns = head.cells.column_names
        return head

    def _whole_records(self, text: str) -> tuple[str, str]:
        if self._is_lines:
            return super()._whole_records(text)
        spans = list(_spans(text[: text.rfind("}") + 1]))
        lines = "".join(text[span].replace("\n", " ") + "\n" for span in spans)
        return text[: spans[-1].stop] if spans else "", lines

    def _flaw(self, rest: str) -> str | None:
        if self._is_lines:
            return None
        start = _next_record(rest, 0)
        # Text that stops at a brace cannot stop inside a number or a word.
        text = rest[start : rest.rfind("}") + 1]
        try:
            _DECODER.raw_decode(text)
        except (ValueError, RecursionError) as error:
            if text and "Unterminated" not in str(error) and getattr(error, "pos", 0) < len(text):
                return _not_json(error)
        is_closed = not self._is_array or "]" in rest
        if self._source.has_ended and (start < len(rest) or not is_closed):
            return "the JSON is cut off. Export it again."
        return None

    def _parse(self, block: TextBlock, request: Request | None) -> Chunk:
        def place(row: int) -> str:
            return self._place(_lines(block)[row][0])

        cells = self._like_the_last(block.text) if request else None
        if cells is None:
            cells = self._read_slowly(block, None if request else self.n_head_rows)
        if request is None:
            return Chunk(cells, place, block.mark, block.progress)
        columns, asked = _respelled(cells, request.columns), set(request.columns)
        unasked = {
            name: pc.index(column.is_valid(), True).as_py()
            for name, column in columns.items()
            if name not in asked
            and column.null_count < len(column)
            and not pa.types.is_nested(column.type)
        }
        names = [*request.columns, *(unasked if request.with_unasked else ())]
        cells = selected(pa.table(columns), names)
        return Chunk(cells, place, block.mark, block.progress, unasked=unasked)

    def _like_the_last(self, text: str) -> pa.Table | None:
        n_lines = text.count("\n")
        if self._schema is None or not text.startswith("{") or text.count("}\n{") != n_lines - 1:
            return None
        data = text.encode()
        with contextlib.suppress(pa.ArrowException):
            cells = flattened(
                arrow_json.read_json(
                    pa.BufferReader(data),
                    arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
                    arrow_json.ParseOptions(self._schema, unexpected_field_behavior="error"),
                )
            )
            floats = [column for column in cells.columns if column.type == "double"]
            exact = all((pc.max(pc.abs(column)).as_py() or 0) < _EXACT for column in floats)
            return cells if exact and len(cells) == n_lines else None
        return None

    def _read_slowly(self, block: TextBlock, n_rows: int | None) -> pa.Table:
        """A column for each key of the block, with its values in the first ``n_rows``."""
        records = [self._decoded(line, number) for number, line in _lines(block)]
        found = dict(_by_key(enumerate(records)))
        if len(found) * len(records) > _MAX_CELLS:
            raise ValueError(
                f"{self.name} has {len(found):,} different keys in {len(records):,} records, too "
                'many for a table. Write names as values, as in {"item": "a17"}.'
            )
        check_width(self.name, len(found))
        n_rows = len(records[:n_rows])
        columns: dict[str, pa.Array] = {}
        types: dict[Keys, pa.DataType] = {}
        for keys, values in found.items():
            name, column = ".".join(keys), _column(values, n_rows)
            columns[name] = _merged(columns[name], column) if name in columns else column
            types[keys] = column.type
        self._schema = pa.schema(_fields(types)) if len(types) == len(columns) else None
        return pa.table(columns or {"": pa.nulls(n_rows)})

    def _decoded(self, line: str, number: int) -> JsonRecord:
        try:
            record = json.loads(line.strip().removeprefix("\ufeff"))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{self._place(number)}: {_not_json(error)}") from None
        if not isinstance(record, dict):
            raise ValueError(f"{self._place(number)}: {shown(line)} is not a record. {_FORM}")
        if line.count("{") + line.count("[") > _MAX_DEPTH and _is_too_deep(record):
            raise ValueError(
                f"{self._place(number)}: it is too deep. olp's limit is {_MAX_DEPTH} levels."
            )
        return record


def _is_lines(text: str) -> bool:
    line, _, below = text.partition("\n")
    line = line.rstrip()
    try:
        return _DECODER.raw_decode(line)[1] == len(line)
    except (ValueError, RecursionError):  # a bad line, unless the record goes on below
        goes_on = line.endswith(("{", "[", ",", ":")) or below.lstrip().startswith((",", "}"))
        return not goes_on or (below.startswith("{") and not line.endswith(("[", ":")))


def _lines(block: TextBlock) -> list[tuple[int, str]]:
    """Those that should be records, with their numbers."""
    lines = enumerate(block.text.split("\n"), block.first_line)
    return [
        (at, line) for at, line in lines if line[:1] == "{" or not _NO_RECORD.fullmatch(f"{line}\n")
    ]


def _next_record(text: str, at: int) -> int:
    return _BETWEEN.match(text, at).end()  # type: ignore[union-attr]  # it may match nothing


def _spans(text: str) -> Iterator[slice]:
    """Where each record stands, up to the first that is unfinished or bad."""
    at = 0
    with contextlib.suppress(ValueError, RecursionError):
        while (start := _next_record(text, at)) < len(text):
            at = _DECODER.raw_decode(text, start)[1]
            yield slice(start, at)


def _not_json(error: Exception) -> str:
    cause = str(getattr(error, "msg", "it is too deep or too long")).removesuffix(" at")
    return f"this is not JSON ({cause}). Mend or remove it."


def _is_too_deep(record: JsonRecord) -> bool:
    """Arrow's memory grows steeply with the depth, and a newer Python parses almost any."""
    level: list[Any] = [record]
    for _ in range(_MAX_DEPTH):
        inner = chain.from_iterable(one.values() if type(one) is dict else one for one in level)
        level = [value for value in inner if type(value) in (dict, list)]
    return bool(level)


def _by_key(
    records: Iterable[tuple[int, JsonRecord]], above: Keys = ()
) -> Iterator[tuple[Keys, dict[int, Any]]]:
    """Each key's values, by row. A record inside a record gives its own keys instead."""
    found: dict[str, dict[int, Any]] = defaultdict(dict)
    for row, record in records:
        for key, value in record.items():
            found[key][row] = value
    for key, values in found.items():
        if dict in set(map(type, values.values())):
            yield from _by_key(
                (one for one in values.items() if type(one[1]) is dict), (*above, key)
            )
            values = {row: v for row, v in values.items() if v is not None and type(v) is not dict}
        if values:
            yield (*above, key), values


def _column(values: dict[int, Any], n_rows: int) -> pa.Array:
    """Of the first rows. A rare key costs no step of Python for the rows that lack it."""
    rows = np.fromiter(values, np.int64)
    rows = rows[rows < n_rows]
    column = _array(list(islice(values.values(), len(rows))))
    if len(rows) == n_rows:
        return column
    positions = np.full(n_rows, -1)
    positions[rows] = np.arange(len(rows))
    return column.take(pa.array(positions, mask=positions < 0))


def _array(values: list[Any]) -> pa.Array:
    """Mixed types become text, and so do integers that a float or an int64 would round."""
    types = set(map(type, values)) - {type(None)}
    if not types:
        return pa.nulls(len(values))
    with contextlib.suppress(pa.ArrowException, OverflowError, UnicodeError):
        if list in types:
            return pa.array(values)
        if len(types) == 1 or types == {int, float}:
            return pa.array(values, _TYPES.get(float if float in types else types.pop()))
    texts = (v if v is None or type(v) is str else json.dumps(v) for v in values)
    return pa.array([text and text.encode(errors="replace").decode() for text in texts])


def _merged(first: pa.Array, second: pa.Array) -> pa.Array:
    pairs = zip(first.to_pylist(), second.to_pylist(), strict=True)
    return _array([other if one is None else one for one, other in pairs])


def _fields(types: dict[Keys, pa.DataType]) -> list[tuple[str, pa.DataType]]:
    """Nested again, as Arrow's parser wants them."""
    inner: dict[str, dict[Keys, pa.DataType]] = {}
    for keys, kind in types.items():
        inner.setdefault(keys[0], {})[keys[1:]] = kind
    return [(key, its[()] if () in its else pa.struct(_fields(its))) for key, its in inner.items()]


def _respelled(cells: pa.Table, wanted: Sequence[str]) -> dict[str, pa.Array]:
    """A key stands for one that differs only in case or blanks, unless a record has both."""
    columns = dict(zip(cells.column_names, cells.columns, strict=True))
    exact = set(wanted)
    others = [key for key in columns if key not in exact]
    for key, at in zip(others, find_columns(others, wanted), strict=True):
        if at is None:
            continue
        name, column = wanted[at], columns[key]
        if name not in columns:
            columns[name] = columns.pop(key)
        elif not pc.any(pc.and_(column.is_valid(), columns[name].is_valid())).as_py():
            columns[name] = _merged(columns[name], columns.pop(key))
    return columns
