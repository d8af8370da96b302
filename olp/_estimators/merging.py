"""One model from models that learned different rows."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from olp._checks import draw_seed
from olp._estimators.base import PairwiseEstimator
from olp._estimators.classifier import AUCClassifier
from olp._estimators.labels import Labels
from olp._solvers import merging
from olp._solvers.combining import combiner_for
from olp._solvers.merging import Contribution
from olp._solvers.metric import FactorSolver
from olp._solvers.ranking import RankingSolver
from olp.buffers._builtin import as_policy
from olp.buffers._merging import check_mergeable, merge_seed

Model = TypeVar("Model", bound=PairwiseEstimator)

_MAY_DIFFER = ("random_state", "n_passes", "trackers")


def merge(models: Iterable[Model], *, random_state: Any = None) -> Model:
    """Make one model of several that learned different rows. They are left as they are.

    The buffers are merged exactly, the counts and column statistics are pooled, and the weights
    are averaged in a common scale. The result can go on learning. It has no trackers, since
    theirs describe other runs.

    No model has seen a pair across two shards, so each shard needs every class. Where that may
    not hold, use :func:`olp.distributed.fit`.

    Parameters
    ----------
    models : iterable of fitted estimators
        Of one kind, with the same columns and settings. Their seeds may be equal or not.
    random_state : int, RandomState or None
        For the coins that merge the buffers, and those of later rows.

    Returns
    -------
    estimator

    Raises
    ------
    ValueError
        With the reason, for models that differ or have a FIFO buffer, a ``half_life``, trees,
        landmarks or no buffers.
    """
    if isinstance(models, PairwiseEstimator):
        raise TypeError("merge takes a list of models, as in olp.merge([first, second]).")
    models = list(models)
    _check_alike(models)
    solvers = [model._fitted_solver() for model in models]
    seed = merge_seed(draw_seed(random_state), [solver.reservoir for solver in solvers])
    base = _blank_like(models[0], seed)
    frame, longest = base._fitted_solver(), max(solvers, key=lambda solver: solver.n_seen)
    if isinstance(frame, FactorSolver) and isinstance(longest, FactorSolver):
        frame.average = longest.average  # what the others are turned to face
    copies = [copy.copy(model) for model in models]
    for model in copies:
        model._fitted_solver().observers = []
    merged = absorb(base, pool([_lesson(model, base) for model in copies], base, seed), seed)
    solver = merged._fitted_solver()
    for source in (model._fitted_solver() for model in copies):
        if isinstance(solver, RankingSolver) and isinstance(source, RankingSolver):
            merging.keep_queries(solver, source)
    return merged


@dataclass
class Lesson:
    """What some rows taught an estimator."""

    contribution: Contribution
    labels: Labels | None
    has_queries: bool | None


class Branch:
    """A copy of a base to teach some rows to, while its siblings learn others."""

    def __init__(self, base: PairwiseEstimator, seed: int, n_branches: int) -> None:
        self.model, self._base, self._seed = copy.copy(base), base, seed
        self._n_branches = n_branches
        merging.branch(self.model._fitted_solver(), seed, self._n_branches)

    def lesson(self) -> Lesson:
        """This uses the branch up."""
        return _lesson(self.model, self._base, self._seed, self._n_branches)


def _lesson(model: PairwiseEstimator, base: PairwiseEstimator, *branching: int) -> Lesson:
    solvers = model._fitted_solver(), base._fitted_solver()
    added = merging.contribution(*solvers, model._two_classes, *branching)
    return Lesson(added, getattr(model, "_labels", None), getattr(model, "_has_queries", None))


def pool(lessons: Sequence[Lesson], base: PairwiseEstimator, seed: int) -> Lesson:
    """One lesson from several on the same base, which are left as they are."""
    kinds = {lesson.has_queries for lesson in lessons} - {None}
    if len(kinds) > 1:
        raise ValueError("A ranker that learned with qid cannot be merged with one that did not.")
    labels, parts = None, []
    for lesson in lessons:
        part = lesson.contribution
        if lesson.labels is not None:
            labels = lesson.labels if labels is None else _united(labels, lesson.labels)
            if isinstance(base, AUCClassifier):
                base._check_classes(labels)
            codes = labels.encode(np.array(lesson.labels.seen, dtype=object))
            part = part.relabelled(codes, base._two_classes)
        parts.append(part)
    setup = dataclasses.replace(base._fitted_solver().setup, seed=seed)
    return Lesson(merging.pool(parts, setup), labels, next(iter(kinds), None))


def absorb(base: Model, lesson: Lesson, seed: int) -> Model:
    """A new model: the base after the lesson's rows."""
    model = _blank_like(base, base._fitted_solver().setup.seed)
    merging.absorb(model._fitted_solver(), base._fitted_solver(), lesson.contribution, seed)
    if lesson.labels is not None:
        model._labels = lesson.labels
    if isinstance(model, AUCClassifier):
        model._adopt(model._labels)
    if lesson.has_queries is not None:
        model._has_queries = lesson.has_queries
    return model


