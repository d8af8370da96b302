"""An estimator's fitted state, which pickles, model files and rollback all go through."""

import copy
import functools
import inspect
import os
from collections.abc import Iterable
from typing import Any, Self

from sklearn.base import BaseEstimator

import olp
from olp._core.state import State, stored
from olp._core.turns import reads
from olp._estimators.scoring import Scoring
from olp._estimators.stored_settings import describe_setting, public_class
from olp._persist.migrations import FORMAT, migrated
from olp._persist.model_file import can_be_stored, write_model_file
from olp.trackers._base import Tracker

_REBUILT = (
    *("_solver", "_settings", "_columns", "_plain_columns", "_pace", "_suspicions"),
    *("_unpaired", "trackers_", "features_", "n_features_in_", "feature_names_in_"),
)


class SavedEstimator(Scoring, BaseEstimator):
    """What scikit-learn's estimators add to a fitted model: parameters, pickles and files."""

    _fields = stored(trackers="trackers_", serving_only="_serving_only")

    _serving_only = False
    trackers_: list[Tracker]
    _notes: dict[str, Any] | None = None  # the command's, on its run; `fit` keeps them

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # Pickles name a class by its module, and only the public one is sure to stay.
        if cls.__module__.startswith("olp._") and cls.__name__ in olp.__all__:
            cls.__module__ = "olp"

    def _parameters(self) -> dict[str, Any]:
        """A subclass may add parameters, and may set some of olp's without offering them."""
        names = _parameter_names(public_class(self))
        return {name: getattr(self, name) for name in names} | self.get_params(deep=False)  # type: ignore[no-any-return]

    def _forget(self, keep: Iterable[str] = ()) -> None:
        for name in {*_REBUILT, *self._fields.values()}.difference(keep):
            self.__dict__.pop(name, None)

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
            self.__dict__.update(state["settings"])
            self._rebuild(state["fitted"])
            self.__dict__.update(state["attributes"])  # a parameter may have been changed since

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
        self._fitted_solver()
        write_model_file(
            path, (self if buffers else self._for_serving(summarise=True))._file_contents()
        )

    @reads
    def _file_contents(self) -> State:
        """A copy, so that learning need not wait for the disk."""
        kind, width = public_class(self), self._fitted_solver().setup.width
        settings = {n: describe_setting(n, value, width) for n, value in self._settings.items()}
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

    def _for_serving(self, summarise: bool = False) -> Self:
        model = copy.deepcopy(self)
        if not model._serving_only:
            if summarise:
                model._summarise()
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

    def _summarise(self) -> None:
        """Work out whatever importances and drift would otherwise need the buffers for."""

    def _freeze(self) -> None:
        """Work out whatever predictions would otherwise need the buffers for."""


@functools.cache
def _parameter_names(kind: type) -> tuple[str, ...]:
    return tuple(sorted(inspect.signature(kind).parameters))
