"""What a model's columns mean, and how the chunks of an input become its rows."""

import contextlib
import shlex
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from olp._base.types import Array
from olp._base.wording import flag, note, some
from olp._command.flags import KIND_FLAGS, Flags
from olp._command.format_1 import as_first_read
from olp._readers.base import Chunk, Expected, Mark, Reader, ReadOptions, Request, selected
from olp._readers.delimited import DelimitedReader
from olp._readers.opening import is_pipe, open_reader
from olp._readers.sparse import VowpalReader
from olp._tables import arrays
from olp._tables.arrays import Column, distinct
from olp._tables.batches import read_cells
from olp._tables.columns import Columns
from olp._tables.values import MISSING, CellError, Notation, canonical, find_columns, shown, written

NO_LABEL = MISSING - {"none"}  # "none" is a likely name for a class

Place = Callable[[int], str]


@dataclass
class Schema:
    """Settled before training, and saved with the model."""

    task: str
    columns: list[str] = field(default_factory=list)  # of the first file, in order
    target: str | None = None
    qid: str | None = None
    weight: str | None = None
    header: bool | None = None
    pairs: list[list[str]] = field(default_factory=list)  # a feature, and its two columns
    # For the AUC task: labels in canonical form, and what the estimator calls the two classes.
    # While there is a ``negative``, a third label is refused.
    positive: str | None = None
    negative: str | None = None
    spellings: list[str] = field(default_factory=list)  # of the first labels, for display
    classes: list[Any] = field(default_factory=lambda: [0, 1])
    # For sparse input
    n_features: int | None = None
    zero_based: bool = False
    dense: bool = False
    hashed: bool = False  # Vowpal Wabbit's format
    hashed_names: list[list[Any]] = field(default_factory=list)  # columns, each with a name

    def shown(self, label: str | None) -> str:
        return shown(next((one for one in self.spellings if one.casefold() == label), label))


@dataclass
class FileRows:
    """A chunk as an estimator takes it."""

    X: Any  # an Arrow table, or a matrix
    place: Place
    y: Array | None = None
    qid: Array | None = None
    weight: Array | None = None
    labels: Array | None = None  # canonical, before they became two classes
    other: Any = None  # for pairs: the rows that X's are preferred to

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __getitem__(self, rows: slice | Array) -> "FileRows":
        def cut(part: Any) -> Any:
            is_table = isinstance(part, pa.Table) and not isinstance(rows, slice)
            return None if part is None else part.take(rows) if is_table else part[rows]

        return FileRows(
            cut(self.X),
            lambda row: self.place(int(np.arange(len(self))[rows][row])),
            *map(cut, (self.y, self.qid, self.weight, self.labels, self.other)),
        )

    def give_to(self, model: Any, schema: Schema) -> None:
        if self.other is not None:
            with located(self.place):
                model.partial_fit_pairs(self.X, self.other, self.weight)
            return
        options = {"qid": self.qid, "sample_weight": self.weight}
        if schema.task == "auc":
            options["classes"] = np.array(schema.classes)
        with located(self.place):
            model.partial_fit(self.X, self.y, **{k: v for k, v in options.items() if v is not None})


def read_options(flags: Flags) -> ReadOptions:
    return ReadOptions(**{option.name: flags.get(option.name) for option in fields(ReadOptions)})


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
def located(place: Place, settled: bool = True) -> Iterator[None]:
    """Word a bad cell's error with the file's line and the command's flags."""
    try:
        yield
    except CellError as error:
        if settled:  # only a new model can read a column another way
            error.mends = [
                (name, value, effect + " when a model is first trained" * (name in KIND_FLAGS))
                for name, value, effect in error.mends
            ]
        raise ValueError(error.describe(place(error.row), _spell_flag)) from None


def _spell_flag(name: str, value: str) -> str:
    if not value:
        return flag(name)
    return flag(name) + ("=" if value[0] == "-" else " ") + shlex.quote(value)


def label_names(column: Column) -> tuple[Array, list[str]]:
    """Each cell's number among the column's values, and their names. No label is ""."""
    codes, values = distinct(column)
    return codes, ["" if name in NO_LABEL else name for name in map(canonical, values)]


