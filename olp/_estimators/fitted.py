"""What estimators and scorers both hold. Nothing here needs scikit-learn."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from olp._core.state import State, Stateful, stored
from olp._core.turns import TakesTurns
from olp._solvers.base import Solver
from olp._solvers.settings import Settings, Setup
from olp._tables.columns import Columns


class FittedModel(Stateful, TakesTurns):
    """Loading runs ``_start`` on the saved settings, then refills ``_fields``."""

    _fields = stored(solver="_solver")

    _solver: Solver | None = None
    _settings: dict[str, Any]  # the parameters as they were at the first call
    _columns: Columns | None = None  # if it began with a raw table
    _encoder: Any = None  # the TableEncoder of a model in format 1, which `fit` keeps
    features_: str

    def _start(self, width: int, sparse: bool, seed: int, constants: Mapping[str, Any]) -> None:
        """Build an untrained solver from the settings."""
        raise NotImplementedError

    def _make_solver(self, setup: Setup, settings: Settings) -> Solver:
        """Ask a family for the solver."""
        raise NotImplementedError

    def _fitted_solver(self) -> Solver:
        raise NotImplementedError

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

    def _rebuild(self, state: State) -> None:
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
