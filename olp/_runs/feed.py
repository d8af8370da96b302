"""What a model's columns mean, and how the chunks of a table become its rows."""

import contextlib
import shlex
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from olp._core.types import Array, Matrix
from olp._core.wording import flag, some
from olp._estimators.encoder import TableEncoder
from olp._runs.flags import Flags
from olp._tables.cells import (
    MISSING,
    CellError,
    Column,
    Frame,
    Notation,
    canonical,
    distinct,
    find_columns,
    shown,
)
from olp._tables.delimited import DelimitedTable
from olp._tables.libsvm import LibsvmTable
from olp._tables.opening import open_table
from olp._tables.table import Chunk, Mark, ReadOptions, Request, Table

NO_LABEL = MISSING - {"none"}  # "none" is a likely name for a class


@dataclass
class Schema:
    """Settled before training, and saved with the model."""

    task: str
    columns: list[str] = field(default_factory=list)  # of the first file, in order
    target: str | None = None
    qid: str | None = None
    weight: str | None = None
    header: bool | None = None
    # For the AUC task: labels in canonical form, and what the estimator calls the two classes.
    # While there is a ``negative``, a third label is refused.
    positive: str | None = None
    negative: str | None = None
    spellings: list[str] = field(default_factory=list)  # of the first labels, for display
    classes: list[Any] = field(default_factory=lambda: [0, 1])
    # For LIBSVM input
    n_features: int | None = None
    zero_based: bool = False
    dense: bool = False

    def shown(self, label: str | None) -> str:
        return shown(next((one for one in self.spellings if one.casefold() == label), label))


@dataclass
class Rows:
    """A chunk as an estimator takes it."""

    X: Matrix
    y: Array | None = None
    qid: Array | None = None
    weight: Array | None = None
    labels: Array | None = None  # canonical, before they became two classes

    def __len__(self) -> int:
        return int(self.X.shape[0])

    def __getitem__(self, rows: slice | Array) -> "Rows":
        parts = (getattr(self, part.name) for part in fields(self))
        return Rows(*(None if part is None else part[rows] for part in parts))

    def fit_options(self) -> dict[str, Array]:
        options = {"qid": self.qid, "sample_weight": self.weight}
        return {name: value for name, value in options.items() if value is not None}


def read_options(flags: Flags) -> ReadOptions:
    return ReadOptions(**{option.name: flags.get(option.name) for option in fields(ReadOptions)})


def column_named(wanted: str, option: str, table: Table, names: Sequence[str] | None = None) -> str:
    """The column that a flag means. A negative number counts from the end."""
    names = table.columns if names is None else names
    position = find_columns([wanted], names)[0]
    if position is None and wanted[:1] == "-" and wanted[1:].isdecimal():
        position = int(wanted) if 0 < -int(wanted) <= len(names) else None
    if position is None:
        raise ValueError(
            f"{table.name} has no column {wanted!r} for {flag(option)}. Its columns are "
            f"{some(names)}. If those are not the names, pass --no-header, --skip or --delimiter."
        )
    return names[position]


@contextlib.contextmanager
def located(chunk: Chunk, settled: bool = True) -> Iterator[None]:
    """Word a bad cell's error with the file's line and the command's flags."""
    try:
        yield
    except CellError as error:
        if settled:  # only a new model can read a column another way
            error.mends = [
                (
                    name,
                    value,
                    effect + " when a model is first trained" * (name in ("categorical", "ignore")),
                )
                for name, value, effect in error.mends
            ]
        raise ValueError(error.describe(chunk.place(error.row), _spell_flag)) from None


def _spell_flag(name: str, value: str) -> str:
    if not value:
        return flag(name)
    return flag(name) + ("=" if value[0] == "-" else " ") + shlex.quote(value)


def label_names(column: Column) -> tuple[Array, list[str]]:
    """Each cell's number among the column's values, and their names. No label is ""."""
    codes, values = distinct(column)
    return codes, ["" if name in NO_LABEL else name for name in map(canonical, values)]


