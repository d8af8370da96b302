"""What an estimator needs of a tracker."""

import functools
import inspect
import math
from typing import Any, Self

import numpy as np
from sklearn.exceptions import NotFittedError

from olp._base.checks import check_number
from olp._base.repeats import Repeats
from olp._base.state import FORMAT, State, Stateful, stored
from olp._base.threads import HasLock, locked
from olp._base.types import Array
from olp._models.base import Model, Steps
from olp._store.migrations import migrated

_N_EXCUSED = 20  # the first repeats, which may be rows that are equal by chance


class Tracker(Stateful, HasLock):
    """Watches a run and never changes it. The constructor only stores its arguments."""

    # Whether the records must hold the iterates and the partners, not just the served model.
    _needs_iterates = False
    _tests_rows = False  # itself, before they are learned, in place of watching the model
    _is_started = False

    def report(self) -> Any:
        raise NotImplementedError

    @property
    def history(self) -> list[Any]:
        raise NotImplementedError

    def _get_params(self) -> dict[str, Any]:
        kind: type = type(self)
        return {name: getattr(self, name) for name in _parameter_names(kind)}

    def _start(self, model: Model, two_classes: bool) -> None:
        """Make ready to watch a new model, or refuse it with the reason."""
        raise NotImplementedError

    def _set_positive(self, label: int) -> None:
        """Told which label, 0 or 1, is the positive class. Labels number classes as they came."""

    def _check_room(self, n_rows: int) -> None:
        """Refuse a call that would pass a limit, before any of it is learned."""

    def _observe(self, steps: Steps) -> None:
        raise NotImplementedError

    def _check_started(self) -> None:
        if not self._is_started:
            raise NotFittedError(
                f"This {type(self).__name__} has watched no run. An estimator fits copies of its "
                "trackers: read them from model.trackers_."
            )

    def _get_lone_state(self) -> State:
        """What a pickle needs to give the same reports with no estimator beside it."""
        return self._get_state()

    def _set_lone_state(self, state: State) -> None:
        raise NotImplementedError

    @locked
    def __getstate__(self) -> State:
        fitted = self._get_lone_state() if self._is_started else None
        # Not `_get_params`: a subclass may set some of its base's without offering them.
        params = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return {"format": FORMAT, "params": params, "fitted": fitted}

    def __setstate__(self, state: State) -> None:
        state = migrated("tracker", state)
        vars(self).update(state["params"])
        if state["fitted"] is not None:
            self._set_lone_state(state["fitted"])

    def __sklearn_clone__(self) -> Self:
        return type(self)(**self._get_params())

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self._get_params().items())
        return f"{type(self).__name__}({arguments})"


class LiveTracker(Tracker):
    """Tests rows before they are learned. An event that is sent again is no test."""

    _fields = stored(recent="_recent", history="_entries", n_excused="_n_excused")
    _repeats: Repeats | None = None
    _n_excused = 0
    _entries: Array  # the figures behind the history

    @property
    @locked
    def history(self) -> list[Any]:
        """Earlier reports: up to four for each doubling of the count, from 16 on."""
        self._check_started()
        return [self._as_report(entry) for entry in self._entries]

    def _as_report(self, entry: Array) -> Any:
        raise NotImplementedError

    def _find_repeats(self, keys: Array, y: Array) -> Array:
        self._repeats = self._repeats or Repeats()
        is_repeat = self._repeats.mark(keys, y)
        if self._n_excused < _N_EXCUSED:
            excused = np.flatnonzero(is_repeat)[: _N_EXCUSED - self._n_excused]
            is_repeat[excused], self._n_excused = False, self._n_excused + len(excused)
        return is_repeat

    def _get_state(self) -> State:
        return super()._get_state() | {"repeats": self._repeats and self._repeats._get_state()}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._repeats = None
        if state["repeats"] is not None:
            self._repeats = Repeats()
            self._repeats._set_state(state["repeats"])


@functools.cache
def _parameter_names(kind: type) -> tuple[str, ...]:
    return tuple(inspect.signature(kind).parameters)


def check_confidence(confidence: Any) -> None:
    if check_number("confidence", confidence, low=0.5, high=1, closed=True) == 1:
        raise ValueError("confidence must be below 1.")


def next_mark(n_rows: int, per_doubling: int) -> int:
    """The first count of rows above ``n_rows`` at which a history takes an entry."""
    step = max(4 * per_doubling, math.floor(per_doubling * math.log2(max(n_rows, 1))))
    while (mark := round(2 ** (step / per_doubling))) <= n_rows:
        step += 1
    return int(mark)
