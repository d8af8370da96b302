"""How the chunks of an input become a model's rows, with their labels, queries and weights."""

import contextlib
import shlex
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa

from olp._base.types import Array
from olp._base.wording import flag, note, some
from olp._command.arguments import KIND_FLAGS, Flags
from olp._command.record import Schema, label_name
from olp._readers.base import Chunk, Expected, Mark, Reader, ReadOptions, Request, selected
from olp._readers.delimited import DelimitedReader
from olp._readers.opening import is_pipe, open_reader
from olp._readers.sparse import VowpalReader
from olp._tables import arrays
from olp._tables.arrays import Column, distinct
from olp._tables.columns import Options
from olp._tables.conventions import can_read, sole_readings
from olp._tables.pieces import cut
from olp._tables.records import resembles
from olp._tables.values import CellError, Notation, find_columns, shown, written

RowNamer = Callable[[int], str]
Reading = Callable[[str, Mark | None], Generator[Chunk, None, None]]


@dataclass
class FileRows:
    """A chunk as an estimator takes it."""

    X: Any  # an Arrow table, or a matrix
    place: RowNamer
    y: Array | None = None
    qid: Array | None = None
    weight: Array | None = None
    labels: Array | None = None  # as the file names them, if ``y`` has two classes in their place
    other: Any = None  # for pairs: the rows that X's are preferred to

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __getitem__(self, rows: slice | Array) -> "FileRows":
        def place(row: int) -> str:
            return self.place(int(np.arange(len(self))[rows][row]))

        return FileRows(cut(self.X, rows), place, *(cut(part, rows) for part in self.answers))

    @property
    def answers(self) -> tuple[Any, ...]:
        return self.y, self.qid, self.weight, self.labels, self.other


def cut_chunk(chunk: Chunk, rows: Array) -> Chunk:
    cells, features = cut(chunk.cells, rows), cut(chunk.features, rows)
    return replace(chunk, cells=cells, features=features, place=lambda k: chunk.place(int(rows[k])))


def read_options(flags: Flags, schema: Schema | None = None) -> ReadOptions:
    options = ReadOptions(**{option.name: flags.get(option.name) for option in fields(ReadOptions)})
    if schema is None:
        return options
    header = flags.get("header", schema.header)
    return replace(
        options, header=header, n_features=schema.n_features, zero_based=schema.zero_based
    )


def column_named(
    wanted: str, option: str, reader: Reader, names: Sequence[str] | None = None
) -> str:
    """The column that a flag means. A negative number counts from the end."""
    names = reader.columns if names is None else names
    position = find_columns([wanted], names)[0]
    if position is None and wanted[:1] == "-" and wanted[1:].isdecimal():
        position = int(wanted) if 0 < -int(wanted) <= len(names) else None
    if position is None and reader.is_sparse and wanted == "0":
        position = 0
    if position is None:
        mend = " If those are not the names, pass --no-header, --skip or --delimiter."
        raise ValueError(
            f"{reader.name} has no column {wanted!r} for {flag(option)}. Its columns are "
            f"{some(names)}.{mend * isinstance(reader, DelimitedReader)}"
        )
    return names[position]


@contextlib.contextmanager
def located(place: RowNamer, settled: bool = True) -> Iterator[None]:
    """Word a bad cell's error with the file's line and the command's flags."""
    try:
        yield
    except CellError as error:
        if settled:  # only a new model can read a column another way
            error.mends = [
                (name, value, effect + " when a model is first trained" * (name in KIND_FLAGS))
                for name, value, effect in error.mends
            ]
        raise ValueError(error.describe(place(error.row), spell_flag)) from None


def spell_flag(name: str, value: str) -> str:
    if not value:
        return flag(name)
    return flag(name) + ("=" if value[0] == "-" else " ") + shlex.quote(value)


def label_names(column: Column) -> tuple[Array, list[str]]:
    """Each cell's number among the column's values, and their names. No label is ""."""
    codes, values = distinct(column)
    return codes, list(map(label_name, values))


