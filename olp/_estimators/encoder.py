"""TableEncoder: a data frame as it comes, turned into rows of numbers of a fixed width."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from pyarrow import types
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from olp._base.checks import check_size
from olp._base.state import FORMAT, State
from olp._base.threads import HasLock, locked
from olp._base.types import Array, Matrix
from olp._estimators.categories import Categories, assemble
from olp._store.migrations import migrated
from olp._tables import arrays
from olp._tables.arrays import Column
from olp._tables.columns import Columns, Field, Options
from olp._tables.hashing import key_of
from olp._tables.kernels import N_SEEN
from olp._tables.kinds import as_text, kind_of_text
from olp._tables.records import as_records
from olp._tables.slots import MAX_DENSE_SLOTS, MAX_SLOTS, Block, Slots
from olp._tables.sources import Source, check_distinct, is_table, to_arrow
from olp._tables.times import DAY, read_duration
from olp._tables.values import Notation, find_columns, fold

DEFAULT_SLOTS = 1024
_KINDS = ("number", "boolean", "date", "category")


class TableEncoder(HasLock, TransformerMixin, BaseEstimator):
    """Turn a table of numbers, text, dates and gaps into numbers, one chunk at a time.

    Numbers pass through, booleans become 0 and 1, dates become days since 1970, and a missing
    cell becomes NaN. Each text column gets ``n_slots`` columns of 0 and 1: the first values to
    come have one each, and later ones share the last quarter by a hash, so width and memory are
    fixed by the first call. Letter case and surrounding blanks do not make a new value.

    Columns are matched by name, and others are passed over.

    A linear model reads a date's days as a trend that never ends, so its scores drift on later
    rows. Leave an event's time out with ``ignore``, or give the raw table to
    :class:`AUCClassifier` or :class:`PairwiseRanker`, which need no encoder.

    Parameters
    ----------
    categorical : list of str, optional
        Columns to read as categories although they hold numbers or dates.
    ignore : list of str, optional
        Columns to leave out.
    n_slots : int or dict, default=1024
        Output columns for each text column, or a dict of them by name (1024 for the rest). The
        output is a CSR matrix if any has more than 64, and otherwise a dense array.
    missing : list of str, optional
        More spellings of a missing cell, beside ``""``, ``NA``, ``N/A``, ``null``, ``?`` and such.
    decimal : {".", ","}, optional
        The decimal mark of numbers that come as text. Giving it also allows thousands separators.
    date_format : str, optional
        The ``strptime`` format of dates that do not start with the year.

    Attributes
    ----------
    kinds_ : dict
        For each column used: ``"number"``, ``"boolean"``, ``"date"`` or ``"category"``, as the
        first call showed it.
    categories_ : dict
        For each text column, the values that have a slot of their own. ``""`` stands for missing.
    n_features_in_ : int
    feature_names_in_ : ndarray of str
        The columns of the first call, if it had names.

    Examples
    --------
    >>> import pandas as pd
    >>> table = pd.DataFrame({"amount": [12.5, None], "city": ["Oslo", " oslo"]})
    >>> TableEncoder(n_slots=2).fit_transform(table).tolist()
    [[12.5, 1.0, 0.0], [nan, 1.0, 0.0]]
    """

    __module__ = "olp"  # for pickles, since only the public module is sure to stay

    def __init__(
        self,
        *,
        categorical: Sequence[str] | None = None,
        ignore: Sequence[str] | None = None,
        n_slots: int | Mapping[str, int] = DEFAULT_SLOTS,
        missing: Sequence[str] | None = None,
        decimal: str | None = None,
        date_format: str | None = None,
    ) -> None:
        self.categorical = categorical
        self.ignore = ignore
        self.n_slots = n_slots
        self.missing = missing
        self.decimal = decimal
        self.date_format = date_format

    def fit(self, X: Any, y: Any = None) -> Self:
        """Start afresh, and learn the kinds of the columns and their categories."""
        self._encode(X, learn=True, reset=True)
        return self

    def partial_fit(self, X: Any, y: Any = None) -> Self:
        """Learn new categories. The first call with rows fixes the kinds and the width."""
        with self._lock.learner:
            if self.__sklearn_is_fitted__():
                self._encode(X, learn=True)
            elif _as_source(X).n_rows:
                self.fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        """``fit`` and ``transform`` in one pass."""
        return self._encode(X, learn=True, reset=True)

    @locked
    def transform(self, X: Any) -> Matrix:
        """The rows as float64: first the numbers, then the slots of each text column."""
        check_is_fitted(self)
        return self._encode(X, learn=False)

    @locked
    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """A name for each output column: ``column``, or ``column=value`` for a category."""
        check_is_fitted(self)
        given = self._names if input_features is None else [str(name) for name in input_features]
        if len(given) != len(self._names) or (self._named and given != self._names):
            raise ValueError("input_features is not equal to feature_names_in_.")
        renamed = dict(zip(self._names, given, strict=True))
        names = [renamed[name] for name in self.kinds_ if name not in self._categories]
        for name, categories in self._categories.items():
            names += [f"{renamed[name]}={value}" for value in categories.slot_names()]
        return np.array(names, dtype=object)

    @property
    @locked
    def categories_(self) -> dict[str, list[str]]:
        return {name: list(categories.names) for name, categories in self._categories.items()}

    def _as_columns(self) -> Columns:
        """The same layout as a model's own, for reading encoded rows back."""
        kinds = {name: "category" if name in self._categories else "number" for name in self.kinds_}
        names, blocks = list(kinds), {}
        for name, categories in self._categories.items():
            keys = [key_of(value.casefold()) if value else 0.0 for value in categories.names]
            sizes = {"size": categories.n_slots, "n_named": categories.n_named, "low": 0, "high": 0}
            state = sizes | {"names": categories.names, "keys": keys}
            blocks[names.index(name)] = Block.from_state(state)
        slots = Slots([j for j in range(len(names)) if j not in blocks], blocks)
        columns = Columns([Field(*item, Notation()) for item in kinds.items()], None, slots)
        for j, block in blocks.items():  # once the named slots are taken, any value may have come
            is_full = len(block.keys) == block.n_named
            columns.seen[names[j]][slice(None) if is_full else block.keys.astype(int) % N_SEEN] = (
                True
            )
        return columns

    @property
    def _notation(self) -> Notation:
        return Options({}, self.decimal, self.date_format, _as_list(self.missing)).notation()

    @property
    def _width(self) -> int:
        n_slots = sum(categories.n_slots for categories in self._categories.values())
        return len(self.kinds_) - len(self._categories) + n_slots

    def _encode(self, X: Any, *, learn: bool, reset: bool = False) -> Matrix:
        source, notation = _as_source(X), self._notation
        if reset:
            fresh = TableEncoder(**self.get_params())
            fresh._lay_out(source, is_table(X) and source.is_named)
            rows = fresh._encode(X, learn=True)
            with self._lock.learner:
                self._set_layout(fresh._get_state()["layout"])
            return rows
        at = self._select(source, is_table(X))
        plain = [name for name in self.kinds_ if name not in self._categories]
        numbers, ready = self._floats(X, source.n_rows, {name: at[name] for name in plain})
        unread = [name for name in self.kinds_ if name not in ready]
        table = dict(zip(unread, source.at([at[name] for name in unread]), strict=True))
        for index, name in enumerate(plain):
            if name not in ready:
                numbers[:, index] = _numbers(table[name], name, self.kinds_[name], notation)
        values = [its.read(table[name], name, notation) for name, its in self._categories.items()]

        # Every cell has been read by now, so a refused call has changed nothing.
        if learn:
            self._learn_values([names for _, names in values])
        hot = np.empty((source.n_rows, len(values)), dtype=np.int64)
        start, sparse = len(plain), False
        for index, categories in enumerate(self._categories.values()):
            codes, names = values[index]
            hot[:, index] = start + categories.locate(names)[codes]
            start += categories.n_slots
            sparse |= categories.n_slots > MAX_DENSE_SLOTS
        if not sparse:
            check_size(8 * source.n_rows * start, "The encoded rows", "Pass fewer rows a call.")
        return assemble(numbers, hot, start, sparse)

    @locked
    def _learn_values(self, values: list[list[str]]) -> None:
        for categories, names in zip(self._categories.values(), values, strict=True):
            categories.learn(names)

    def _floats(self, X: Any, n_rows: int, at: dict[str, int]) -> tuple[Array, set[str]]:
        """Room for the numbers, and the columns that were floats and went there in one copy."""
        numbers = np.empty((n_rows, len(at)))
        if not isinstance(X, pd.DataFrame) or _as_list(self.missing):
            return numbers, set()
        dtypes, names = X.dtypes.tolist(), np.array(list(at), dtype=object)
        ready = np.array(
            [dtypes[at[n]] == np.float64 and self.kinds_[n] != "date" for n in at], bool
        )
        block = X.iloc[:, np.array(list(at.values()), int)[ready]].to_numpy(np.float64)
        numbers[:, slice(None) if ready.all() else ready] = block
        return numbers, set(names[ready][~np.isinf(block).any(axis=0)])

    def _lay_out(self, source: Source, named: bool) -> None:
        names = source.names
        check_distinct(names)
        ignored = _positions(_as_list(self.ignore), names)
        forced = _positions(_as_list(self.categorical), names)
        used = [index for index in range(len(names)) if index not in ignored]
        if not source.n_rows or not used:
            shape = (source.n_rows, len(names))
            raise ValueError(f"Found 0 samples or no columns to encode (shape={shape}).")
        notation = self._notation
        kinds = {
            names[index]: "category" if index in forced else _kind_of(column, notation)
            for index, column in zip(used, source.at(used), strict=True)
        }
        slots: list[Any] = [self.n_slots] * len(names)
        if isinstance(self.n_slots, Mapping):
            chosen = _positions([str(name) for name in self.n_slots], names)
            by_position = dict(zip(chosen, self.n_slots.values(), strict=True))
            slots = [by_position.get(index, DEFAULT_SLOTS) for index in range(len(names))]
        columns = [
            {"name": name, "kind": kinds.get(name), "n_slots": n_slots, "values": []}
            for name, n_slots in zip(names, slots, strict=True)
        ]
        self._set_layout({"named": named, "columns": columns})

    def _select(self, source: Source, labelled: bool) -> dict[str, int]:
        names = source.names
        by_name = labelled and not (self._named is False and source.is_named)
        if not by_name:
            if len(names) != self.n_features_in_:
                raise ValueError(
                    f"X has {len(names)} features, but TableEncoder is expecting "
                    f"{self.n_features_in_} features as input."
                )
            names = self._names
        return dict(zip(self.kinds_, _positions(list(self.kinds_), names), strict=True))

    @locked
    def _set_layout(self, layout: State) -> None:
        used = [column for column in layout["columns"] if column["kind"] is not None]
        for column in used:
            if column["kind"] not in _KINDS:
                raise ValueError(f"Unknown kind of column: {column['kind']!r}.")
            n_slots = column["n_slots"]
            if not isinstance(n_slots, Integral) or not 2 <= int(n_slots) <= MAX_SLOTS:
                raise ValueError(f"n_slots must be from 2 to {MAX_SLOTS:,}, not {n_slots!r}.")
        self._named = bool(layout["named"])
        self._names = [column["name"] for column in layout["columns"]]
        self._categories = {
            column["name"]: Categories(
                int(column["n_slots"]), column["values"], column.get("n_named")
            )
            for column in used
            if column["kind"] == "category"
        }
        self.kinds_: dict[str, str] = {column["name"]: column["kind"] for column in used}
        self.n_features_in_ = len(self._names)
        self.__dict__.pop("feature_names_in_", None)
        if self._named:
            self.feature_names_in_ = np.array(self._names, dtype=object)

    @locked
    def _get_state(self) -> State:
        parameters = {name: _plain(value) for name, value in self.get_params().items()}
        layout = None
        if self.__sklearn_is_fitted__():
            columns = []
            for name in self._names:
                categories = self._categories.get(name) or Categories(DEFAULT_SLOTS)
                slots = {
                    "n_slots": categories.n_slots,
                    "n_named": categories.n_named,
                    "values": list(categories.names),
                }
                columns.append({"name": name, "kind": self.kinds_.get(name), **slots})
            layout = {"named": self._named, "columns": columns}
        return {"format": FORMAT, "parameters": parameters, "layout": layout}

    def _set_state(self, state: State) -> None:
        state = migrated("encoder", state)
        parameters = dict(state["parameters"])
        if isinstance(parameters["n_slots"], list):
            parameters["n_slots"] = dict(parameters["n_slots"])
        self.__dict__.update(parameters)
        if state["layout"] is not None:
            self._set_layout(state["layout"])

    def __getstate__(self) -> State:
        return {**self._get_state(), "output": getattr(self, "_sklearn_output_config", None)}

    def __setstate__(self, state: State) -> None:
        self._set_state(state)
        if state.get("output"):
            self._sklearn_output_config = state["output"]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kinds_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _as_source(X: Any) -> Source:
    if as_records(X):
        return Source(to_arrow(X))
    if is_table(X):
        return Source(X)
    cells = np.array(X, dtype=object) if isinstance(X, list) else X
    return Source(check_array(cells, dtype=None, ensure_all_finite=False, ensure_min_samples=0))


