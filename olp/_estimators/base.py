"""What all estimators share: check the whole call, then learn it a slice of rows at a time."""

import copy
import functools
import inspect
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

import olp
from olp._base.checks import check_choice, check_count, draw_seed, is_same
from olp._base.labels import Labels
from olp._base.rows import to_matrix
from olp._base.state import FORMAT, State
from olp._base.threads import HasLock, ModelLock, locked
from olp._base.types import Array
from olp._estimators.first_call import as_the_command_read, note_codes, starts_a_table, table_inputs
from olp._estimators.fitted import Fitted, FittedClassifier, Inputs, restore, start
from olp._estimators.learning import Lesson, Targets, in_good_order, one_row
from olp._estimators.reading import encoded_rows, first_matrix, read_rows
from olp._estimators.serving import Serves
from olp._estimators.storing import (
    file_contents,
    for_serving,
    public_class,
    restore_settings,
    without_paths,
)
from olp._estimators.targets import check_weights
from olp._store.migrations import migrated
from olp._store.model_file import write_model_file
from olp._tables.batches import with_rows
from olp._tables.columns import Columns, Encoded, Options
from olp._tables.sources import Source, is_table
from olp.buffers._policy import BufferPolicy
from olp.trackers._base import Tracker

_SINGLE = (int, float, str, np.generic)  # as the label of a dict
_CHANGEABLE = (list, tuple, dict, np.ndarray, BufferPolicy)


