"""A classifier or ranker that only scores. It imports neither scikit-learn nor pandas."""

import dataclasses
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

import olp
from olp._core.checks import as_csr
from olp._core.state import State
from olp._core.types import Array, Matrix
from olp._estimators.explaining import Explaining
from olp._estimators.scoring import ClassScoring, RankScoring
from olp._models import choose_features
from olp._persist.migrations import FORMAT, migrated
from olp._persist.model_file import open_model
from olp._solvers.base import Solver
from olp._solvers.settings import make_setup
from olp._tables.records import as_records


class Scorer(Explaining):
    """An unchanging copy of a classifier or a ranker, for a process that only scores.

    Get one from ``model.scorer()`` or :meth:`load`. It gives the model's very answers, starts in
    a fraction of the time, and may be shared by threads and pickled.

    A classifier's has ``decision_function``, ``predict_proba``, ``predict``, ``threshold_for``,
    ``explain`` and ``classes_``. A ranker's has ``predict``, ``predict_preference`` and
    ``explain``.

    Attributes
    ----------
    features_ : str
    kinds_ : dict
    clock_ : str or None
    n_samples_seen_, n_features_in_ : int
    """

    __module__ = "olp"  # for pickles, since only the public module is sure to stay
    _estimator: str

    def __init__(self) -> None:
        raise TypeError("Get a Scorer from olp.Scorer.load(path), or from a model's scorer().")

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Scorer":
        """Read a classifier or a ranker that ``save`` wrote, with or without its buffers.

        Nothing in the file is run or imported. A loss, policy or schedule of your own plays no
        part in scoring, so it need not be handed in. If the file has buffers, the scorer and its
        pickles hold those training rows too.

        Raises
        ------
        ValueError
            If the file is damaged, comes from a newer olp or holds another kind of model.
        """
        return open_model(path, Scorer._from_contents)

    @staticmethod
    def _from_contents(contents: State) -> "Scorer":
        if (name := contents["estimator"]) not in _KINDS:
            raise ValueError(
                f"it holds a {name}, but a Scorer is an AUCClassifier or a PairwiseRanker. "
                "Open it with olp.load."
            )
        scorer: Scorer = object.__new__(_KINDS[name])
        scorer._estimator, scorer._settings = name, _without_code(contents["settings"])
        scorer._rebuild(contents["fitted"])
        if contents["encoder"] is not None:
            scorer._encoder = olp.TableEncoder()
            scorer._encoder._set_state(contents["encoder"])
        return scorer

    @classmethod
    def _unpickle(cls, contents: State) -> "Scorer":
        """Pickles name this method, so it must stay."""
        return cls._from_contents(migrated("file", contents))

    def __reduce__(self) -> tuple[Any, ...]:
        contents = {
            "format": FORMAT,
            "estimator": self._estimator,
            "settings": self._settings,
            "fitted": self._get_fitted_state(),
            "encoder": self._encoder and self._encoder._get_state(),
        }
        return Scorer._unpickle, (contents,)

    def explain(self, X: Any, top: int | None = None) -> dict[str, Array]:
        """The columns of the model's ``explain``, as a dict from each name to its array."""
        return self._explanation(X, top)

    def __repr__(self) -> str:
        return f"<Scorer of {self._estimator}: {self.features_}, {self.n_samples_seen_:,} rows>"

    def _start(self, width: int, sparse: bool, seed: int, constants: Mapping[str, Any]) -> None:
        if "features_" not in vars(self):
            self.features_ = choose_features(self._settings)
        setup = make_setup(self._settings, width, sparse, seed, constants)
        setup = dataclasses.replace(setup, columns=self._columns)
        self._solver = self._make_solver(setup, self._settings)

    def _fitted_solver(self) -> Solver:
        assert self._solver is not None
        return self._solver

    def _reads_by_name(self, X: Any) -> bool:
        from olp._tables import sources

        return sources.is_table(X) and not sources.is_all_times(X)

    def _check_matrix(self, X: Any, least: int) -> Matrix:
        if hasattr(X, "tocsr"):
            X = as_csr(X)
        elif type(X) is not np.ndarray or X.dtype.kind not in "biuf":
            X = _as_numbers(X)
        if X.ndim != 2 or X.shape[1] != self.n_features_in_ or X.shape[0] < least:
            raise ValueError(
                f"X has shape {X.shape}, but this model takes one row or more, each of "
                f"{self.n_features_in_} numbers."
            )
        if X.dtype.kind == "c":
            raise ValueError("Complex data not supported.")
        return X

    if TYPE_CHECKING:  # which methods it has depends on the file

        def __getattr__(self, name: str) -> Any: ...


class ClassScorer(ClassScoring, Scorer):
    pass


class RankScorer(RankScoring, Scorer):
    pass


_KINDS: dict[str, type[Scorer]] = {"AUCClassifier": ClassScorer, "PairwiseRanker": RankScorer}


def _without_code(settings: State) -> dict[str, Any]:
    """Defaults in place of what only steers learning, and may have been the user's own."""
    buffer, loss, eta = settings["buffer"], settings["loss"], settings["eta0"]
    return settings | {
        "buffer": buffer["builtin"] or "rs" if isinstance(buffer, dict) else buffer,
        "loss": "hinge" if isinstance(loss, dict) else loss,
        "eta0": "auto" if isinstance(eta, dict) else eta,
        "trackers": None,
    }


def _as_numbers(X: Any) -> Matrix:
    if as_records(X):
        raise ValueError(
            "This model learned from an array, so its columns have no names. Give each row as a "
            "list of numbers."
        )
    array = np.asanyarray(X)
    if array.dtype.kind == "c":
        return array
    try:
        array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"This model learned from numbers, and takes nothing else: {error}"
        ) from None
    return array.filled(np.nan) if hasattr(array, "filled") else np.asarray(array)
