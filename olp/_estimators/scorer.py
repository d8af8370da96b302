"""A classifier or ranker that only scores. It imports neither scikit-learn nor pandas."""

import os
from typing import TYPE_CHECKING, Any

from olp._base.state import FORMAT, State
from olp._base.types import Array
from olp._estimators.fitted import Fitted, restore
from olp._estimators.serving import Classifies, Ranks, Serves, explanation
from olp._store.migrations import migrated
from olp._store.model_file import open_model


class Scorer(Serves):
    """An unchanging copy of a classifier or a ranker, for a process that only scores.

    Get one from ``model.scorer()`` or :meth:`load`. It gives the model's very answers, starts in
    a fraction of the time, and may be shared by threads and pickled.

    A classifier's has ``decision_function``, ``predict_proba``, ``predict``, ``alerts``,
    ``threshold_for``, ``explain``, ``classes_`` and ``pos_label_``. A ranker's has ``predict``,
    ``predict_preference`` and ``explain``.

    Attributes
    ----------
    features_ : str
    kinds_ : dict
    clock_ : str or None
    n_samples_seen_, n_features_in_ : int
    """

    __module__ = "olp"  # for pickles, since only the public module is sure to stay
    _fitted: Fitted = None  # type: ignore[assignment]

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
        state = contents["fitted"] | {"trackers": []}
        scorer._fitted = restore(name, _without_code(contents["settings"]), state)
        scorer._fitted.checks_order = False
        return scorer

    @classmethod
    def _unpickle(cls, contents: State) -> "Scorer":
        """Pickles name this method, so it must stay."""
        return cls._from_contents(migrated("file", contents))

    def __reduce__(self) -> tuple[Any, ...]:
        fitted = self._fitted
        contents = {"format": FORMAT, "estimator": fitted.kind, "settings": fitted.settings}
        contents["fitted"] = fitted.get_state()
        return Scorer._unpickle, (contents,)

    def explain(self, X: Any, top: int | None = None) -> dict[str, Array]:
        """The columns of the model's ``explain``, as a dict from each name to its array."""
        return explanation(self._fitted, X, top)

    def __repr__(self) -> str:
        return f"<Scorer of {self._fitted.kind}: {self.features_}, {self.n_samples_seen_:,} rows>"

    if TYPE_CHECKING:  # which methods it has depends on the file

        def __getattr__(self, name: str) -> Any: ...


class ClassScorer(Classifies, Scorer):
    pass


class RankScorer(Ranks, Scorer):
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
