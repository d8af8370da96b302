"""pandas, polars, Arrow, dicts and arrays as Arrow tables, a piece at a time."""

import ast
import contextlib
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from pyarrow import types

from olp._base.wording import some
from olp._tables import times
from olp._tables.arrays import Column, distinct, is_text, values_of, whole
from olp._tables.records import as_records, flattened, refuse_columns_of_lists
from olp._tables.values import NESTED, bare_name, find_columns, is_absent, written

Table: TypeAlias = Any  # a pyarrow Table
Keep: TypeAlias = Callable[[str], bool]
_NATIVE = (str, float, int, bool, bytes, date, datetime, timedelta, np.float32)
_CANNOT_CONVERT = (pa.ArrowException, OverflowError, TypeError, ValueError)


def is_arrow(X: Any) -> bool:
    return isinstance(X, pa.Table | pa.RecordBatch)


def _is_frame(X: Any, library: str) -> bool:
    return library in sys.modules and isinstance(X, sys.modules[library].DataFrame)


def is_table(X: Any) -> bool:
    return is_arrow(X) or _is_frame(X, "pandas") or _is_frame(X, "polars") or bool(as_records(X))


def is_raw(X: Any) -> bool:
    """Whether X is a table, other than a data frame of plain numbers."""
    if _is_frame(X, "pandas"):
        return any(dtype.kind not in "biufc" for dtype in set(X.dtypes))
    if _is_frame(X, "polars"):
        return not all(dtype.is_numeric() or str(dtype) == "Boolean" for dtype in X.dtypes)
    return is_table(X)


def holds_numbers(X: Any) -> bool:
    """Whether X is a pandas frame of numbers, and of categories that are numbers."""
    if not _is_frame(X, "pandas"):
        return False
    inner = (kind.categories.dtype if kind.name == "category" else kind for kind in X.dtypes)
    return all(dtype.kind in "biuf" for dtype in inner)


def is_plain_frame(X: Any) -> bool:
    """Whether X is a pandas frame of NumPy's usual numbers, each under a name of its own."""
    if not _is_frame(X, "pandas") or set(map(type, X.columns.tolist())) != {str}:
        return False
    return X.columns.is_unique and set(map(str, set(X.dtypes))) <= {"float64", "float32", "int64"}


def first_numbers(frame: Any, places: list[int], n_rows: int) -> Any:
    """The start of some columns of a frame of plain numbers, as floats [column, row]."""
    if not _is_frame(frame, "pandas"):
        return frame[:n_rows, places].to_numpy().astype(np.float64).T
    head = frame.iloc[:n_rows] if len(places) == frame.shape[1] else frame.iloc[:n_rows, places]
    if any(dtype.kind == "c" for dtype in set(head.dtypes)):  # which is refused later
        return np.full(head.shape[::-1], np.nan)
    return head.to_numpy(np.float64, na_value=np.nan).T


def is_all_times(X: Any) -> bool:
    """scikit-learn reads such a frame as ticks, and a stored model may have learned from those."""
    return _is_frame(X, "pandas") and all(dtype.kind in "mM" for dtype in X.dtypes)