class PairwiseEstimator(Serves, HasLock, BaseEstimator):
    """A subclass brings its parameters, ``_targets`` and its predictions."""

    _solvers: ClassVar[tuple[str, ...]] = ("adaptive", "olp")
    _learned: Fitted | None = None
    _notes: State | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Pickles name a class by its module, and only the public one is sure to stay.
        if cls.__module__.startswith("olp._") and cls.__name__ in olp.__all__:
            cls.__module__ = "olp"

    def _targets(
        self, fitted: Fitted, y: Any, n_rows: int, weights: Array | None, **extras: Any
    ) -> Targets:
        """Check y and the call's other arguments, changing nothing."""
        raise NotImplementedError

    def _usual_label(self, fitted: Fitted, label: Any, extras: dict[str, Any]) -> float | None:
        """As the model takes it, if ``_targets`` would find nothing to refuse or to note."""
        return None

    def _check_classes(self, labels: Labels) -> None:
        """Refuse labels that this estimator cannot have."""

    def _after_call(self, fitted: Fitted, n_before: int, **extras: Any) -> None:
        """Warn of what the rows have shown."""

    def _check_learned(self, fitted: Fitted) -> None:
        """Refuse a ``fit`` whose rows cannot have taught anything."""

    # Learning

    def begin(self, X: Any, options: Options | None = None, positive: Any = None) -> Self:
        """Forget everything, and settle how rows like these are read, without learning them.

        The ``olp`` command starts a model so, on more rows than its first ``partial_fit`` brings.

        Parameters
        ----------
        X : table, array or sparse matrix
        options : optional
            For a table, the command's flags on its columns. A later ``fit`` keeps to them.
        positive : label, optional
            A classifier's positive class until the next ``fit``.
        """
        with self._lock.learner:
            if options is None:
                fitted = self._start_with(X, least=0)[0]
            else:
                settings = self._settings()
                fitted = self._start(table_inputs(Source(X), options, settings), settings)
                assert fitted.columns is not None
                fitted.columns.is_chosen = True
            if isinstance(fitted, FittedClassifier):
                fitted.positive = positive
            self._serve(fitted)
        return self

    def _fit(self, X: Any, y: Any, sample_weight: Any, **extras: Any) -> Self:
        n_passes = check_count("n_passes", self.n_passes)
        if n_passes > 1 and getattr(self, "trackers", None):
            raise ValueError("Trackers need each row to be new, so n_passes must be 1 with them.")
        with self._learning(X, afresh=True) as (fitted, rows):
            weights = check_weights(sample_weight, rows.shape[0])
            if weights is not None and not weights.any():
                raise ValueError("Every sample weight is zero, so there is nothing to fit.")
            y = self._targets(fitted, y, rows.shape[0], weights, **extras)(slice(None))
            rows, y, weights, qid = in_good_order(fitted, X, rows, y, weights, extras.get("qid"))
            lesson = Lesson(fitted, ModelLock(), weights, qid)
            lesson.learn(rows, y.__getitem__, 1, is_served=False)
            self._after_call(fitted, 0, qid=qid)
            is_calibrated = fitted.two_classes and n_passes > 1
            with fitted.calibrator.relearning(fitted.model) if is_calibrated else nullcontext():
                for _ in range(n_passes - 1):
                    lesson.learn(rows, y.__getitem__, 1, is_served=False)
            self._check_learned(fitted)
        return self

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **extras: Any) -> Self:
        y = [y] if type(X) is dict and isinstance(y, _SINGLE) else y
        with self._lock.learner:
            if (fitted := self._learned) is not None:
                self._check_may_continue(fitted)
                if (row := one_row(fitted, X)) is not None:
                    self._learn_row(fitted, row, y, check_weights(sample_weight, 1), extras)
                    return self
            if self._has_no_rows(X) and not np.size(y):
                return self
            with self._learning(X) as (fitted, rows):
                self._learn(fitted, rows, y, check_weights(sample_weight, rows.shape[0]), **extras)
        return self

    def _learn(
        self, fitted: Fitted, rows: Any, y: Any, weights: Array | None, **extras: Any
    ) -> None:
        targets = self._targets(fitted, y, rows.shape[0], weights, **extras)
        n_before, is_served = fitted.model.n_seen, fitted is self._learned
        lock = self._lock if is_served else ModelLock()  # no other thread can see a new model
        lesson = Lesson(fitted, lock, weights, extras.get("qid"))
        lesson.learn(rows, targets, 2 if extras.get("are_pairs") else 1, is_served)
        self._after_call(fitted, n_before, **extras)

    def _learn_row(
        self, fitted: Fitted, row: Any, y: Any, weights: Array | None, extras: dict[str, Any]
    ) -> None:
        """What ``_learn`` would do, in a few microseconds."""
        labels = y.tolist() if type(y) is np.ndarray and y.dtype.kind in "biufU" else y
        is_single = weights is None and type(labels) is list and len(labels) == 1
        label = self._usual_label(fitted, labels[0], extras) if is_single else None
        targets = self._targets(fitted, y, 1, weights, **extras) if label is None else label
        if not Lesson(fitted, self._lock, weights, extras.get("qid")).learn_row(row, targets):
            self._after_call(fitted, fitted.model.n_seen - 1, **extras)

    @contextmanager
    def _learning(self, X: Any, afresh: bool = False) -> Iterator[tuple[Fitted, Any]]:
        """The model to teach, and X as its rows. Nobody sees a new one until it has learned."""
        with self._lock.learner:
            if self._learned is not None and not afresh:
                self._check_may_continue(self._learned)
                yield self._learned, read_rows(self._learned, X, least=0)
                return
            fitted, rows = self._start_with(X, least=int(afresh))
            try:
                yield fitted, rows
            except BaseException as error:
                # After Ctrl-C, what was learned so far is a model too.
                if not isinstance(error, Exception) and fitted.model.n_seen:
                    self._serve(fitted)
                raise
            self._serve(fitted)

    def _start_with(self, X: Any, least: int) -> tuple[Fitted, Any]:
        """An untrained model for rows like these, and X as its rows."""
        settings, old, options = self._settings(), self._learned, None
        if old and old.columns and old.columns.is_chosen and settings.get("columns") is None:
            options = as_the_command_read(old.columns, self._notes)
        if starts_a_table(X, settings) if options is None else is_table(X):
            source = with_rows(X if isinstance(X, Source) else Source(X), least)
            fitted = self._start(table_inputs(source, options or Options(), settings), settings)
            assert fitted.columns is not None
            fitted.columns.is_chosen = options is not None
            note_codes(fitted.columns)
            return fitted, read_rows(fitted, X, least)
        X, names = first_matrix(public_class(self).__name__, X, least)
        return self._start(Inputs(X.shape[1], not isinstance(X, np.ndarray), names), settings), X

    def _start(self, inputs: Inputs, settings: dict[str, Any]) -> Fitted:
        return start(public_class(self).__name__, settings, inputs, draw_seed(self.random_state))

    @locked
    def _serve(self, fitted: Fitted) -> None:
        """Make this the model that answers, for every thread."""
        for tracker in fitted.trackers:
            tracker._own_lock = self._lock
        self._learned = fitted

    def _has_no_rows(self, X: Any) -> bool:
        """An empty list, or an empty first table, which would show no kinds."""
        if isinstance(X, list | tuple) and not X:
            return True
        return (
            self._learned is None and starts_a_table(X, self._parameters()) and not Source(X).n_rows
        )

    # Parameters

    def _parameters(self) -> dict[str, Any]:
        """A subclass may add parameters, and may set some of olp's without offering them."""
        own = {name: getattr(self, name) for name in _parameter_names(public_class(self))}
        return {**own, **self.get_params(deep=False)}

    def _settings(self) -> dict[str, Any]:
        """Copies, so that changing a list or a policy in place counts as changing the setting."""
        check_choice("solver", self.solver, self._solvers)
        given = getattr(self, "trackers", None) or []
        if not isinstance(given, list | tuple) or not all(isinstance(t, Tracker) for t in given):
            raise ValueError(f"trackers must be a list of olp.trackers instances, not {given!r}.")
        return {
            name: copy.deepcopy(value) if isinstance(value, _CHANGEABLE) else value
            for name, value in self._parameters().items()
        }

    def _check_may_continue(self, fitted: Fitted) -> None:
        if fitted.serving_only:
            raise ValueError("This model was saved without its buffers, so it cannot learn more.")
        try:
            if fitted.settings.items() <= vars(self).items():
                return
        except ValueError:  # from an array
            pass
        for name, value in fitted.settings.items():
            if name not in ("n_passes", "random_state") and getattr(self, name, value) is not value:
                self._check_unchanged(name, value)

    def _check_unchanged(self, name: str, value: Any) -> None:
        current = getattr(self, name)
        if not is_same(_compared(name, current), _compared(name, value)):
            now = repr(current) if repr(current) != repr(value) else "one with other parameters"
            raise ValueError(
                f"{name} was {value!r} when this model began to learn, and is now {now}. "
                "Set it back, or call fit to start afresh."
            )

    # What has been learned

    @property
    def _fitted(self) -> Fitted:
        if self._learned is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            )
        return self._learned

    @property
    @locked
    def notes_(self) -> dict[str, Any]:
        """Plain data that is saved with the model, and that ``fit`` keeps. Assign to change it."""
        return self._notes or {}

    @notes_.setter
    def notes_(self, notes: dict[str, Any]) -> None:
        self._notes = notes or None

    @property
    @locked
    def columns_(self) -> Columns | None:
        """How a table's cells are read, or None for a model of arrays. ``kinds_`` has the gist."""
        return self._fitted.columns

    @locked
    def encode(self, X: Any) -> Encoded:
        """X, read and checked once. The methods that predict take the result in its place."""
        return Encoded(encoded_rows(self._fitted, X))

    @property
    @locked
    def trackers_(self) -> list[Any]:
        """The fitted copies of ``trackers``."""
        return self._fitted.trackers

    @property
    @locked
    def buffer_(self) -> Bunch:
        """A copy of the buffered rows, slot by slot.

        It has ``rows``, their ``labels`` and ``weights``, their ``positions`` in the stream, and
        for a ranker of queries ``qid``. Rows that wait in an unfinished block are not in it yet.
        """
        model = self._fitted.model
        held = model.buffered()
        rows, labels = to_matrix(held.X, model.reservoir.store.width), self._buffered_labels(held.y)
        return Bunch(
            rows=rows, labels=labels, weights=held.weight, positions=held.position, qid=held.query
        )

    def _buffered_labels(self, codes: Array) -> Array:
        labels = self._fitted.labels
        return labels.decode(codes) if labels.seen else codes

    def __sklearn_is_fitted__(self) -> bool:
        return self._learned is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = tags.target_tags.required = True
        tags.input_tags.allow_nan = isinstance(self.solver, str) and self.solver == "adaptive"
        return tags

    # Files and pickles

    def save(self, path: str | os.PathLike[str], *, buffers: bool = True) -> None:
        """Write the model to a file that :func:`olp.load` reads. The write is atomic.

        Parameters
        ----------
        path : str or path
        buffers : bool, default=True
            The buffers hold real training rows. ``False`` leaves them out, and the trackers too:
            the loaded model predicts the same, but cannot learn more. A metric's landmarks are
            real rows too, and stay.
        """
        write_model_file(path, self._file_contents(buffers))

    @classmethod
    def from_contents(cls, contents: State, handed_in: Mapping[str, Any]) -> Self:
        """For :func:`olp.load`, whose arguments are ``handed_in``.

        :meta private:
        """
        settings = restore_settings(contents["settings"], handed_in, contents["fitted"]["width"])
        names = inspect.signature(cls).parameters
        model = cls(**{name: value for name, value in settings.items() if name in names})
        # A subclass's own parameters come back as attributes.
        settings = {n: value for n, value in settings.items() if n in names or not hasattr(cls, n)}
        model.__dict__.update(settings)
        model._serve(restore(cls.__name__, model._settings(), contents["fitted"]))
        if contents["notes"] is not None:
            model._notes = contents["notes"]
        return model

    @locked
    def _file_contents(self, buffers: bool) -> State:
        if buffers:
            return file_contents(self._fitted, self._notes)
        return file_contents(for_serving(self._fitted, summarise=True), without_paths(self._notes))

    @locked
    def __getstate__(self) -> State:
        attributes = {
            name: value for name, value in vars(self).copy().items() if name != "_learned"
        }
        state: State = {"format": FORMAT, "attributes": attributes}
        if self._learned is not None:
            state |= {"settings": self._learned.settings, "fitted": self._learned.get_state()}
        return state

    def __setstate__(self, state: State) -> None:
        state = migrated("estimator", state)
        self.__dict__.update(state["attributes"])
        if "fitted" in state:  # with settings of its own, since a parameter may have changed
            kind = public_class(self).__name__
            self._serve(restore(kind, dict(state["settings"]), state["fitted"]))


@functools.cache
def _parameter_names(kind: type) -> tuple[str, ...]:
    return tuple(sorted(inspect.signature(kind).parameters))


def _compared(name: str, value: Any) -> Any:
    """Trackers are fitted afresh, so only their parameters count, which their repr shows."""
    return repr(value) if name == "trackers" else value