class Feed:
    """Reads files for one model: with labels to train and evaluate, and without to predict.

    ``layout`` is the model's ``Columns``, the ``TableEncoder`` of a model in format 1, or None for
    sparse input. A model of plain arrays has no ``Columns`` of its own, and needs ``as_array``.
    """

    _label_names, _no_label = staticmethod(label_names), "the label is missing"

    def __init__(
        self, schema: Schema, layout: Any, flags: Flags, *, labelled: bool, as_array: bool = False
    ) -> None:
        self.schema, self.flags = schema, flags
        roles = {"target": schema.target, "qid": schema.qid, "weight": schema.weight}
        self._roles = {role: name for role, name in roles.items() if labelled and name}
        self._labelled, self._as_array = labelled, as_array
        self.ids: list[str] = []
        decimal, date_format, missing = map(flags.get, ("decimal", "date_format", "missing"))
        self._columns = layout if isinstance(layout, Columns) else None
        self._encoder = encoder = None if self._columns else layout
        if self._columns:
            self._columns.renotate(decimal, date_format, missing)
        if encoder is not None:
            decimal = encoder.decimal = decimal or encoder.decimal
            encoder.date_format = date_format or encoder.date_format
            words = dict.fromkeys([*(encoder.missing or []), *(missing or [])])
            encoder.missing = list(words) or None
        self._notation = Notation(decimal)
        self._kinds = self._file_kinds()

    def _file_kinds(self) -> dict[str, str]:
        if self._columns:
            return dict(zip(self._columns.names, self._columns.kinds, strict=True))
        return {} if self._encoder is None else dict(self._encoder.kinds_)

    def _takes_floats(self, name: str) -> bool:
        if name in self.ids:
            return False
        if name in self._roles.values():
            return name == self.schema.weight and self._notation.decimal != ","
        if self._columns:
            return not self._columns.wants_text(name)
        return self._kinds[name] == "number" and self._notation.decimal != ","

    @contextlib.contextmanager
    def open(
        self,
        path: str,
        start: Mark | None = None,
        opened: Reader | None = None,
        known: Flags | None = None,
    ) -> Iterator[Iterator[Chunk]]:
        """Chunks with their columns under the model's names. ``known`` are training's flags."""
        schema, known = self.schema, known or {}
        options = replace(
            read_options(self.flags), n_features=schema.n_features, zero_based=schema.zero_based
        )
        if options.header is None:
            options = replace(options, header=schema.header)
        self._kinds = self._file_kinds()  # an empty column may have got its kind since
        wanted = [*self._kinds, *self._roles.values()]
        expected = Expected(wanted, known.get("delimiter"), schema.hashed)
        with contextlib.ExitStack() as stack:
            reader = opened or stack.enter_context(open_reader(path, options, expected))
            self._check_format(reader)
            source = self._match(reader, wanted, options.header is False, is_pipe(path))
            texts = {source[name] for name in source if not self._takes_floats(name)}
            names = list(dict.fromkeys(source.values())) or reader.columns[:1]
            chunks = reader.chunks(Request(names, set(names) - texts), start)
            stack.enter_context(contextlib.closing(chunks))
            yield self._renamed(chunks, source, list(dict.fromkeys([*wanted, *self.ids])))

    def _check_format(self, reader: Reader) -> None:
        is_hashed = isinstance(reader, VowpalReader)
        if (reader.is_sparse, is_hashed) != (not self._kinds, self.schema.hashed):
            learned = "Vowpal Wabbit's format" if self.schema.hashed else "LIBSVM rows"
            raise ValueError(
                f"{reader.name} is {reader.description}, but the model learned from "
                f"{'a table with named columns' if self._kinds else learned}. "
                "Give it the same kind of file."
            )

    def _match(
        self, reader: Reader, wanted: list[str], headless: bool, piped: bool
    ) -> dict[str, str]:
        """For each column that is needed, its name in this input."""
        names, kinds = reader.columns, self._kinds
        if headless and isinstance(reader, DelimitedReader):
            names = self._names_by_position(reader)
        found = dict(zip(wanted, find_columns(wanted, names), strict=True))
        source = {name: reader.columns[at] for name, at in found.items() if at is not None}
        absent = [name for name in wanted if name not in source and kinds.get(name) != "empty"]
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
        ids = self.flags.get("id") or []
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

    @staticmethod
    def _renamed(
        chunks: Iterator[Chunk], source: dict[str, str], names: list[str]
    ) -> Generator[Chunk, None, None]:
        for chunk in chunks:
            if names and not names == list(source.values()) == chunk.cells.column_names:
                cells = chunk.cells.select(list(source.values())).rename_columns(list(source))
                chunk.cells = selected(cells, names)
            if chunk.n_dropped:
                note("some rows have features past the model's last; those were left out")
            yield chunk

    def rows(self, chunk: Chunk, *, learn: bool = False) -> FileRows:
        """A chunk's rows. With ``learn``, an encoder takes in their new categories."""
        ignored = [name for names in self.flags.get("ignore", []) for name in names.split(",")]
        for key, row in chunk.unasked.items() if learn else ():
            is_ignored = any(f"{key}.".startswith(f"{name}.") for name in ignored)
            if key not in self.schema.columns and not is_ignored:
                raise ValueError(
                    f"{chunk.place(row)}: the first rows lack the key {key!r}. Train afresh, and "
                    "name it with --number, --categorical, --text, --date or --ignore."
                )
        if self._labelled:
            chunk = self._labelled_rows(chunk)
        rows = FileRows(chunk.cells if chunk.features is None else chunk.features, chunk.place)
        with located(chunk.place):
            if self._labelled:
                self._add_answers(rows, chunk.cells)
            if self._encoder is not None:
                rows.X = self._encoder._encode(as_first_read(chunk.cells, self._kinds), learn=learn)
        if self._as_array and self._columns:
            rows.X = self._read(rows, self._columns)
        return rows

    def check(self, rows: FileRows) -> None:
        """Refuse a bad cell now, where the model would meet it only on reaching its row."""
        if self._columns and len(rows):
            self._read(rows, self._columns)

    @staticmethod
    def _read(rows: FileRows, columns: Columns) -> Array:
        cells = list(map(arrays.whole, rows.X.select(columns.names).columns))
        with located(rows.place):
            return read_cells(columns.used, cells).values.T

    def _labelled_rows(self, chunk: Chunk) -> Chunk:
        target = self._roles["target"]
        codes, names = self._label_names(chunk.cells[target])
        if "" not in names:
            return chunk
        has_label = np.array([name != "" for name in names], dtype=bool)[codes]
        if not self.flags.get("skip_unlabelled"):
            mend = ("skip_unlabelled", "", "to pass over such rows")
            with located(chunk.place):
                raise CellError(target, int(has_label.argmin()), self._no_label, [mend])
        kept = np.flatnonzero(has_label)
        return replace(
            chunk,
            cells=chunk.cells.take(kept),
            features=None if chunk.features is None else chunk.features[kept],
            place=lambda row: chunk.place(int(kept[row])),
        )

    def _add_answers(self, rows: FileRows, cells: pa.Table) -> None:
        schema, target = self.schema, self._roles["target"]
        if schema.task == "rank":
            rows.y = self._plain_numbers(cells, target, "a relevance must be a number")
        else:
            codes, names = label_names(cells[target])
            rows.y = rows.labels = np.array(names, dtype=object)[codes]
        if schema.task == "auc":
            if schema.negative is not None:
                known = (schema.positive, schema.negative)
                third = np.array([name not in known for name in names], dtype=bool)[codes]
                problem = f"is a third label, beside {' and '.join(map(schema.shown, known))}"
                mend = ("positive", str(schema.positive), "to set that one against all others")
                refuse_cells(cells, target, third, problem, [mend])
            positive = np.array([name == schema.positive for name in names], dtype=np.int64)
            rows.y = np.array(schema.classes)[positive[codes]]
        if (qid := self._roles.get("qid")) and schema.n_features and not schema.hashed:
            rows.qid = cells[qid].to_numpy()
        elif qid:
            codes, values = distinct(cells[qid])
            rows.qid = np.array([written(value).strip() for value in values], dtype=object)[codes]
            refuse_cells(cells, qid, rows.qid == "", "is no query id")
        self._add_weights(rows, cells)

    def _add_weights(self, rows: FileRows, cells: pa.Table) -> None:
        if weight := self._roles.get("weight"):
            rows.weight = self._plain_numbers(cells, weight, "a weight must be a number")
            refuse_cells(cells, weight, rows.weight < 0, "is a negative weight")

    def _plain_numbers(self, cells: pa.Table, name: str, rule: str) -> Array:
        try:
            numbers = arrays.numbers(cells[name], name, self._notation)
        except CellError as error:
            mends = [mend for mend in error.mends if mend[0] == "decimal"]
            raise CellError(name, error.row, f"{error.problem}; {rule}", mends) from None
        refuse_cells(cells, name, np.isnan(numbers), f"is missing; {rule}")
        return numbers


def layout_of(model: Any) -> Any:
    return model._learned and (model._fitted.columns or model._fitted.encoder)


def refuse_cells(
    cells: pa.Table, name: str, bad: Array, problem: str, mends: Sequence[Any] = ()
) -> None:
    if bad.any():
        row = int(bad.argmax())
        value = arrays.values_of(cells[name][row : row + 1])[0]
        raise CellError(name, row, f"{shown(value)} {problem}", mends)