class Source:
    """Rows as they were given. ``names`` are for an array, whose columns have none."""

    def __init__(self, X: Any, names: Sequence[str] | None = None) -> None:
        self.records = as_records(X)
        if type(X) is dict:
            refuse_columns_of_lists(X)
        if not is_table(X):
            if hasattr(X, "tocsr"):
                raise TypeError("A model of a table's columns takes no sparse matrix.")
            X = np.array(X, dtype=object) if isinstance(X, list | tuple) else np.asanyarray(X)
            if X.ndim != 2 or (names is not None and X.shape[1] != len(names)):
                wanted = "columns" if names is None else f"the columns {some(names)}"
                raise ValueError(f"X has shape {X.shape}, but a table of {wanted} is expected.")
            labels = range(X.shape[1]) if names is None else names
        else:
            labels = (
                self.records[0] if self.records else X.column_names if is_arrow(X) else X.columns
            )
        self._X, self.n_rows = X, len(self.records or X)
        self.is_named = all(isinstance(label, str) for label in labels)
        self.names = [str(label) for label in labels]  # before records are flattened

    def table(
        self, start: int, stop: int, keep: Keep = lambda _: True, as_given: Collection[str] = ()
    ) -> Table:
        """Some rows. Columns that fail ``keep`` are not looked at.

        Dask turns a frame's records into text. They are records again, unless ``as_given``.
        """
        if self.records:
            pairs = _from_records(self.records[start:stop], start)
        else:
            kept, pairs = [k for k, name in enumerate(self.names) if keep(name)], []
            for k, column in zip(kept, self.at(kept, start, stop), strict=True):
                if self.names[k] not in as_given and _is_frame(self._X, "pandas"):
                    column = _printed_records(self.names[k], column)
                pairs += _flat(self.names[k], column)
        if not pairs:
            pairs = [("", pa.nulls(min(stop, self.n_rows) - start))]
            return pa.table(dict(pairs)).select([])
        return pa.Table.from_arrays([c for _, c in pairs], names=[name for name, _ in pairs])

    def select(self, start: int, stop: int, wanted: Sequence[str]) -> list[Column]:
        """The named columns of some rows. A record may lack keys, but a frame no column."""
        roots = {
            bare_name(".".join(parts[:end]))
            for parts in (name.split(".") for name in set(wanted) - set(self.names))
            for end in range(1, len(parts) + 1)
        }
        exact = set(wanted)
        table = self.table(
            start, stop, lambda name: name in exact or bare_name(name) in roots, exact
        )
        found = find_columns(wanted, table.column_names)
        if None in found and not self.records:
            # A column of records stands for whichever fields they may have.
            records = tuple(f"{name}." for name in self.names if self.names.count(name) == 1)
            absent = [
                repr(name)
                for name, place in zip(wanted, found, strict=True)
                if place is None and not f"{name}.".startswith(records)
            ]
            if absent:
                raise ValueError(f"The table needs one column named {some(absent, 5)}.")
        return [pa.nulls(len(table)) if k is None else whole(table.column(k)) for k in found]

    def floats(self, start: int, stop: int, wanted: list[str]) -> Any:
        """The columns as one array [column, row], if all are there as float64."""
        X, places = getattr(self, "_X", None), find_columns(wanted, self.names)
        if _is_frame(X, "pandas") and None not in places:
            frame = X.iloc[start:stop, places]  # type: ignore[union-attr]
            return frame.to_numpy().T if (frame.dtypes == np.float64).all() else None
        if not isinstance(X, pa.Table) or None in places:
            return None
        table = X.select(places).slice(start, stop - start)
        if not all(map(types.is_float64, table.schema.types)):
            return None
        (batch,) = table.combine_chunks().to_batches()
        return batch.to_tensor(null_to_nan=True).to_numpy().T  # laid out as kernels take rows

    def at(self, places: Sequence[int], start: int = 0, stop: int | None = None) -> list[Column]:
        """Columns of a frame or an array, with records left whole."""
        X, rows = self._X, slice(start, stop)
        if is_arrow(X):
            return [whole(X.column(k)[rows]) for k in places]
        if _is_frame(X, "polars"):
            return [_from_polars(X.to_series(k)[rows]) for k in places]
        if _is_frame(X, "pandas"):
            columns = [column for _, column in X.items()] if places else []
            return [_from_pandas(columns[k].array[rows]) for k in places]
        return [_from_numpy(X[rows, k]) for k in places]


