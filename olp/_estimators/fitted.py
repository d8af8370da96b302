"""All that an estimator or a scorer has learned. Nothing here needs scikit-learn."""

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from olp._base.labels import Labels
from olp._base.state import State, Stateful, stored
from olp._base.types import Array
from olp._estimators.watching import LateWatch
from olp._models import build_model, choose_features
from olp._models.calibration import Calibration
from olp._models.calibrator import Calibrator, Intercept
from olp._models.settings import make_setup
from olp._tables.columns import Columns, plain_columns
from olp._tables.values import ANSWERS, fold

_LEANINGS = ANSWERS | {"positive": 1, "pos": 1, "negative": 0, "neg": 0, "-1": 0}


@dataclass(frozen=True)
class Inputs:
    """What the first call settled about the rows."""

    width: int
    sparse: bool
    names: Array | None = None
    columns: Columns | None = None  # if it was a raw table
    features: str | None = None  # the family, if the table chose it


class Fitted(Stateful):
    """One model, with how its rows are read and what its labels and scores mean.

    ``kind`` names the estimator's class, and ``settings`` are its parameters at the first call.
    """

    _fields = stored(
        "model", "trackers", "labels", "calibrator", "has_queries", "serving_only", "summary"
    )

    def __init__(
        self,
        kind: str,
        settings: dict[str, Any],
        inputs: Inputs,
        seed: int,
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        self.kind, self.settings, self.inputs = kind, settings, inputs
        self.columns, self.names = inputs.columns, inputs.names
        self.features = inputs.features
        if self.features is None and "features" in settings:
            self.features = choose_features(settings)
        self.is_adaptive = bool(settings["solver"] == "adaptive")
        self.allows_nan = self.is_adaptive  # the published solvers know no missing values
        self.checks_order = True  # of a numeric frame's columns, as scikit-learn asks

        setup = make_setup(settings, inputs.width, inputs.sparse, seed, constants or {})
        setup = replace(setup, columns=inputs.columns, names=inputs.names)
        self.model = build_model(kind, self.features, setup, settings)
        self.two_classes = kind == "AUCClassifier"
        self.labels = Labels()
        self.calibrator: Any = Calibrator() if self.two_classes else None
        if kind == "EntropyRegressor":
            self.calibrator = Intercept(robust=self.is_adaptive)
        self.has_queries: bool | None = None  # a ranker's, once it knows
        self.serving_only = False  # it was saved without its buffers
        self.summary: State | None = None  # of the buffered rows, once those are gone
        self.watchers: dict[type, Any] = {}  # of a run in this process, which warn of its rows
        self.late_watch: Any = LateWatch() if self.two_classes else None

        self.trackers = [tracker.__sklearn_clone__() for tracker in settings.get("trackers") or ()]
        for tracker in self.trackers:
            tracker._start(self.model, self.two_classes)
        self.model.observers = [tracker for tracker in self.trackers if not tracker._tests_rows]

    @property
    def n_features(self) -> int:
        return self.inputs.width if self.columns is None else len(self.columns.fields)

    @functools.cached_property
    def plain_columns(self) -> Columns:
        """For dicts and tables that are given to a model of named numbers."""
        assert self.names is not None
        return plain_columns(self.names.tolist())

    def adopt(self, labels: Labels) -> None:
        """Take on a list of labels that may have grown."""
        self.labels = labels

    def count(self, y: Array | float) -> None:
        """Told the labels of the rows that the model has just learned."""

    def max_batch_rows(self) -> int:
        return self.model.max_batch_rows()

    def blank(self, seed: int) -> "Fitted":
        """The same settings and columns, with no rows and no trackers."""
        settings = self.settings | ({"trackers": None} if "trackers" in self.settings else {})
        inputs = replace(copy.deepcopy(self.inputs), features=self.features)
        return start(self.kind, settings, inputs, seed, self.model.setup.constants)

    def get_state(self) -> State:
        setup = self.model.setup
        return self._get_state() | {
            "width": self.inputs.width,
            "sparse": setup.sparse,
            "seed": setup.seed,
            "constants": dict(setup.constants),
            "feature_names": None if self.names is None else self.names.tolist(),
            "features": self.features,
            "columns": self.columns and self.columns.get_state(),
        }

    def set_state(self, state: State) -> None:
        """Go back to a state that this object, or one that began as it did, has had."""
        if self.columns is not None:
            self.columns.set_state(state["columns"])
        self._set_state(state)
        self.adopt(self.labels)


class FittedClassifier(Fitted):
    """The model calls the class that came first 0, and scores the other.

    Users see scores that rise with the class that *sorts* second, and alerts for the *positive*.
    """

    _fields = stored("n_second", "positive", "negative_code")
    n_second = 0  # rows of the class that came second
    positive: Any = None  # the positive class, if the model's history has fixed it
    negative_code = 0  # as max_fpr trains on it

    @property
    def sign(self) -> float:
        classes = self.labels.declared or self.labels.seen
        is_turned = len(classes) == 2 and self.labels.seen[:1] == [max(classes)]
        return -1.0 if is_turned else 1.0

    @property
    def positive_class(self) -> Any:
        """None while it is not known."""
        for chosen in (self.settings["pos_label"], self.positive):
            if chosen is not None:
                return chosen
        classes = self.labels.declared or self.labels.seen
        counts = self.model.n_seen - self.n_second, self.n_second
        return usual_positive(classes, dict(zip(self.labels.seen, counts, strict=False)))

    @property
    def flags_low_scores(self) -> bool:
        classes = self.labels.declared or self.labels.seen
        return len(classes) == 2 and bool(self.positive_class == min(classes))

    def calibration(self) -> Calibration:
        found: Calibration = self.calibrator.updated(self.model)
        if self.labels.declared and len(self.labels.seen) == 1:  # Laplace's odds on the other
            return found._replace(intercept=-math.log(self.model.n_seen + 1))
        return found

    def adopt(self, labels: Labels) -> None:
        self.labels = labels
        if not labels.seen:
            return
        code, n_seen = int(labels.seen[0] != self.positive_class), self.model.n_seen
        for tracker in self.trackers:
            tracker._set_positive(code)
        if self.settings["max_fpr"] is not None:
            # Which class is rarer is asked at fixed rows, so that the cutting of calls has no say.
            if not self._goes_by_counts or n_seen.bit_count() == 1:
                self.negative_code = 1 - code
            self.model.set_negative(self.negative_code)

    def count(self, y: Array | float) -> None:
        self.n_second += int(y if isinstance(y, float) else y.sum())
        self.calibrator.frozen = None
        if (self.trackers or self.settings["max_fpr"] is not None) and self._goes_by_counts:
            self.adopt(self.labels)

    def blank(self, seed: int) -> Fitted:
        blank: Any = super().blank(seed)
        blank.positive = self.positive
        return cast(Fitted, blank)

    def max_batch_rows(self) -> int:
        n_rows, n_seen = self.model.max_batch_rows(), self.model.n_seen
        if self.settings["max_fpr"] is None or self.settings["pos_label"] is not None:
            return n_rows
        return min(n_rows, (1 << n_seen.bit_length()) - n_seen)  # see `adopt`

    @property
    def _goes_by_counts(self) -> bool:
        classes = self.labels.declared or self.labels.seen
        is_free = self.settings["pos_label"] is None and self.positive is None
        return is_free and isinstance(classes[0], str) and says_yes(classes) is None


def usual_positive(classes: list[Any], counts: Mapping[Any, int]) -> Any:
    """The greater number, the word that says yes, or else the rarer; None short of two classes."""
    if len(classes) != 2:
        return None
    if not isinstance(classes[0], str):
        return max(classes)
    rarer = min(sorted(classes, reverse=True), key=lambda label: counts.get(label, 0))
    return says_yes(classes) or rarer


def says_yes(words: list[str]) -> str | None:
    """Of two labels, the one that is a yes, or whose fellow is a no."""
    first, *others = (_LEANINGS.get(fold(word), 0.5) for word in words)
    return None if others in ([], [first]) else words[first < others[0]]


def start(
    kind: str,
    settings: dict[str, Any],
    inputs: Inputs,
    seed: int,
    constants: Mapping[str, Any] | None = None,
) -> Fitted:
    fitted = FittedClassifier if kind == "AUCClassifier" else Fitted
    return fitted(kind, settings, inputs, seed, constants)


def restore(kind: str, settings: dict[str, Any], state: State) -> Fitted:
    columns = state["columns"] and Columns.from_state(state["columns"])
    if columns and (columns.width, columns.sparse) != (state["width"], state["sparse"]):
        raise ValueError("its columns do not fit its width")
    names = state["feature_names"] and np.array(state["feature_names"], dtype=object)
    inputs = Inputs(state["width"], state["sparse"], names, columns, state["features"])
    fitted = start(kind, settings, inputs, state["seed"], state["constants"])
    fitted._set_state(state)
    fitted.adopt(fitted.labels)
    return fitted
