"""A saved model, ready to score files."""

import contextlib
import warnings
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

import olp
from olp._core.types import Array, Matrix
from olp._core.wording import note
from olp._estimators.encoder import TableEncoder
from olp._runs.feed import Feed, Rows, Schema, column_named, read_options
from olp._runs.flags import TASKS, Flags
from olp._runs.progress import Progress
from olp._runs.record import Record
from olp._tables.cells import canonical
from olp._tables.libsvm import LABEL, QUERY, LibsvmTable
from olp._tables.opening import open_table
from olp._tables.table import Chunk, Table


def load_with_record(path: str) -> tuple[Any, Record | None]:
    model = olp.load(path)
    record = Record.of(model)
    if record is not None and not record.finished:
        note(f"{path} is a checkpoint at row {record.n_rows:,}; --resume finishes it")
    return model, record


def scores(model: Any, X: Matrix) -> Array:
    result: Array = model.decision_function(X) if is_auc(model) else model.predict(X)
    return result


def transformed(model: Any, X: Matrix) -> Array:
    """An array, whatever scikit-learn's ``transform_output`` says."""
    return np.asarray(model.transform(X))


def is_auc(model: Any) -> bool:
    return type(model).__name__ == TASKS["auc"]


class Scoring:
    """A model and a file. ``reading`` matches the columns, and gives each chunk with its rows."""

    def __init__(self, flags: Flags, labelled: bool, watch: type[Progress] = Progress) -> None:
        self.model, self.record = load_with_record(flags["model"])
        self._flags, self._labelled, self._watch = flags, labelled, watch
        self.n_rows = 0

    @contextlib.contextmanager
    def reading(self) -> Iterator[Iterator[tuple[Chunk, Rows]]]:
        flags, path = self._flags, self._flags["file"]
        with contextlib.ExitStack() as stack:
            opened = None
            if self.record is None:
                # The feed orders the columns, and hands the model rows without names.
                warnings.filterwarnings("ignore", "X does not have valid feature names")
                expected = [*getattr(self.model, "feature_names_in_", []), flags.get("target", "")]
                opened = stack.enter_context(
                    open_table(path, read_options(flags), list(filter(None, expected)))
                )
                schema, encoder = _guess_schema(self.model, opened, flags)
            else:
                roles = {role: flags[role] for role in ("target", "qid") if role in flags}
                schema, encoder = replace(self.record.schema, **roles), self.model._encoder
            if self._labelled and schema.target is None:
                raise ValueError("The model does not know its label's column. Pass --target.")
            self.feed = Feed(replace(schema, weight=None), encoder, flags, labelled=self._labelled)
            table, chunks = stack.enter_context(self.feed.open(path, opened=opened))
            yield stack.enter_context(contextlib.closing(self._rows(table, chunks)))

    def _rows(
        self, table: Table, chunks: Iterator[Chunk]
    ) -> Generator[tuple[Chunk, Rows], None, None]:
        n_blank = 0
        with contextlib.closing(
            self._watch(table.name, lambda: f"{self.n_rows:,} rows")
        ) as progress:
            for chunk in chunks:
                rows = self.feed.rows(chunk)
                self.n_rows, n_blank = self.n_rows + len(rows), n_blank + chunk.n_blank
                if len(rows):
                    yield chunk, rows
                progress.show(chunk.progress)
        if n_blank:
            note(f"passed over {n_blank:,} rows of {table.name} with every cell empty")


def _guess_schema(model: Any, table: Table, flags: Flags) -> tuple[Schema, TableEncoder | None]:
    """For a model from Python: its columns by name if it has names, and otherwise in order."""
    task = "auc" if is_auc(model) else "rank" if hasattr(model, "predict") else "metric"
    roles = [column_named(flags[r], r, table) if r in flags else None for r in ("target", "qid")]
    schema = Schema(task, table.columns, roles[0], roles[1], header=flags.get("header"))
    if task == "auc":
        schema.negative, schema.positive = map(canonical, model.classes_)
    if isinstance(table, LibsvmTable):
        schema.target, schema.n_features = LABEL, model.n_features_in_
        schema.qid = QUERY if QUERY in table.columns and task == "rank" else None
        schema.zero_based = flags.get("zero_based", False)
        table.options = replace(
            table.options, n_features=schema.n_features, zero_based=schema.zero_based
        )
        return schema, None
    if model._encoder is not None:
        return schema, model._encoder
    others = {schema.target, schema.qid, *flags.get("id", [])}
    names = list(getattr(model, "feature_names_in_", [c for c in table.columns if c not in others]))
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"{table.name} has {len(names)} columns of features, but the model takes "
            f"{model.n_features_in_} and knows no names. Remove the others, or name them with --id."
        )
    return schema, TableEncoder().fit(pd.DataFrame(np.zeros((1, len(names))), columns=names))