class Pairs(Source):
    """Stated preferences, as rows that take turns."""

    sides = ("X_other", "X_preferred")

    def __init__(self, preferred: Source, other: Source) -> None:
        first, second = other, preferred
        if first.n_rows != second.n_rows:
            raise ValueError(f"X_preferred has {second.n_rows} rows, but X_other {first.n_rows}.")
        self._first, self._second, self.n_rows = first, second, 2 * first.n_rows
        self.names, self.is_named, self.records = second.names, second.is_named, None
        if first.records and second.records:
            pairs = zip(first.records, second.records, strict=True)
            self.records = [record for pair in pairs for record in pair]

    def table(
        self, start: int, stop: int, keep: Keep = lambda _: True, as_given: Collection[str] = ()
    ) -> Table:
        if self.records:
            return super().table(start, stop)
        names = self._second.table(start // 2, stop // 2, keep, as_given).column_names
        check_distinct(names)
        return pa.Table.from_arrays(self.select(start, stop, names), names=names)

    def select(self, start: int, stop: int, wanted: Sequence[str]) -> list[Column]:
        sides = (side.select(start // 2, stop // 2, wanted) for side in (self._first, self._second))
        return [_in_turns(first, second) for first, second in zip(*sides, strict=True)]


def _in_turns(first: Column, second: Column) -> Column:
    order = np.arange(2 * len(first)).reshape(2, -1).T.ravel()
    with contextlib.suppress(pa.ArrowException):
        return pa.concat_arrays([first, second]).take(order)
    cells = values_of(first) + values_of(second)
    return from_objects([cells[k] for k in order])


def to_arrow(X: Any) -> Table:
    source = Source(X)
    return source.table(0, source.n_rows)


def check_distinct(names: Iterable[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"Two columns are named {name!r}. Rename one.")


def _flat(name: str, column: Column) -> Iterator[tuple[str, Column]]:
    if not types.is_struct(column.type):
        yield name, column
        return
    for field, child in zip(column.type, column.flatten(), strict=True):
        yield from _flat(f"{name}.{field.name}", whole(child))


def _printed_records(name: str, column: Column) -> Column:
    """Text such as ``{'os': 'a'}`` as records."""
    texts = column.drop_null() if is_text(column) else []
    if not len(texts) or not texts[0].as_py().startswith(("{'", "{}")):
        return column
    codes, values = distinct(column)
    try:
        records = [text and _literal(ast.parse(text, mode="eval").body) for text in values]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        records = [[]]
    if not all(type(record) is dict or record == "" for record in records):
        raise ValueError(
            f"The column {name!r} holds records that were turned into text, and cannot all be read "
            'back. In Dask, set "dataframe.convert-string" to False. Or give it a kind in columns=.'
        )
    return from_objects([record or {} for record in records]).take(codes)


def _literal(node: Any) -> Any:
    """Nothing is run. NumPy's and pandas' values print as a call of what they hold."""
    match node:
        case ast.Dict():
            return dict(zip(map(_literal, node.keys), map(_literal, node.values), strict=True))
        case ast.Name(id="nan" | "NaT"):
            return None
        case ast.Attribute(attr="True_" | "False_"):
            return node.attr == "True_"
        case ast.Call(args=[held]):
            return _literal(held)
        case ast.Call(func=ast.Attribute(attr="datetime" | "date"), keywords=[]):
            return datetime(*map(_literal, node.args))
    return ast.literal_eval(node)


def _from_records(records: Sequence[Any], start: int) -> list[tuple[str, Column]]:
    rows = [flattened(record, row) for row, record in enumerate(records, start)]
    names = dict.fromkeys(name for row in rows for name in row)
    parents = {name[:end] for name in names for end, mark in enumerate(name) if mark == "."}
    columns = ((name, from_objects([row.get(name) for row in rows])) for name in names)
    # A null in place of a record is no column of its own.
    return [(n, c) for n, c in columns if n not in parents or c.null_count < len(c)]


def from_objects(cells: list[Any]) -> Column:
    """Cells of several types become a union, since Arrow's guess at one type may round them."""
    kinds = set(map(type, cells)) - {type(None)}
    if len(kinds) > 1 or not kinds.issubset(_NATIVE):
        cells = [cell if type(cell) is str else _native(cell) for cell in cells]
        kinds = set(map(type, cells)) - {type(None)}
    if kinds and all(issubclass(kind, Mapping) for kind in kinds):
        fields = _from_records([cell or {} for cell in cells], 0) or [("", pa.nulls(len(cells)))]
        return pa.StructArray.from_arrays([c for _, c in fields], [name for name, _ in fields])
    if len(kinds) <= 1:
        return _of_one_type(cells)
    numbering = {kind: k for k, kind in enumerate(dict.fromkeys(map(type, cells)))}
    codes = np.array([numbering[type(cell)] for cell in cells], np.int8)
    offsets, children = np.empty(len(cells), np.int32), []
    for code in numbering.values():
        rows = np.flatnonzero(codes == code)
        offsets[rows] = np.arange(len(rows))
        children.append(_of_one_type([cells[row] for row in rows]))
    return pa.UnionArray.from_dense(pa.array(codes), pa.array(offsets), children)


def _native(cell: Any) -> Any:
    if is_absent(cell):
        return None
    if type(cell) in _NATIVE or isinstance(cell, Mapping):
        return cell
    if type(cell) in NESTED:
        return []
    if isinstance(cell, complex | np.complexfloating):
        raise ValueError("Complex data not supported.")
    if isinstance(cell, datetime | np.datetime64):
        with contextlib.suppress(ValueError):
            if hasattr(cell, "to_pydatetime"):
                return cell.to_pydatetime(warn=False)
            return datetime.fromisoformat(written(cell))
    if times.is_duration(cell):
        return times.duration_days(cell)
    if isinstance(cell, np.bool_ | np.integer | np.floating):
        return cell.item() if type(cell) is not np.longdouble else float(cell)
    if isinstance(cell, Decimal):
        return int(cell) if cell.is_finite() and cell == int(cell) else float(cell)
    return str.__str__(written(cell))  # an enum of strings is its value


def _of_one_type(cells: list[Any]) -> Column:
    first = next((cell for cell in cells if cell is not None), None)
    if isinstance(first, list | Mapping):
        return pa.array([None if cell is None else [] for cell in cells], pa.list_(pa.null()))
    if type(first) is datetime and any(cell and cell.tzinfo for cell in cells):
        cells, first = [cell and _with_offset(cell) for cell in cells], ""  # Arrow would drop it
    try:
        return whole(pa.array(cells, pa.timestamp("us") if type(first) is datetime else None))
    except _CANNOT_CONVERT:  # integers past 64 bits, or half a surrogate pair
        texts = [None if c is None else written(c).encode(errors="replace").decode() for c in cells]
        return pa.array(texts, pa.large_string())


def _with_offset(moment: datetime) -> str:
    offset = moment.utcoffset() or timedelta()
    return (moment.astimezone(UTC) if offset.seconds % 60 else moment).isoformat()


def _from_numpy(column: Any) -> Column:
    if column.dtype.kind in "biufmMU" and not np.ma.is_masked(column):
        with contextlib.suppress(*_CANNOT_CONVERT):
            return whole(pa.array(np.asarray(column)))
    return from_objects(column.tolist() if column.dtype.kind == "O" else list(column))


def _from_pandas(column: Any) -> Column:
    if str(column.dtype) == "category":
        codes, names = column.codes, column.categories.array
        return pa.DictionaryArray.from_arrays(pa.array(codes, mask=codes < 0), _from_pandas(names))
    if str(column.dtype).startswith(("interval", "period")):
        return from_objects(list(column))
    if str(column.dtype) in ("str", "string"):
        with contextlib.suppress(*_CANNOT_CONVERT):
            return whole(pa.array(column)).cast(pa.large_string())
    if hasattr(column, "__arrow_array__") or getattr(column.dtype, "tz", None):
        with contextlib.suppress(*_CANNOT_CONVERT):
            return whole(pa.array(column))
    return _from_numpy(np.asarray(column))


def _from_polars(column: Any) -> Column:
    if str(column.dtype) in ("Object", "Int128", "UInt128"):  # which Arrow lacks
        return from_objects(column.to_list())
    return whole(column.to_arrow())
