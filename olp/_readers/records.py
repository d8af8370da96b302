"""JSON Lines, a JSON array of records, and records that follow each other in any layout."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import json as arrow_json

from olp._base.wording import note, some
from olp._readers.base import Chunk, Request, check_width, flattened, selected
from olp._readers.text import MAX_RECORD, TextBlock, TextReader, TextSource
from olp._tables.values import find_columns, fold, shown

OPENINGS = ('{"', "{}", "[{", "[]", "[[", '["')
_BLOCK_CELLS = 2**22
_EXACT = 2**53
_MAX_DEPTH = 100
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_BETWEEN = re.compile(r"[\s,]*+(?:\][\s,]*+)?(?:\[\s*+\]?[\s,]*+)*+")
_FORM = 'Write each row as {"column": value, ...}.'
_DECODER = json.JSONDecoder()

Records = list[dict[str, Any]]


class JsonReader(TextReader):
    """Python's parser says what records mean. Arrow's reads blocks that hold no new key or type."""

    is_open_ended = True

    def __init__(self, source: TextSource) -> None:
        super().__init__(source)
        if source.opening in ("[[", '["'):
            raise ValueError(
                f"{self.name} is a JSON array of something other than records. {_FORM}"
            )
        source.separator = "}"  # an array may be one endless line
        first = source.peek()
        self._is_lines = source.opening[0] == "{" and _is_lines(first)
        self._unit = "line" if self._is_lines else "record"
        self.description = source.stream.described("JSON Lines" if self._is_lines else "JSON")
        self._schema: pa.Schema | None = None
        self._settled = False  # whether the caller has taken the first rows' keys for all
        if self._is_lines:
            source.separator, first = "\n", source.peek() if "\n" not in first else first
            first = first[: first.rfind("\n", 0, max(2**18, first.find("\n") + 1)) + 1]
        else:
            first = self._as_lines(first, 1, limit=1000)[0]
        self.columns = list(self._columns(self._decoded(first, 1)))
        source.max_lines = min(source.max_lines, _BLOCK_CELLS // max(1, len(self.columns)))

    def head(self, enough: Callable[[Chunk], bool] = lambda _: True) -> Chunk:
        head = super().head(enough)
        self.columns, self._settled = head.cells.column_names, True
        return head

    def _whole_records(self, blocks: Iterator[TextBlock]) -> Iterator[TextBlock]:
        return blocks if self._is_lines else self._one_a_line(blocks)

    def _one_a_line(self, blocks: Iterator[TextBlock]) -> Iterator[TextBlock]:
        rest, number, last = "", 1, ""
        for block in blocks:
            text, rest = self._as_lines(rest + block.text, number)
            last = block.text.rstrip()[-1:] or last
            if len(rest) > MAX_RECORD:
                break
            if text:
                yield replace(block, text=text, first_line=number)
                number += text.count("\n")
        if rest or (self._source.opening[0] == "[" and last != "]"):
            raise ValueError(
                f"{self.name}, record {number}: the JSON is cut off, or a record is over "
                f"{MAX_RECORD:,} characters, olp's limit. Export it again, with a record a row."
            )

    def _as_lines(self, text: str, number: int, limit: int | None = None) -> tuple[str, str]:
        """The whole records, one a line, and the unfinished one after them."""
        lines: list[str] = []
        at = 0
        while len(lines) != limit and (at := _BETWEEN.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            try:
                end = _DECODER.raw_decode(text, at)[1]
            except (ValueError, RecursionError) as error:
                in_string = "Unterminated" in str(error)
                if in_string or getattr(error, "pos", 0) >= len(text.rstrip()):
                    break
                raise self._unreadable(number + len(lines), error) from None
            lines.append(text[at:end].replace("\n", " ") + "\n")
            at = end
        return "".join(lines), text[at:]

    def _parse(self, block: TextBlock, request: Request | None) -> Chunk:
        cells = self._like_the_last(block.text) if request else None
        if cells is None:
            records = self._decoded(block.text, block.first_line)
            columns = self._columns(records)
            cells = pa.table({name: _array(values) for name, values in columns.items()})
            self._learn_schema(cells, set(chain.from_iterable(records)))
            if request and self._settled:
                self._note_new_keys(cells, request)
            cells = cells if columns else pa.table({"": pa.nulls(len(records))})

        def place(row: int) -> str:
            filled = [at for at, line in enumerate(block.text.split("\n")) if line.strip()]
            return f"{self.name}, {self._unit} {block.first_line + filled[row]}"

        if request:
            cells = selected(_renamed(cells, request.columns), request.columns)
        return Chunk(cells, place, block.mark, block.progress)

    def _note_new_keys(self, cells: pa.Table, request: Request) -> None:
        known = set(map(fold, [*self.columns, *request.columns]))
        filled = (column.name for column in cells.schema if column.type != "null")
        if new := [name for name in filled if fold(name) not in known]:
            self._settled = False  # once is enough
            note(
                f"{self.name} has keys that its first rows lack, and they are left out: {some(new)}"
            )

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

    def _learn_schema(self, cells: pa.Table, top_keys: set[str]) -> None:
        tree: dict[str, Any] = {}
        for column in cells.schema:
            *parents, key = [column.name] if column.name in top_keys else column.name.split(".")
            branch = tree
            for parent in parents:
                if not isinstance(branch.get(parent), dict):
                    branch[parent] = {}
                branch = branch[parent]
            branch.setdefault(key, column.type)
        self._schema = pa.schema(_fields(tree))

    def _decoded(self, text: str, first_line: int) -> Records:
        records = []
        for number, line in enumerate(text.split("\n"), first_line):
            if line := line.strip().removeprefix("\ufeff"):
                try:
                    record = json.loads(line)
                except (ValueError, RecursionError) as error:
                    raise self._unreadable(number, error) from None
                if not isinstance(record, dict):
                    raise ValueError(
                        f"{self.name}, {self._unit} {number}: {shown(line)} is not a record. "
                        + _FORM
                    )
                if line.count("{") + line.count("[") > _MAX_DEPTH and _is_too_deep(record):
                    raise ValueError(
                        f"{self.name}, {self._unit} {number}: the record is too deep. olp's limit "
                        f"is {_MAX_DEPTH} levels."
                    )
                records.append(record)
        return records

    def _columns(self, records: Records, depth: int = 0) -> dict[str, list[Any]]:
        """The values under each name. A record inside a record gives names such as ``a.b``."""
        keys = dict.fromkeys(chain.from_iterable(records))
        check_width(self.name, len(keys))
        columns: dict[str, list[Any]] = {}
        for key in keys:
            values = [record.get(key) for record in records]
            found = {key: values}
            if depth < 32 and dict in set(map(type, values)):
                inner = self._columns([v if type(v) is dict else {} for v in values], depth + 1)
                found = {f"{key}.{name}": its for name, its in inner.items()}
                others = [None if type(value) is dict else value for value in values]
                found |= {key: others} if others.count(None) < len(others) else {}
            for name, its in found.items():
                if name in columns:
                    its = [b if a is None else a for a, b in zip(columns[name], its, strict=True)]
                columns[name] = its
            check_width(self.name, len(columns))
        return columns

    def _unreadable(self, number: int, error: Exception) -> ValueError:
        cause = str(getattr(error, "msg", "it is too deep or too long")).removesuffix(" at")
        return ValueError(
            f"{self.name}, {self._unit} {number}: this is not JSON ({cause}). Mend or remove it."
        )


def _is_lines(text: str) -> bool:
    line, newline, _ = text.lstrip().partition("\n")
    try:
        return not line[_DECODER.raw_decode(line)[1] :].strip()
    except (ValueError, RecursionError):
        return not newline or line.rstrip().endswith("}")


def _is_too_deep(record: dict[str, Any]) -> bool:
    """Arrow's memory grows steeply with the depth, and a newer Python parses almost any."""
    level: list[Any] = [record]
    for _ in range(_MAX_DEPTH):
        inner = chain.from_iterable(one.values() if type(one) is dict else one for one in level)
        level = [value for value in inner if type(value) in (dict, list)]
    return bool(level)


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


def _fields(tree: dict[str, Any]) -> list[tuple[str, pa.DataType]]:
    return [(k, pa.struct(_fields(v)) if isinstance(v, dict) else v) for k, v in tree.items()]


def _renamed(cells: pa.Table, wanted: Sequence[str]) -> pa.Table:
    """Keys match as columns do: exactly, or else but for case and blanks."""
    names = cells.column_names
    for name, position in zip(wanted, find_columns(wanted, cells.column_names), strict=True):
        if position is not None and names[position] not in wanted:
            names[position] = name
    return cells.rename_columns(names)
