"""The first stage: the wrapped classifier's model, and the reading of tables into its rows.

Only this file turns to the inside of the estimators.
"""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.labels import Labels
from olp._base.rows import Rows, chunks, for_kernel
from olp._base.state import State
from olp._base.threads import ModelLock
from olp._base.types import Array, Matrix
from olp._base.wording import some
from olp._estimators.classifier import AUCClassifier
from olp._estimators.explained import Explains, warn_of_suspect_columns
from olp._estimators.first_call import table_inputs
from olp._estimators.fitted import Inputs, restore, start
from olp._estimators.learning import Lesson
from olp._estimators.reading import kinds_of, readouts
from olp._estimators.serving import explainer_of
from olp._estimators.storing import describe_setting, file_contents, restore_settings
from olp._explain.readout import Readout
from olp._explain.terms import Explainer
from olp._models import layout_of
from olp._tables import records
from olp._tables.batches import TableRows, source_for, with_rows
from olp._tables.columns import Columns, Field, Options
from olp._tables.sources import Source

_KIND = "AUCClassifier"
_LARGEST = 20.0  # log-odds


class Piece(NamedTuple):
    """Some rows of a call."""

    start: int
    rows: Matrix  # as the model takes them
    cells: Array  # [row, column], without the words


def settings_of(estimator: AUCClassifier) -> dict[str, Any]:
    """The classes are 0 and 1 here, and a table of numbers has a history too."""
    settings = copy.deepcopy(AUCClassifier().get_params() | estimator.get_params(deep=False))
    if settings["trackers"]:
        raise ValueError(
            "Trackers score each row as if its label came at once. Leave them out of a "
            "LiveModel's estimator, and read its report() instead."
        )
    features = "effects" if settings["features"] == "auto" else settings["features"]
    if layout_of(features) != "keys":
        raise ValueError(
            f'A LiveModel tells ids apart, which features="{features}" does not. Use "auto", '
            '"effects" or "nonlinear".'
        )
    return dict(settings) | {"features": features, "pos_label": 1}


def _survey(
    source: Source, options: Options, settings: dict[str, Any], deadline: str | None
) -> Columns:
    """A log need not be in order, so its only date is its clock."""
    kinds = dict(settings["columns"] or {}) | ({deadline: "ignore"} if deadline else {})
    columns = table_inputs(source, options, settings | {"columns": kinds}).columns
    assert columns is not None
    if columns.clock is None and columns.kinds.count("date") == 1:
        columns.clock = columns.kinds.index("date")
    return columns