class Feed:
    """Reads files for one model: with labels to train and evaluate, and without to predict."""

    def __init__(
        self, schema: Schema, encoder: TableEncoder | None, flags: Flags, *, labelled: bool
    ) -> None:
        self.schema, self.encoder, self.flags = schema, encoder, flags
        roles = {"target": schema.target, "qid": schema.qid, "weight": schema.weight}
        self._roles = {role: name for role, name in roles.items() if labelled and name}
        self._labelled = labelled
        self.ids: list[str] = []
        self._notation = Notation(flags.get("decimal"))
        if encoder is not None:
            encoder.decimal = flags.get("decimal") or encoder.decimal
            encoder.date_format = flags.get("date_format") or encoder.date_format
            words = dict.fromkeys([*(encoder.missing or []), *(flags.get("missing") or [])])
            encoder.missing = list(words) or None
            self._notation = Notation(encoder.decimal)

    @contextlib.contextmanager
    def open(
        self, path: str, start: Mark | None = None, opened: Table | None = None
    ) -> Iterator[tuple[Table, Iterator[Chunk]]]:
        """The table, and its chunks with the columns under the model's names."""
        schema = self.schema
        options = replace(
            read_options(self.flags), n_features=schema.n_features, zero_based=schema.zero_based
        )
        if options.header is None:
            options = replace(options, header=schema.header)
        kinds = self.encoder.kinds_ if self.encoder is not None else {}
        expected = [*kinds, *self._roles.values()]
        with (
            contextlib.nullcontext(opened)
            if opened
            else open_table(path, options, expected) as table
        ):
            if isinstance(table, LibsvmTable) != (self.encoder is None):
                learned = "LIBSVM rows" if self.encoder is None else "a table with named columns"
                raise ValueError(
                    f"{table.name} is {table.description}, but the model learned from {learned}. "
                    "Give it the same kind of file."
                )
            source = self._match(table, kinds, headless=options.header is False)
            exact = {*self._roles.values(), *self.ids} - {schema.weight}
            as_numbers = [name for name in source if kinds.get(name) == "number"]
            as_numbers = [name for name in [*as_numbers, schema.weight] if name in source]
            request = Request(
                [source[name] for name in as_numbers if name not in exact],
                [source[name] for name in source if name in exact or name not in as_numbers],
                self._notation.decimal,
            )
            chunks = table.chunks(request, start)
            with contextlib.closing(self._renamed(chunks, source)) as renamed:
                yield table, renamed

    def _match(self, table: Table, kinds: dict[str, str], headless: bool) -> dict[str, str]:
        """For each column that is needed, its name in this table."""
        names = table.columns
        if headless and isinstance(table, DelimitedTable):
            names = self._names_by_position(table)
        source = {}
        wanted = [*kinds, *self._roles.values()]
        found = find_columns(wanted, names)
        absent = [name for name, position in zip(wanted, found, strict=True) if position is None]
        if absent:
            raise ValueError(
                f"{table.name} lacks the column{'s' * (len(absent) > 1)} {some(absent)}, which "
                f"the model needs. It has {some(names)}. Add what is missing (cells may be "
                "empty), or pass --no-header, --skip or --delimiter if those are not the names."
            )
        for name, position in zip(wanted, found, strict=True):
            source[name] = table.columns[position or 0]
        self.ids = [column_named(name, "id", table, names) for name in self.flags.get("id") or []]
        return source | {name: table.columns[names.index(name)] for name in self.ids}

    def _names_by_position(self, table: Table) -> list[str]:
        names = self.schema.columns
        if len(table.columns) == len(names) - 1 and not self._labelled:
            names = [name for name in names if name != self.schema.target]
        if len(table.columns) != len(names):
            raise ValueError(
                f"{table.name} has {len(table.columns)} columns, but the model learned from "
                f"{len(self.schema.columns)}. Without a header they must be the same, in order."
            )
        return names

    @staticmethod
    def _renamed(chunks: Iterator[Chunk], source: dict[str, str]) -> Generator[Chunk, None, None]:
        if list(source) == list(source.values()):
            yield from chunks
            return
        for chunk in chunks:
            frame = chunk.frame[list(source.values())].set_axis(list(source), axis=1)
            yield replace(chunk, frame=frame)

    def rows(self, chunk: Chunk, *, learn: bool = False) -> Rows:
        """A chunk's rows. With ``learn``, the encoder takes in their new categories."""
        if self._labelled:
            chunk = self._labelled_rows(chunk)
        with located(chunk):
            rows = self._answers(chunk.frame) if self._labelled else Rows(None)
            if self.encoder is None:
                rows.X = chunk.features
            else:
                rows.X = self.encoder._encode(chunk.frame, learn=learn)
        return rows

    def _labelled_rows(self, chunk: Chunk) -> Chunk:
        target = self._roles["target"]
        codes, names = label_names(chunk.frame[target])
        kept = np.flatnonzero(np.array([name != "" for name in names], dtype=bool)[codes])
        if len(kept) == len(codes):
            return chunk
        if not self.flags.get("skip_unlabelled"):
            row = int(np.setdiff1d(np.arange(len(codes)), kept)[0])
            mend = ("skip_unlabelled", "", "to pass over such rows")
            with located(chunk):
                raise CellError(target, row, "the label is missing", [mend])
        return replace(
            chunk,
            frame=chunk.frame.iloc[kept],
            features=None if chunk.features is None else chunk.features[kept],
            place=lambda row: chunk.place(int(kept[row])),
        )

    def _answers(self, frame: Frame) -> Rows:
        schema, rows = self.schema, Rows(None)
        column = frame[schema.target]
        if schema.task == "rank":
            rows.y = self._plain_numbers(column, "a relevance must be a number")
        else:
            codes, names = label_names(column)
            rows.y = rows.labels = np.array(names, dtype=object)[codes]
        if schema.task == "auc":
            if schema.negative is not None:
                known = (schema.positive, schema.negative)
                third = np.array([name not in known for name in names], dtype=bool)[codes]
                problem = f"is a third label, beside {' and '.join(map(schema.shown, known))}"
                mend = ("positive", str(schema.positive), "to set that one against all others")
                _refuse(column, third, problem, [mend])
            positive = np.array([name == schema.positive for name in names], dtype=np.int64)
            rows.y = np.array(schema.classes)[positive[codes]]
        if "qid" in self._roles:
            queries = frame[schema.qid]
            if queries.dtype.kind != "i":
                queries = queries.fillna("").str.strip()
                _refuse(queries, (queries == "").to_numpy(dtype=bool), "is no query id")
            rows.qid = queries.to_numpy()
        if "weight" in self._roles:
            weights = frame[schema.weight]
            rows.weight = self._plain_numbers(weights, "a weight must be a number")
            _refuse(weights, rows.weight < 0, "is a negative weight")
        return rows

    def _plain_numbers(self, column: Column, rule: str) -> Array:
        try:
            numbers = self._notation.numbers(column)
        except CellError as error:
            mends = [mend for mend in error.mends if mend[0] == "decimal"]
            raise CellError(error.column, error.row, f"{error.problem}; {rule}", mends) from None
        _refuse(column, np.isnan(numbers), f"is missing; {rule}")
        return numbers


def _refuse(column: Column, bad: Array, problem: str, mends: Sequence[Any] = ()) -> None:
    if bad.any():
        row = int(bad.argmax())
        raise CellError(str(column.name), row, f"{shown(column.iloc[row])} {problem}", mends)
