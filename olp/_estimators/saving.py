"""An estimator's fitted state, which pickles, model files and rollback all go through."""

import copy
import functools
import inspect
import os
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator

import olp
from olp._core.state import State, Stateful, stored
from olp._core.turns import TakesTurns, reads
from olp._estimators.stored_settings import describe_setting, public_class
from olp._persist.migrations import FORMAT, migrated
from olp._persist.model_file import can_be_stored, write_model_file
from olp._solvers.base import Solver
from olp._tables.columns import Columns
from olp.trackers._base import Tracker

_REBUILT = (
    *("_solver", "_settings", "_columns", "_plain_columns", "_pace"),
    *("trackers_", "features_", "n_features_in_", "feature_names_in_"),
)


class SavedEstimator(Stateful, TakesTurns, BaseEstimator):
    """Loading runs ``_start`` on the saved settings, then refills ``_fields``."""

    _fields = stored(solver="_solver", trackers="trackers_", serving_only="_serving_only")

    _solver: Solver | None = None
    _settings: dict[str, Any]  # the parameters as they were at the first call
    _serving_only = False
    trackers_: list[Tracker]
    features_: str
    _columns: Columns | None = None  # if it began with a raw table
    # Kept by `fit`: the TableEncoder of a model in format 1, and the command's notes on its run.
    _encoder: Any = None
    _notes: dict[str, Any] | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Pickles name a class by its module, and only the public one is sure to stay.
        if cls.__module__.startswith("olp._") and cls.__name__ in olp.__all__:
            cls.__module__ = "olp"

    def _start(self, width: int, sparse: bool, seed: int, constants: Mapping[str, Any]) -> None:
        raise NotImplementedError

    def _parameters(self) -> dict[str, Any]:
        """A subclass may add parameters, and may set some of olp's without offering them."""
        names = _parameter_names(public_class(self))
        return {name: getattr(self, name) for name in names} | self.get_params(deep=False)  # type: ignore[no-any-return]

    def _fitted_solver(self) -> Solver:
        raise NotImplementedError

    def _forget(self, keep: Iterable[str] = ()) -> None:
        for name in {*_REBUILT, *self._fields.values()}.difference(keep):
            self.__dict__.pop(name, None)

    def _get_fitted_state(self) -> State:
        setup = self._fitted_solver().setup
        names = getattr(self, "feature_names_in_", None)
        return {
            "width": setup.width,
            "sparse": setup.sparse,
            "seed": setup.seed,
            "constants": dict(setup.constants),
            "feature_names": None if names is None else names.tolist(),
            "features": vars(self).get("features_"),
            "columns": self._columns and self._columns.get_state(),
            "fields": self._get_state(),
        }

    def _set_fitted_state(self, state: State) -> None:
        """Restore into an estimator that has been started with the same settings."""
        if self._columns is not None:
            self._columns.set_state(state["columns"])
        self._set_state(state["fields"])

    def _rebuild(self, settings: dict[str, Any], state: State) -> None:
        self.__dict__.update(settings)
        self.n_features_in_ = state["width"]
        if state["features"] is not None:
            self.features_ = state["features"]
        if state["columns"] is not None:
            self._columns = columns = Columns.from_state(state["columns"])
            self.n_features_in_ = len(columns.fields)
            if (columns.width, columns.sparse) != (state["width"], state["sparse"]):
                raise ValueError("its columns do not fit its width")
        if state["feature_names"] is not None:
            self.feature_names_in_ = np.array(state["feature_names"], dtype=object)
        self._start(state["width"], state["sparse"], state["seed"], state["constants"])
        self._set_fitted_state(state)

    @reads
    def __getstate__(self) -> State:
        fitted = (*_REBUILT, *self._fields.values())
        attributes = {n: value for n, value in vars(self).copy().items() if n not in fitted}
        state: State = {"format": FORMAT, "attributes": attributes}
        if self._solver is not None:
            state |= {"settings": self._settings, "fitted": self._get_fitted_state()}
        return state

    def __setstate__(self, state: State) -> None:
        state = migrated("estimator", state)
        self.__dict__.update(state["attributes"])
        if "fitted" in state:
            self._rebuild(state["settings"], state["fitted"])
            self.__dict__.update(state["attributes"])  # a parameter may have been changed since

    def save(self, path: str | os.PathLike[str], *, buffers: bool = True) -> None:
        """Write the model to a file that :func:`olp.load` reads. The write is atomic.

        Parameters
        ----------
        path : str or path
        buffers : bool, default=True
            The buffers hold real training rows. ``False`` leaves them out, and the trackers too:
            the loaded model predicts the same, but cannot learn more.
        """
        self._fitted_solver()
        write_model_file(path, (self if buffers else self._for_serving())._file_contents())

    @reads
    def _file_contents(self) -> State:
        """A copy, so that learning need not wait for the disk."""
        kind = public_class(self)
        settings = {name: describe_setting(name, value) for name, value in self._settings.items()}
        own = _parameter_names(kind)  # a subclass's parameters are kept if they are plain data
        return {
            "format": FORMAT,
            "estimator": kind.__name__,
            "settings": {
                n: value for n, value in settings.items() if n in own or can_be_stored(value)
            },
            "fitted": self._get_fitted_state(),
            "encoder": None if self._encoder is None else self._encoder._get_state(),
            "notes": copy.deepcopy(self._notes),
        }

    def _for_serving(self) -> Self:
        model = copy.deepcopy(self)
        if not model._serving_only:
            model._freeze()
            model._fitted_solver().forget_rows()
        model._serving_only, model.trackers_ = True, []
        if "trackers" in model._settings:
            model._settings["trackers"] = None
        if run := (model._notes or {}).get("command"):  # it holds the training machine's paths
            run["flags"].pop("report", None)
            for entry in run["inputs"]:
                entry["path"] = os.path.basename(entry["path"])
        return model

    def _freeze(self) -> None:
        """Work out whatever predictions would otherwise need the buffers for."""


@functools.cache
def _parameter_names(kind: type) -> tuple[str, ...]:
    return tuple(sorted(inspect.signature(kind).parameters))