class FirstStage(Explains):
    """It scores with the calibration that it had at the end of its last lesson."""

    def __init__(self, fitted: Any, calibration: Sequence[float] = (math.nan, 0.0)) -> None:
        self._fitted, self.columns = fitted, fitted.columns
        self.slope, self.intercept = calibration
        if self.columns.clock is None:
            dates = [repr(field.name) for field in self.columns.used if field.kind == "date"]
            raise ValueError(
                "A LiveModel needs the time of each event, but "
                + (f"none of {some(dates)} runs in order" if dates else "the table has no dates")
                + '. Name it, as in LiveModel(AUCClassifier(columns={"time": "clock"}), …), '
                + "or with the command's --clock."
            )

    @classmethod
    def begin(
        cls,
        estimator: AUCClassifier,
        source: Source,
        options: Options,
        deadline: str | None,
        seed: int,
    ) -> "FirstStage":
        settings = settings_of(estimator)
        columns = _survey(source, options, settings, deadline)
        names = np.array([field.name for field in columns.fields], dtype=object)
        inputs = Inputs(columns.width, columns.sparse, names, columns, settings["features"])
        fitted = start(_KIND, settings, inputs, seed)
        fitted.adopt(Labels().extended(np.array([0, 1])))
        return cls(fitted)

    @property
    def settings(self) -> dict[str, Any]:
        return dict(self._fitted.settings)

    @property
    def n_learned(self) -> int:
        return int(self._fitted.model.n_seen)

    @property
    def clock(self) -> Field:
        return self.columns.used[self.columns.clock]  # type: ignore[no-any-return]

    @property
    def kinds(self) -> dict[str, str]:
        return kinds_of(self._fitted)

    # Reading

    def dates_named(self, name: str) -> Field:
        """Another column of dates, which are written as the clock's are."""
        return replace(self.clock, name=name)

    def pieces_to_learn(self, source: Source, is_new: Array) -> tuple[Iterator[Piece], Array]:
        """And the rows' times. Every cell is checked at once, and learned as its piece is drawn."""
        table = TableRows(self.columns, source)
        pieces = (self.piece_of(rows, start) for start, rows in table.to_learn(is_new))
        return pieces, np.asarray(table.times)

    def pieces_to_score(self, X: Any) -> Iterator[Piece]:
        if type(X) is dict and not self.columns.sparse:
            return iter([self.piece_of(records.encode_record(self.columns, X))])
        table = TableRows(self.columns, with_rows(source_for(X, self.columns), 1))
        return map(self.piece_of, table.to_score(self._fitted.model.n_seen))

    def piece_of(self, rows: Matrix, start: int = 0) -> Piece:
        if self.columns.sparse:
            cells = rows[:, : len(self.columns.names)].toarray()
            return Piece(start, rows, for_kernel(cells, np.float64))
        cells = for_kernel(rows, np.float64)
        return Piece(start, cells, cells)

    def read_dict(self, X: Any) -> records.Event | None:
        """None leaves X to ``pieces_to_learn``. Nothing changes until ``accept``."""
        if type(X) is dict and not self.columns.sparse:
            return records.read_event(self.columns, X)
        return None

    def accept(self, event: records.Event) -> None:
        if records.learn_usual_cells(event) is None:
            records.learn_cells(event)

    def words_of(self, rows: Matrix) -> list[bytes]:
        """Each row's keys of words. Their places follow from its cells, which count them."""
        words = rows[:, len(self.columns.names) :]
        words.sort_indices()
        return [keys.tobytes() for keys in np.split(words.data, words.indptr[1:-1])]

    def _with_words(self, cells: Array, words: list[bytes]) -> Matrix:
        counts = np.nan_to_num(cells[:, self.columns.texts]).astype(np.int64)
        firsts = np.resize(np.arange(counts.shape[1]) * self.columns.max_words, counts.size)
        flat = counts.ravel()
        places = np.arange(flat.sum()) + np.repeat(firsts + flat - flat.cumsum(), flat)
        parts = np.frombuffer(b"".join(words)), places, np.append(0, counts.sum(axis=1).cumsum())
        shape = len(cells), self.columns.width - cells.shape[1]
        sides = scipy.sparse.csr_matrix(cells), scipy.sparse.csr_matrix(parts, shape)
        return scipy.sparse.hstack(sides, "csr")

    # Scoring and learning

    def log_odds(self, rows: Matrix) -> Array:
        """NaN until both classes have been learned."""
        model = self._fitted.model
        scores = [model.score(part) for _, part in chunks(rows, self.columns.sparse)]
        return np.asarray(
            (self.slope * (np.concatenate(scores) + self.intercept)).clip(-_LARGEST, _LARGEST)
        )

    def log_odds_of_one(self, row: Rows) -> float:
        odds: float = self.slope * (self._fitted.model.score(row).item() + self.intercept)
        return math.copysign(_LARGEST, odds) if abs(odds) > _LARGEST else odds

    def learn(self, cells: Array, words: list[bytes], labels: Array) -> None:
        fitted, y = self._fitted, labels.astype(np.float64)
        rows = self._with_words(cells, words) if self.columns.sparse else cells
        Lesson(fitted, ModelLock(), None, None).learn(rows, y.__getitem__, 1, False)
        if fitted.model.class_totals()[0].all():
            calibration = fitted.calibration()
            self.slope, self.intercept = float(calibration.slope), float(calibration.intercept)

    def warn_of_columns(self, n_before: int) -> None:
        """Such as one that gives the label away."""
        if self.n_learned > n_before:
            warn_of_suspect_columns(self._fitted, n_before)

    def explainer(self) -> Explainer:
        return explainer_of(self._fitted)

    def readouts(self, X: Any) -> Iterator[Readout]:
        return readouts(self._fitted, X)

    # Saving

    @staticmethod
    def describe(estimator: AUCClassifier) -> State:
        """The settings as they were given, in a file's terms."""
        given = {name: getattr(estimator, name) for name in AUCClassifier().get_params()}
        return {name: describe_setting(name, value, 0) for name, value in given.items()}

    @staticmethod
    def estimator(described: State, handed_in: Mapping[str, Any]) -> AUCClassifier:
        return AUCClassifier(**restore_settings(described, handed_in, 0))

    def get_state(self, for_file: bool) -> State:
        """A file holds a description of the settings, and a pickle the settings themselves."""
        own = {"calibration": [self.slope, self.intercept]}
        if for_file:
            contents = file_contents(self._fitted)
            return own | {"settings": contents["settings"], "fitted": contents["fitted"]}
        return own | {"settings": self.settings, "fitted": self._fitted.get_state()}

    @classmethod
    def from_state(cls, state: State, handed_in: Mapping[str, Any] | None) -> "FirstStage":
        """``handed_in`` are ``load``'s arguments, if the state comes from a file."""
        settings = dict(state["settings"])
        if handed_in is not None:
            settings = restore_settings(settings, handed_in, state["fitted"]["width"])
        return cls(restore(_KIND, settings, state["fitted"]), state["calibration"])
