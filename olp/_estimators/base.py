"""The path that every estimator's rows take: check the whole call, then learn it piece by piece."""

import copy
import dataclasses
import itertools
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import NotFittedError
from sklearn.utils import Bunch

from olp._core.batch import Batch, chunks, to_matrix
from olp._core.checks import check_choice, check_count, draw_seed, is_same
from olp._core.interrupts import DeferredInterrupt
from olp._core.labels import Labels
from olp._core.rows import Rows
from olp._core.turns import reads
from olp._core.types import Array, Matrix
from olp._estimators.finite import check_values
from olp._estimators.inputs import check_rows, check_weights
from olp._estimators.pace import Pace
from olp._estimators.saving import SavedEstimator
from olp._estimators.tables import as_the_command_read, first_columns, note_codes
from olp._models import choose_features
from olp._solvers.base import InfiniteValueError, Solver
from olp._solvers.settings import make_setup
from olp._tables.batches import TableRows, with_rows
from olp._tables.columns import Options
from olp._tables.one_row import Event, learn_cells, learn_usual_cells, read_event
from olp._tables.sources import Source, holds_numbers, is_raw, is_table
from olp.buffers._policy import BufferPolicy
from olp.trackers._base import Tracker

# Gives a piece of the call its float64 labels. It may also note what the call has taught the
# estimator, such as new classes: it runs only once nothing more can refuse the call.
Targets = Callable[[slice], Array]
_SINGLE = (int, float, str, np.generic)  # as the label of a dict
_ONE = np.ones(1)
_CHANGEABLE = (list, tuple, dict, np.ndarray, BufferPolicy)