def check_settings(settings: dict[str, Any]) -> None:
    """Refuse the settings under which models of different rows have no common ground."""
    if settings.get("features", "linear") != "linear":
        raise ValueError(
            'Models with features="nonlinear" cannot be merged: each grows its own trees, so '
            "their weights belong to different features."
        )
    if settings.get("n_landmarks") is not None:
        raise ValueError(
            "Models with n_landmarks cannot be merged: each takes its own landmarks, so their "
            "matrices act on different features."
        )
    if settings.get("half_life") is not None:
        raise ValueError(
            "Models with a half_life cannot be merged: rows fade by their place in one stream, "
            "and nothing says which shard's rows are the older."
        )
    check_mergeable(as_policy(settings["buffer"]))


def _blank_like(model: Model, seed: int) -> Model:
    blank = type(model)(**model._settings)
    if "trackers" in model._settings:
        blank.trackers = None
    for name in ("n_features_in_", "feature_names_in_", "_encoder", "_sklearn_output_config"):
        if name in vars(model):
            setattr(blank, name, copy.deepcopy(vars(model)[name]))
    setup = model._fitted_solver().setup
    blank._start(setup.width, setup.sparse, seed)
    return blank


def _united(labels: Labels, other: Labels) -> Labels:
    try:
        if other.declared is not None:
            labels = labels.declare(other.classes)
        united = labels.extended(np.array(other.seen, dtype=object))
    except ValueError as error:
        classes = " and ".join(str(side.classes.tolist()[:10]) for side in (labels, other))
        raise ValueError(f"The classes {classes} do not go together: {error}") from None
    united = copy.copy(united)
    united.dtype = labels.dtype or other.dtype
    return united


def _check_alike(models: Sequence[Any]) -> None:
    if not models:
        raise ValueError("merge needs at least one model.")
    for k, model in enumerate(models):
        if not isinstance(model, PairwiseEstimator):
            raise TypeError(f"Model {k} is a {type(model).__name__}, not one of olp's learners.")
        solver = model._fitted_solver()
        if model._serving_only:
            raise ValueError(f"Model {k} was saved without its buffers, so it cannot be merged.")
        check_settings(model._settings)
        combiner_for(solver)
    if len(set(map(id, models))) < len(models):
        raise ValueError("The same model is listed twice, so its rows would count twice.")
    first = _identity(models[0])
    for k, model in enumerate(models[1:], 1):
        for what, value in _identity(model).items():
            if not _same(value, first[what]):
                raise ValueError(
                    f"Models 0 and {k} cannot be merged: they differ in {what}"
                    f"{_contrast(first[what], value)}."
                )


def _identity(model: PairwiseEstimator) -> dict[str, Any]:
    """What models must share, under names for a message."""
    setup, names = model._fitted_solver().setup, getattr(model, "feature_names_in_", None)
    settings = {name: value for name, value in model._settings.items() if name not in _MAY_DIFFER}
    # The command may call its classes 0 and 1, whatever labels they stand for.
    encoder, schema = model._encoder, (model._notes or {}).get("command", {}).get("schema", {})
    return {
        "kind": type(model).__name__,
        "how their encoders turn a table into features": encoder and encoder._get_state(),
        "their number of columns": setup.width,
        "their columns' names": None if names is None else names.tolist(),
        "how rows are held": "sparse" if setup.sparse else "dense",
        "their target and its positive label": [schema.get("target"), schema.get("positive")],
        **settings,
        "buffer": {"policy": repr(setup.policy), **vars(setup.policy)},
    }


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return len(first) == len(second) and all(map(_same, first, second))
    return bool(np.array_equal(first, second))


def _contrast(first: Any, second: Any) -> str:
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        first, second = next(pair for pair in zip(first, second, strict=True) if not _same(*pair))
    text = f", {first!r} against {second!r}"
    return text if len(text) < 200 else ""