def _kind_of(column: Column, notation: Notation) -> str:
    kind = column.type
    if types.is_dictionary(kind):
        return "category"
    if types.is_boolean(kind):
        return "boolean"
    if arrays.is_time(column):
        return "date"
    if arrays.is_numeric(column) or types.is_duration(kind):
        return "number"
    rows = np.flatnonzero(arrays.is_filled(column, notation))
    if not len(rows):
        return "category" if types.is_large_string(kind) else "number"  # pandas' own text type
    texts = as_text(column.take(rows[:: len(rows) // 200 | 1]))
    cells = set(map(fold, texts.to_pylist()))
    if cells <= {"false", "true"}:
        return "boolean"
    if any(read_duration(text) < np.inf for text in cells):
        return "category"
    return kind_of_text(texts, notation).replace("text", "category")


def _numbers(column: Column, name: str, kind: str, notation: Notation) -> Array:
    if kind != "date":
        return arrays.numbers(column, name, notation)
    return (
        arrays.checked(arrays.read_microseconds(column, notation), kind, column, name, notation)
        / DAY
    )


def _positions(wanted: list[str], names: list[str]) -> list[int]:
    found = find_columns(wanted, names)
    absent = [name for name, position in zip(wanted, found, strict=True) if position is None]
    if absent:
        raise ValueError(f"The table needs one column named {', '.join(map(repr, absent[:5]))}.")
    return [position for position in found if position is not None]


def _as_list(names: Any) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _plain(value: Any) -> Any:
    """A parameter as JSON holds it. Columns' names are data, so they are not used as keys."""
    if isinstance(value, Mapping):
        return [[str(name), int(n_slots)] for name, n_slots in value.items()]
    if isinstance(value, Integral):
        return int(value)
    return value if value is None or isinstance(value, str) else _as_list(value)
