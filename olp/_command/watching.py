"""What a run notices in passing: columns that have changed, and columns that are suspect."""

import shlex
import warnings
from typing import Any

import numpy as np

from olp._base.wording import ColumnWarning, flag, note
from olp._command.feed import FileRows, Schema, located
from olp._command.flags import KIND_FLAGS
from olp._command.naming import renamer
from olp._command.record import Record
from olp._estimators.reading import layout_of, readouts
from olp._estimators.serving import explainer_of
from olp._estimators.summary import comparison_of, has_sample
from olp._explain.drift import MISSING, UNSEEN, Change
from olp._explain.suspects import Suspicions

_SAMPLE_ROWS, _FEW_ROWS, _FEW_ROWS_TURN = 1024, 16, 16
_PIPE_ROWS = 5000  # looked at between two verdicts on a pipe, which may never end
_MAX_NOTES = 5


class DriftWatch:
    """Compares a sample of one input with the rows that the model had learned before it."""

    def __init__(self, model: Any, schema: Schema, name: str, is_endless: bool) -> None:
        self._model, self._name, self._is_endless = model, name, is_endless
        self._rename, self._n_chunks = renamer(schema), 0
        self._told: set[int] = set()
        can_compare = hasattr(model, "drift") and has_sample(model._fitted)
        self._comparison = comparison_of(model._fitted) if can_compare else None

    def add(self, rows: FileRows) -> None:
        self._n_chunks += 1
        turn = _FEW_ROWS_TURN if len(rows) < _FEW_ROWS else 1  # a lone event must not wait for it
        if self._comparison is None or not len(rows) or self._n_chunks % turn:
            return
        # Not evenly spaced, since a table may have a period.
        generator = np.random.default_rng(self._n_chunks)
        chosen = np.sort(generator.choice(len(rows), min(len(rows), _SAMPLE_ROWS), replace=False))
        sample = rows if len(chosen) == len(rows) else rows[chosen]
        with located(sample.place):
            for side in [sample.X] + [sample.other] * (sample.other is not None):
                for readout in readouts(self._model._fitted, side):
                    self._comparison.add(readout, weight=turn * len(rows) / len(sample))
        if self._is_endless and self._comparison.n_rows >= _PIPE_ROWS:
            self.tell()

    def tell(self) -> None:
        if self._comparison is None:
            return
        changes = self._comparison.changes()
        self._comparison.restart()
        new = [one for one in changes if one.plain is not None and one.column not in self._told]
        self._told.update(change.column for change in new)
        explainer = explainer_of(self._model._fitted)
        for change in new[:_MAX_NOTES]:
            column = self._rename(explainer.column_name(change.column))
            note(f"in {self._name}, {_in_words(change, repr(column))}")
        if len(new) > _MAX_NOTES:
            note(f"in {self._name}, {len(new) - _MAX_NOTES:,} more columns have changed")

    @property
    def is_on(self) -> bool:
        return self._comparison is not None


def _in_words(change: Change, column: str) -> str:
    if change.plain == MISSING:
        return (
            f"{column} is missing in {change.missing:.0%} of the rows, against "
            f"{change.missing_in_training:.0%} in training"
        )
    if change.plain == UNSEEN:
        return (
            f"{change.unseen:.0%} of the values of {column} were never seen in training; check "
            "that they are written as they were then"
        )
    return (
        f"the values of {column} have shifted since training, by {change.shift:.2f} on a scale "
        "from 0 to 1; check their unit and their source"
    )


class SuspectWatch(Suspicions):
    """The model's warnings of suspect columns, in the command's terms."""

    def __init__(self, model: Any, record: Record) -> None:
        warnings.filterwarnings("ignore", category=ColumnWarning)
        hints = getattr(model._learned and model._learned.columns, "hints", {})
        told = [name for name, hint in hints.items() if hint == "ids"]  # with the first rows
        schema, texts = record.schema, record.flags.get("number", [])
        numbers = [*texts, *(part for text in texts for part in text.split(","))]
        super().__init__(record.n_rows, told + numbers)
        self._model, self._schema, self._rename = model, schema, renamer(schema)

    def check(self, is_last: bool = False) -> None:
        model = self._model
        if not hasattr(model, "explain") or not model.__sklearn_is_fitted__():
            return
        if is_last or model.n_samples_seen_ >= self.due_at:
            fitted = model._fitted
            for text in self.look(
                fitted.model, layout_of(fitted), fitted.names, fitted.features == "linear", is_last
            ):
                note(self._rename(text))

    def spell(self, names: list[str], kind: str) -> str:
        if self._schema.n_features is not None:  # no flag names a feature of sparse rows
            return ""
        option = next(option for option, its in KIND_FLAGS.items() if its == kind)
        return " ".join(f"{flag(option)} {shlex.quote(name)}" for name in names)