class Feed:
    """Reads files for one model: with labels to train and evaluate, and without to predict.

    ``numbers`` are the file's columns for a model that was fitted on arrays in Python.
    """

    _label_names, _no_label = staticmethod(label_names), "the label is missing"
    _no_class: tuple[str, ...] = ()  # labels that count as neither

    def __init__(
        self, model: Any, schema: Schema, flags: Flags, labelled: bool, numbers: Sequence[str] = ()
    ) -> None:
        self.schema, self.flags = schema, flags
        roles = {"target": schema.target, "qid": schema.qid, "weight": schema.weight}
        self._roles = {role: name for role, name in roles.items() if labelled and name}
        self._labelled, self._columns, self._numbers = labelled, model.columns_, list(numbers)
        self.ids: list[str] = []
        self.n_rows_read = 0
        # Set while a cluster's workers read the files.
        self.read_elsewhere: Reading | None = None
        # The keys of the first file were left out on purpose, or are labels.
        self._meanings: dict[str, str | None] = dict.fromkeys(schema.columns)
        decimal, date_format, missing = map(flags.get, ("decimal", "date_format", "missing"))
        if self._columns:
            self._columns.renotate(decimal, date_format, missing)
        self._notation = Options({}, decimal, None, missing).notation()
        self._own_notations: dict[str, Notation] = {}  # that a file to be scored has shown

    def _kinds(self) -> dict[str, str]:
        """Of the file's columns that the model learns from. Sparse rows have none."""
        if self._columns:
            return dict(zip(self._columns.names, self._columns.kinds, strict=True))
        return dict.fromkeys(self._numbers, "number")

    def _takes_floats(self, name: str) -> bool:
        if name in self.ids or (name in self._roles.values() and name != self.schema.weight):
            return False
        if self._columns and name != self.schema.weight:
            return not self._columns.wants_text(self._feature_name(name))
        return self._notation_of(self._feature_name(name)).decimal != ","

    def _notation_of(self, name: str) -> Notation:
        """Of a column that the feed reads itself."""
        return self._own_notations.get(name, self._notation)

    def _may_lack(self, name: str) -> bool:
        return self._kinds().get(name) == "empty"

    def _feature_name(self, column: str) -> str:
        return column

    @contextlib.contextmanager
    def open(
        self,
        path: str,
        start: Mark | None = None,
        opened: Reader | None = None,
        known: Flags | None = None,
        as_text: bool = False,
    ) -> Iterator[Iterator[Chunk]]:
        """Chunks with their columns under the model's names. ``known`` are training's flags."""
        if self.read_elsewhere:
            with contextlib.closing(self.read_elsewhere(path, start)) as chunks:
                yield chunks
            return
        options = read_options(self.flags, self.schema)
        wanted = [*self._kinds(), *self._roles.values()]
        expected = Expected(wanted, (known or {}).get("delimiter"), self.schema.hashed)
        expected = replace(expected, lenient=is_pipe(path) and not self._labelled)
        with contextlib.ExitStack() as stack:
            reader = opened or stack.enter_context(open_reader(path, options, expected))
            self._check_format(reader)
            source = self._match(reader, wanted, options.header is False, is_pipe(path))
            texts = {source[name] for name in source if as_text or not self._takes_floats(name)}
            names = list(dict.fromkeys(source.values())) or reader.columns[:1]
            chunks = reader.chunks(Request(names, set(names) - texts, with_unasked=True), start)
            stack.enter_context(contextlib.closing(chunks))
            yield self._renamed(chunks, source, list(dict.fromkeys([*wanted, *self.ids])))

    @contextlib.contextmanager
    def open_to_score(
        self, path: str, opened: Reader | None, known: Flags
    ) -> Iterator[Iterator[Chunk]]:
        """As ``open``. If the model cannot read a file's first rows, all its rows may show how."""
        with self.open(path, opened=opened, known=known) as chunks:
            first = [] if is_pipe(path) else list(islice(chunks, 1))
            kinds = [
                kind
                for kind, option in (("number", "decimal"), ("date", "date_format"))
                if first and option not in self.flags
                if not can_read(kind, self._notations(kind), first[0].cells)
            ]
            if not kinds:
                yield chain(first, chunks)
                return
        for kind in kinds:
            with self.open(path, known=known, as_text=True) as chunks:
                found = sole_readings(kind, self._notations(kind), (one.cells for one in chunks))
            self._own_notations |= {self._feature_name(name): found[name] for name in found}
        if self._columns:
            changed = [field for field in self._columns.fields if field.name in self._own_notations]
            self._columns.settle(*(replace(f, notation=self._notation_of(f.name)) for f in changed))
        with self.open(path, known=known) as chunks:
            yield chunks

    def _notations(self, kind: str) -> dict[str, Notation]:
        """Of the file's columns of this kind, but for dates whose format was given."""
        own = (
            {field.name: field.notation for field in self._columns.fields} if self._columns else {}
        )
        kinds = self._kinds()
        if weight := self._roles.get("weight"):
            kinds = {weight: "number"} | kinds
        if "target" in self._roles and self.schema.task == "rank" and not self.schema.pairs:
            kinds = {self._roles["target"]: "number"} | kinds
        found = {
            n: own.get(self._feature_name(n), self._notation) for n in kinds if kinds[n] == kind
        }
        return {name: its for name, its in found.items() if kind == "number" or not its.date_format}

    def _check_format(self, reader: Reader) -> None:
        is_hashed, is_table = isinstance(reader, VowpalReader), bool(self._kinds())
        if (reader.is_sparse, is_hashed) != (not is_table, self.schema.hashed):
            learned = "Vowpal Wabbit's format" if self.schema.hashed else "LIBSVM rows"
            raise ValueError(
                f"{reader.name} is {reader.description}, but the model learned from "
                f"{'a table with named columns' if is_table else learned}. "
                "Give it the same kind of file."
            )

    def _match(
        self, reader: Reader, wanted: list[str], headless: bool, piped: bool
    ) -> dict[str, str]:
        """For each column that is needed, its name in this input."""
        names = reader.columns
        if headless and isinstance(reader, DelimitedReader):
            names = self._names_by_position(reader)
        found = dict(zip(wanted, find_columns(wanted, names), strict=True))
        source = {name: reader.columns[at] for name, at in found.items() if at is not None}
        absent = [name for name in wanted if name not in source and not self._may_lack(name)]
        if reader.is_open_ended and (source or not names):
            if absent and not piped:
                note(f"the first rows of {reader.name} lack {some(absent)}, which count as missing")
            source = {name: source.get(name, name) for name in wanted}
        elif absent:
            mend = ", or pass --no-header, --skip or --delimiter if those are not the names"
            if self.schema.pairs and not self._labelled:
                mend = ", or pass --single to score rows that are not pairs"
            raise ValueError(
                f"{reader.name} lacks the column{'s' * (len(absent) > 1)} {some(absent)}, which "
                f"the model needs. It has {some(names)}. Add what is missing (cells may be "
                f"empty){mend * isinstance(reader, DelimitedReader)}."
            )
        ids = [] if self._labelled else self.flags.get("id", [])  # to be copied to the output
        if reader.is_open_ended and piped:  # the first record may lack any key
            self.ids = list(ids)
            return source | {name: name for name in ids}
        self.ids = [column_named(name, "id", reader, names) for name in ids]
        return source | {name: reader.columns[names.index(name)] for name in self.ids}

    def _names_by_position(self, reader: Reader) -> list[str]:
        names = self.schema.columns
        if len(reader.columns) == len(names) - 1 and not self._labelled:
            names = [name for name in names if name != self.schema.target]
        if len(reader.columns) != len(names):
            raise ValueError(
                f"{reader.name} has {len(reader.columns)} columns, but the model learned from "
                f"{len(self.schema.columns)}. Without a header they must be the same, in order."
            )
        return names

    def _renamed(
        self, chunks: Iterator[Chunk], source: dict[str, str], names: list[str]
    ) -> Generator[Chunk, None, None]:
        for chunk in chunks:
            if names and not names == list(source.values()) == chunk.cells.column_names:
                strays = [key for key in chunk.unasked if self._meant_by(key)]
                cells = chunk.cells.select([*source.values(), *strays])
                chunk.cells = selected(cells.rename_columns([*source, *strays]), names + strays)
            if chunk.n_dropped:
                note("some rows have features past the model's last; those were left out")
            yield chunk

    def _meant_by(self, key: str) -> str | None:
        """The column that a record's unknown key seems to stand for, as shop_id does for shop."""
        if key not in self._meanings and self._columns:
            gaps = zip(self._columns.names, self._columns.n_missing, strict=True)
            always = sorted({name for name, n in gaps if not n} & self._kinds().keys())
            self._meanings[key] = next((name for name in always if resembles(name, [key])), None)
        return self._meanings.get(key)

    def _without_strays(self, chunk: Chunk) -> Chunk:
        strays = {key: name for key in chunk.unasked if (name := self._meant_by(key))}
        for key, name in strays.items():
            is_lost = np.asarray(chunk.cells[key].is_valid()) & chunk.cells[name].is_null()
            if is_lost.any():
                raise ValueError(
                    f"{chunk.place(int(is_lost.argmax()))} lacks {name!r}, which the model learned "
                    f"from, and has {key!r}, which it does not know. Rename the key."
                )
        return replace(chunk, cells=chunk.cells.drop_columns(list(strays)), unasked={})

    def refuse_late_keys(self, chunk: Chunk) -> None:
        """In training, records must not bring a key that would be left out unawares."""
        ignored = [name for names in self.flags.get("ignore", []) for name in names.split(",")]
        for key, row in chunk.unasked.items():
            is_ignored = any(f"{key}.".startswith(f"{name}.") for name in ignored)
            if key not in self.schema.columns and not is_ignored:
                raise ValueError(
                    f"{chunk.place(row)}: the first rows lack the key {key!r}. Pass --ignore for "
                    "it, or train afresh and name its kind, as with --number or --categorical."
                )

    def rows(self, chunk: Chunk) -> FileRows:
        if chunk.unasked:
            chunk = self._without_strays(chunk)
        if "target" in self._roles:
            chunk = self._labelled_rows(chunk)
        rows = FileRows(chunk.cells if chunk.features is None else chunk.features, chunk.place)
        with located(chunk.place):
            self._fill(rows, chunk.cells)
            if weight := self._roles.get("weight"):
                rows.weight = self._plain_numbers(chunk.cells, weight, "a weight must be a number")
                refuse_cells(chunk.cells, weight, rows.weight < 0, "is a negative weight")
            if self._numbers:
                rows.X, rows.other = self._as_matrix(rows.X), self._as_matrix(rows.other)
        self.n_rows_read += len(rows)
        return rows

    def _as_matrix(self, cells: pa.Table | None) -> Array | None:
        if cells is None:
            return None
        return np.column_stack(
            [arrays.numbers(cells[n], n, self._notation_of(n)) for n in self._numbers]
        )

    def has_label(self, chunk: Chunk) -> Array:
        codes, names = self._label_names(chunk.cells[self._roles["target"]])
        return np.asarray(np.array([name != "" for name in names], dtype=bool)[codes])

    def _labelled_rows(self, chunk: Chunk) -> Chunk:
        target, has_label = self._roles["target"], self.has_label(chunk)
        if has_label.all():
            return chunk
        if not self.flags.get("skip_unlabelled"):
            mend = ("skip_unlabelled", "", "to pass over such rows")
            with located(chunk.place):
                raise CellError(target, int(has_label.argmin()), self._no_label, [mend])
        return cut_chunk(chunk, np.flatnonzero(has_label))

    def _fill(self, rows: FileRows, cells: pa.Table) -> None:
        """Give the rows their labels and queries."""
        schema, target = self.schema, self._roles.get("target")
        if target and schema.task == "rank":
            rows.y = self._plain_numbers(cells, target, "a relevance must be a number")
        elif target:
            codes, names = label_names(cells[target])
            rows.y = np.array(names, dtype=object)[codes]
            if schema.positive is not None:
                self._check_two_labels(cells, target, codes, names)
                classes = [schema.classes[name == schema.positive] for name in names]
                rows.labels, rows.y = rows.y, np.array(classes)[codes]
        if (qid := self._roles.get("qid")) and schema.n_features and not schema.hashed:
            rows.qid = cells[qid].to_numpy()
        elif qid:
            codes, values = distinct(cells[qid])
            rows.qid = np.array([written(value).strip() for value in values], dtype=object)[codes]
            refuse_cells(cells, qid, rows.qid == "", "is no query id")

    def _check_two_labels(
        self, cells: pa.Table, target: str, codes: Array, names: list[str]
    ) -> None:
        known = (self.schema.positive, self.schema.negative)
        if self.schema.negative is None or set(names) <= {*known, *self._no_class}:
            return
        third = np.array([name not in known + self._no_class for name in names], dtype=bool)[codes]
        problem = f"is a third label, beside {' and '.join(map(self.schema.shown, known))}"
        # Where these rows spell the positive label otherwise, that flag would make them one class.
        mend = ("positive", str(self.schema.positive), "to set that one against all others")
        refuse_cells(cells, target, third, problem, [mend] * (self.schema.positive in names))

    def _plain_numbers(self, cells: pa.Table, name: str, rule: str) -> Array:
        try:
            numbers = arrays.numbers(cells[name], name, Notation(self._notation_of(name).decimal))
        except CellError as error:
            mends = [mend for mend in error.mends if mend[0] == "decimal"]
            raise CellError(name, error.row, f"{error.problem}; {rule}", mends) from None
        refuse_cells(cells, name, np.isnan(numbers), f"is missing; {rule}")
        return numbers


def refuse_cells(
    cells: pa.Table, name: str, bad: Array, problem: str, mends: Sequence[Any] = ()
) -> None:
    if bad.any():
        row = int(bad.argmax())
        value = arrays.values_of(cells[name][row : row + 1])[0]
        raise CellError(name, row, f"{shown(value)} {problem}", mends)