class PairwiseEstimator(SavedEstimator):
    """A subclass brings its parameters, ``_make_solver``, ``_check_targets`` and predictions."""

    _solvers: ClassVar[tuple[str, ...]] = ("adaptive", "olp")
    _takes_sparse: ClassVar[bool] = True
    _takes_tables: ClassVar[bool] = False
    _two_classes: ClassVar[bool] = False
    _labels: Any = None  # a Labels, if y holds classes
    _has_queries: bool | None = None  # a ranker's, once it knows
    _command_options: Options | None = None  # while `fit` starts a model of the command afresh

    def _check_targets(self, y: Any, n_rows: int, weights: Array | None, **extras: Any) -> Targets:
        """Check y and the call's other arguments, changing nothing."""
        raise NotImplementedError

    @property
    @reads
    def buffer_(self) -> Bunch:
        """A copy of the buffered rows, slot by slot.

        It has ``rows``, their ``labels`` and ``weights``, their ``positions`` in the stream, and
        for a ranker of queries ``qid``. Rows that wait in an unfinished block are not in it yet.
        """
        solver = self._fitted_solver()
        held = solver.buffered()
        rows = to_matrix(held.X, solver.reservoir.store.width)
        labels = self._buffered_labels(held.y)
        return Bunch(
            rows=rows, labels=labels, weights=held.weight, positions=held.position, qid=held.query
        )

    def _buffered_labels(self, codes: Array) -> Array:
        return codes if self._labels is None else np.asarray(self._labels.decode(codes))

    @property
    def _training_loss(self) -> Any:
        """As ``loss=`` would name it, or None if the model minimises no sum over pairs."""
        loss = self._fitted_solver().loss
        return loss and (self._settings["loss"] if loss.native else loss.name)

    def _check_classes(self, labels: Labels) -> None:
        """Refuse labels that this estimator cannot have."""

    def _adopt(self, labels: Labels) -> None:
        self._labels = labels

    def __sklearn_is_fitted__(self) -> bool:
        return self._solver is not None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = self._takes_sparse
        tags.input_tags.allow_nan = isinstance(self.solver, str) and self.solver == "adaptive"
        tags.target_tags.required = True
        return tags

    def _fitted_solver(self) -> Solver:
        if self._solver is None:
            raise NotFittedError(
                f"This {type(self).__name__} is not fitted yet. Call fit or partial_fit first."
            )
        return self._solver

    def _start(self, width: int, sparse: bool, seed: int, constants: Mapping[str, Any]) -> None:
        """Build an untrained solver and its trackers from the parameters."""
        # Copies, so that changing a list or a policy in place counts as changing the setting.
        settings = {
            name: copy.deepcopy(value) if isinstance(value, _CHANGEABLE) else value
            for name, value in self._parameters().items()
        }
        check_choice("solver", self.solver, self._solvers)
        given = settings.get("trackers") or []
        if not isinstance(given, list | tuple) or not all(isinstance(t, Tracker) for t in given):
            raise ValueError(f"trackers must be a list of olp.trackers instances, not {given!r}.")
        if "features" in settings and "features_" not in vars(self):
            self.features_ = choose_features(settings)
        setup = make_setup(settings, width, sparse, seed, constants)
        solver = self._make_solver(dataclasses.replace(setup, columns=self._columns), settings)
        self.trackers_ = [type(tracker)(**tracker._get_params()) for tracker in given]
        for tracker in self.trackers_:
            tracker._start(solver, self._two_classes)
            tracker._own_turns = self._turns
        solver.observers = [tracker for tracker in self.trackers_ if not tracker._tests_rows]
        self._solver, self._settings, self._pace = solver, settings, Pace(solver.first_piece_rows)

    def _begin(self, head: Any, options: Options) -> None:
        """Fix the columns and the family from a table's first rows, and learn nothing."""
        source = head if isinstance(head, Source) else Source(head)
        self._columns, features = first_columns(source, options, self._parameters())
        self.n_features_in_ = len(self._columns.fields)
        if source.is_named:
            self.feature_names_in_ = np.array([f.name for f in self._columns.fields], dtype=object)
        if features is not None:
            self.features_ = features
        self._start(self._columns.width, self._columns.sparse, draw_seed(self.random_state), {})

    def _begin_noting(self, source: Source) -> None:
        self._begin(source, self._command_options or Options())
        assert self._columns is not None
        self._columns.is_chosen = self._command_options is not None
        note_codes(self._columns)

    def _starts_a_table(self, X: Any) -> bool:
        """Whether these rows, if they are the first, have columns to be told apart."""
        if self._solver is not None or self._encoder is not None:
            return False
        if self._command_options is not None:
            return is_table(X)
        if not self._takes_tables or self.columns is not None:
            return self._takes_tables
        # The published solvers' weights never change, and they read such categories as numbers.
        return is_raw(X) and (is_same(self.solver, "adaptive") or not holds_numbers(X))

    def _fit(self, X: Any, y: Any, sample_weight: Any, **extras: Any) -> Self:
        n_passes = check_count("n_passes", self.n_passes)
        if n_passes > 1 and getattr(self, "trackers", None):
            raise ValueError("Trackers need each row to be new, so n_passes must be 1 with them.")
        with self._turns.learner, self._afresh() as model:
            X = model._check_training_rows(X, least=1)
            weights = check_weights(sample_weight, X.shape[0])
            if weights is not None and not weights.any():
                raise ValueError("Every sample weight is zero, so there is nothing to fit.")
            for _ in range(n_passes):
                model._learn(X, y, weights, **extras)
            model._check_learned()
        return self

    def _check_learned(self) -> None:
        """Refuse a ``fit`` whose rows cannot have taught anything."""

    def _partial_fit(self, X: Any, y: Any, sample_weight: Any, **extras: Any) -> Self:
        if type(X) is dict:
            y = [y] if isinstance(y, _SINGLE) else y
            with self._turns.learner:
                if (event := self._as_event(X)) is not None:
                    self._learn(event, y, check_weights(sample_weight, 1), **extras)
                    return self
        if isinstance(X, list | tuple) and not X and not np.size(y):
            return self
        if self._starts_a_table(X) and not Source(X).n_rows and not np.size(y):
            return self  # no rows, so no kinds
        with self._continuing() as model:
            X = model._check_training_rows(X, least=0)
            model._learn(X, y, check_weights(sample_weight, X.shape[0]), **extras)
        return self

    @contextmanager
    def _afresh(self) -> Iterator[Self]:
        """An unfitted twin to learn on. Reads see this model until the twin takes its place."""
        twin = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        twin._forget()
        if self._columns and self._columns.is_chosen and getattr(self, "columns", None) is None:
            twin._command_options = as_the_command_read(self._columns, self._notes)
        before = dict(vars(twin))
        try:
            yield twin
        except BaseException as error:
            # After Ctrl-C, what was learned so far is a model too.
            if not isinstance(error, Exception) and twin._solver and twin._solver.n_seen:
                self._become(twin, before)
            raise
        self._become(twin, before)

    def _become(self, twin: Self, before: dict[str, Any]) -> None:
        learned = {n: v for n, v in vars(twin).items() if n not in before or before[n] is not v}
        for tracker in twin.trackers_:
            tracker._own_turns = self._turns
        with DeferredInterrupt(), self._turns:
            self.__dict__.update(learned)
            self._forget(keep=learned)

    @contextmanager
    def _continuing(self) -> Iterator[Self]:
        """Wait for any other learning call, and give the model to learn on."""
        with self._turns.learner:
            if self._solver is None:
                with self._afresh() as twin:
                    yield twin
            else:
                self._check_may_continue()
                yield self

    def _check_may_continue(self) -> None:
        if self._serving_only:
            raise ValueError("This model was saved without its buffers, so it cannot learn more.")
        settings = self._settings
        differ = map(operator.is_not, map(vars(self).get, settings), settings.values())
        for name in itertools.compress(settings, differ):
            if name not in ("n_passes", "random_state"):
                self._check_unchanged(name, settings[name])

    def _check_unchanged(self, name: str, value: Any) -> None:
        current = getattr(self, name)
        if name == "columns" and type(current) is dict and current == value:
            return
        if not is_same(_compared(name, current), _compared(name, value)):
            now = repr(current) if repr(current) != repr(value) else "one with other parameters"
            raise ValueError(
                f"{name} was {value!r} when this model began to learn, and is now {now}. "
                "Set it back, or call fit to start afresh."
            )

    def _check_training_rows(self, X: Any, least: int) -> Any:
        if self._starts_a_table(X):
            self._begin_noting(with_rows(Source(X), least))
        is_first = self._solver is None
        X = self._check_rows(X, least)
        if is_first:
            self._start(X.shape[1], not isinstance(X, np.ndarray), draw_seed(self.random_state), {})
        return X

    def _check_matrix(self, X: Any, least: int) -> Matrix:
        is_first = self._solver is None
        return check_rows(self, X, reset=is_first, sparse=self._takes_sparse, least=least)

    def _learn(self, X: Matrix, y: Any, weights: Array | None, **extras: Any) -> None:
        if type(X) is Event:
            self._learn_event(X, y, weights, extras)
            return
        solver, n_rows = self._fitted_solver(), X.shape[0]
        targets = self._check_targets(y, n_rows, weights, **extras)
        self._check_room(solver, n_rows)
        # A separate pass over a large array costs half as much as learning it. So it is left to
        # the kernel to find infinities, once the array is far larger than a copy of the model.
        checked = not (
            n_rows > 4096 + 3 * solver.reservoir.store.n_rows
            and solver.finds_infinities
            and not solver.setup.sparse
            and isinstance(X, np.ndarray)
            and X.size > 2**20
            and (weights is None or weights.all())
        )
        if isinstance(X, TableRows):
            pieces, may_fail = X.to_learn(weights, self._turns), X.may_fail_late
        else:
            pieces, may_fail = iter([(0, X)]), not checked
            if checked:
                check_values(self, X, self._allows_nan)
        saved = self._get_fitted_state() if may_fail or solver.runs_user_code else None
        turns, pace, unit = self._turns, self._pace, 2 if extras.get("are_pairs") else 1
        # Users' code may not be blind to the cuts, and a tracker that tests rows is not.
        is_paced = not solver.runs_user_code and len(solver.observers) == len(self.trackers_)
        with DeferredInterrupt() as interrupt, ExitStack() as change:
            try:
                for part, rows in _cut(pieces, solver, pace, unit):
                    change.enter_context(turns)  # a piece that fails is undone before any read
                    pace.start()
                    batch = _as_batch(rows, targets(part), part, weights, extras.get("qid"))
                    self._learn_piece(batch, checked)
                    if is_paced:
                        pace.stop(part.stop - part.start)
                    change.close()
                    interrupt.deliver()
                return
            except Exception as error:
                if saved is not None:
                    if turns.changer is None:
                        change.enter_context(turns)
                    self._set_fitted_state(saved)
                if not isinstance(error, InfiniteValueError):
                    raise
        check_values(self, X, self._allows_nan)  # names the infinity

    def _check_room(self, solver: Solver, n_rows: int) -> None:
        solver.check_room(n_rows)
        for tracker in self.trackers_:
            tracker._check_room(n_rows)

    def _as_event(self, record: dict[Any, Any]) -> Event | None:
        """The dict, read, unless it needs more than the short way can do."""
        solver = self._solver
        if solver is None or solver.runs_user_code:
            return None
        self._check_may_continue()
        columns = self._columns_for_event(record, solver)
        return None if columns is None else read_event(columns, record)

    def _learn_event(
        self, event: Event, y: Any, weights: Array | None, extras: dict[str, Any]
    ) -> None:
        """What ``_learn`` would do with the one row, which nothing can refuse halfway."""
        solver = self._fitted_solver()
        label = self._usual_label(y[0], extras) if type(y) is list and len(y) == 1 else None
        if label is None:
            targets = self._check_targets(y, 1, weights, **extras)
        self._check_room(solver, 1)
        with self._turns:
            # Most events change so little that Ctrl-C cannot leave it half done.
            rows = learn_usual_cells(event) if label is not None and weights is None else None
            if label is not None and rows is not None and solver.learn_row(rows, label):
                return
            with DeferredInterrupt():
                y = targets(slice(1)) if label is None else np.array([label])
                if weights is None or weights[0]:
                    rows = learn_cells(event) if rows is None else rows
                    weight = _ONE if weights is None else weights
                    self._learn_piece(Batch(rows, y, weight, np.arange(1), extras.get("qid")), True)

    def _usual_label(self, label: Any, extras: dict[str, Any]) -> float | None:
        """As the solver takes it, if ``_check_targets`` would find nothing to refuse or note."""
        return None

    def _learn_piece(self, batch: Batch, checked: bool) -> None:
        solver = self._fitted_solver()
        # The kernel does not see the rows that wait in an unfinished block.
        if not checked and np.isinf(batch.X[-solver.max_block_rows :]).any():
            raise InfiniteValueError
        if len(batch):
            batch.position += solver.n_seen
            solver.learn(batch)


def _compared(name: str, value: Any) -> Any:
    """Trackers are fitted afresh, so only their parameters count, which their repr shows."""
    return repr(value) if name == "trackers" else value


def _cut(
    pieces: Iterator[tuple[int, Matrix]], solver: Solver, pace: Pace, unit: int
) -> Iterator[tuple[slice, Rows]]:
    """The rows that kernels take, each lot with its place in the call."""

    def max_rows() -> int:
        return min(solver.max_batch_rows(), pace.n_rows)

    for first, X in pieces:
        for part, rows in chunks(X, solver.setup.sparse, max_rows, unit, solver.takes_float32):
            yield slice(first + part.start, first + part.stop), rows


def _as_batch(rows: Rows, y: Array, part: slice, weights: Array | None, qid: Any) -> Batch:
    """Without the rows of weight zero. Positions count from 0."""
    weight = np.ones(len(y)) if weights is None else weights[part]
    batch = Batch(rows, y, weight, np.arange(len(y)), None if qid is None else qid[part])
    if weights is None or weight.all():
        return batch
    kept = weight.nonzero()[0]
    query = None if qid is None else qid[part][kept]
    return dataclasses.replace(batch.take(kept), position=np.arange(len(kept)), query=query)
