"""TableEncoder: a data frame as it comes, turned into rows of numbers of a fixed width."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted

from olp._core.limits import check_size
from olp._core.state import State
from olp._core.types import Array, Matrix
from olp._persist.migrations import FORMAT, migrated
from olp._tables.categories import Categories, assemble, category_names
from olp._tables.cells import MISSING, Frame, Notation, find_columns, fold
from olp._tables.records import as_records
from olp._tables.sources import is_arrow, to_arrow

DEFAULT_SLOTS = 1024
MAX_DENSE_SLOTS = 64
_MAX_SLOTS = 2**24
_KINDS = ("number", "boolean", "date", "category")


class TableEncoder(TransformerMixin, BaseEstimator):
    """Turn a table of numbers, text, dates and gaps into numbers, one chunk at a time.

    Numbers pass through, booleans become 0 and 1, dates become days since 1970, and a missing
    cell becomes NaN. Each text column gets ``n_slots`` columns of 0 and 1: the first values to
    come have one each, and later ones share the last quarter by a hash, so width and memory are
    fixed by the first call. Letter case and surrounding blanks do not make a new value.

    Columns are matched by name, and others are passed over. This is the encoding of ``olp train``.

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
        if self.__sklearn_is_fitted__():
            self._encode(X, learn=True)
        elif _as_frame(X).shape[0]:
            self.fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Matrix:
        """``fit`` and ``transform`` in one pass."""
        return self._encode(X, learn=True, reset=True)

    def transform(self, X: Any) -> Matrix:
        """The rows as float64: first the numbers, then the slots of each text column."""
        check_is_fitted(self)
        return self._encode(X, learn=False)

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
    def categories_(self) -> dict[str, list[str]]:
        return {name: list(categories.names) for name, categories in self._categories.items()}

    @property
    def _notation(self) -> Notation:
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        missing = MISSING | {fold(word) for word in _as_list(self.missing)}
        return Notation(self.decimal, self.date_format, missing)

    @property
    def _width(self) -> int:
        n_slots = sum(categories.n_slots for categories in self._categories.values())
        return len(self.kinds_) - len(self._categories) + n_slots

    def _encode(self, X: Any, *, learn: bool, reset: bool = False) -> Matrix:
        X = _as_frame(X) if is_arrow(X) or as_records(X) else X
        frame, notation = _as_frame(X), self._notation
        if reset:
            fresh = TableEncoder(**self.get_params())
            fresh._lay_out(frame, _has_names(X))
            rows = fresh._encode(X, learn=True)
            self._set_layout(fresh._get_state()["layout"])
            return rows
        at = self._select(frame, hasattr(X, "columns"))
        plain = [name for name in self.kinds_ if name not in self._categories]
        numbers = self._numbers(frame, {name: at[name] for name in plain}, notation)
        values = [
            category_names(frame.iloc[:, at[name]], notation.missing) for name in self._categories
        ]

        # Every cell has been read by now, so a refused call has changed nothing.
        hot = np.empty((len(frame), len(values)), dtype=np.int64)
        start, sparse = len(plain), False
        for index, categories in enumerate(self._categories.values()):
            codes, names = values[index]
            if learn:
                categories.learn(names)
            hot[:, index] = start + categories.locate(names)[codes]
            start += categories.n_slots
            sparse |= categories.n_slots > MAX_DENSE_SLOTS
        if not sparse:
            check_size(8 * len(frame) * start, "The encoded rows", "Pass fewer rows a call.")
        return assemble(numbers, hot, start, sparse)

    def _numbers(self, frame: Frame, at: dict[str, int], notation: Notation) -> Array:
        names, positions = list(at), list(at.values())
        numbers = np.empty((len(frame), len(names)))
        # Columns that are floats already go in one copy, unless they may hold a code for missing.
        dtypes = frame.dtypes.tolist()
        ready = np.array(
            [dtypes[at[name]] == np.float64 and self.kinds_[name] != "date" for name in names], bool
        ) & (not _as_list(self.missing))
        if ready.any():
            block = frame.iloc[:, np.array(positions)[ready]].to_numpy()
            numbers[:, slice(None) if ready.all() else ready] = block
            ready[ready] = ~np.isinf(block).any(axis=0)
        for index in np.flatnonzero(~ready):
            read = notation.dates if self.kinds_[names[index]] == "date" else notation.numbers
            numbers[:, index] = read(frame.iloc[:, positions[index]])
        return numbers

    def _lay_out(self, frame: Frame, named: bool) -> None:
        names = [str(name) for name in frame.columns]
        if len(set(names)) < len(names):
            twice = next(name for name in names if names.count(name) > 1)
            raise ValueError(f"Two columns are named {twice!r}. Rename one.")
        ignored = _positions(_as_list(self.ignore), names)
        forced = _positions(_as_list(self.categorical), names)
        if not len(frame) or len(set(ignored)) == len(names):
            raise ValueError(f"Found 0 samples or no columns to encode (shape={frame.shape}).")
        notation = self._notation
        kinds = {
            name: "category" if index in forced else notation.kind_of(frame.iloc[:, index])
            for index, name in enumerate(names)
            if index not in ignored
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

    def _select(self, frame: Frame, labelled: bool) -> dict[str, int]:
        names = [str(name) for name in frame.columns]
        by_name = labelled and not (self._named is False and _has_names(frame))
        if not by_name:
            if len(names) != self.n_features_in_:
                raise ValueError(
                    f"X has {len(names)} features, but TableEncoder is expecting "
                    f"{self.n_features_in_} features as input."
                )
            names = self._names
        return dict(zip(self.kinds_, _positions(list(self.kinds_), names), strict=True))

    def _set_layout(self, layout: State) -> None:
        used = [column for column in layout["columns"] if column["kind"] is not None]
        for column in used:
            if column["kind"] not in _KINDS:
                raise ValueError(f"Unknown kind of column: {column['kind']!r}.")
            n_slots = column["n_slots"]
            if not isinstance(n_slots, Integral) or not 2 <= int(n_slots) <= _MAX_SLOTS:
                raise ValueError(f"n_slots must be from 2 to {_MAX_SLOTS:,}, not {n_slots!r}.")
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


def _as_frame(X: Any) -> Frame:
    if isinstance(X, pd.DataFrame):
        frame = X
    elif is_arrow(X) or as_records(X):
        frame = to_arrow(X).to_pandas(integer_object_nulls=True)
    elif hasattr(X, "columns"):  # polars, for one, without needing pyarrow
        frame = pd.DataFrame({name: _as_column(X[name]) for name in X.columns})
    else:
        cells = np.array(X, dtype=object) if isinstance(X, list) else X
        cells = check_array(cells, dtype=None, ensure_all_finite=False, ensure_min_samples=0)
        frame = pd.DataFrame(cells).infer_objects()
    if any(dtype.kind == "c" for dtype in frame.dtypes):
        raise ValueError("Complex data not supported.")
    return frame


def _as_column(column: Any) -> Any:
    categorical = str(column.dtype).startswith(("Categorical", "Enum"))
    return pd.Categorical(column.to_list()) if categorical else np.asarray(column)


def _has_names(X: Any) -> bool:
    return hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns)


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
