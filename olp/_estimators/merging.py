"""One model from models that learned different rows."""

import copy
import dataclasses
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from olp._core.checks import draw_seed, is_same
from olp._core.labels import Labels
from olp._estimators.base import PairwiseEstimator
from olp._solvers import merging
from olp._solvers.merging import Contribution
from olp._tables.columns import Columns
from olp.buffers._merging import merge_seed

Model = TypeVar("Model", bound=PairwiseEstimator)

_MAY_DIFFER = ("random_state", "n_passes", "trackers", "features", "columns")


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
    _check_listed(models)
    models = [copy.copy(model) for model in models]  # another thread may be teaching them
    _check_alike(models)
    solvers = [model._fitted_solver() for model in models]
    seed = merge_seed(draw_seed(random_state), [solver.reservoir for solver in solvers])
    base = _blank_like(models[0], seed)
    longest = max(solvers, key=lambda solver: solver.n_seen)
    base._fitted_solver().combiner().face(longest.combiner())
    for model in models:
        model._fitted_solver().observers = []
    merged = apply_update(base, pool([_update(model, base) for model in models], base, seed), seed)
    for model in models:
        merged._fitted_solver().inherit(model._fitted_solver())
    signs = (getattr(model, "_sign", 1.0) * getattr(merged, "_sign", 1.0) for model in models)
    merged._fitted_solver().combiner().reconcile(list(zip(solvers, signs, strict=True)))
    return merged


@dataclass
class Update:
    """What some rows added to an estimator."""

    contribution: Contribution
    labels: Labels | None
    has_queries: bool | None
    columns: Columns | None


class Branch:
    """A copy of a base that learns some rows, while its siblings learn others."""

    def __init__(self, base: PairwiseEstimator, seed: int, n_branches: int) -> None:
        self.model, self._base = copy.copy(base), base
        self._n_branches = n_branches
        merging.branch(self.model._fitted_solver(), seed, self._n_branches)

    def update(self) -> Update:
        """This uses the branch up."""
        return _update(self.model, self._base, self._n_branches)


def _update(model: PairwiseEstimator, base: PairwiseEstimator, n_branches: int = 1) -> Update:
    solvers = model._fitted_solver(), base._fitted_solver()
    added = merging.contribution(*solvers, model._two_classes, n_branches)
    return Update(added, model._labels, model._has_queries, model._columns)


def pool(updates: Sequence[Update], base: PairwiseEstimator, seed: int) -> Update:
    """One update from several on the same base, which are left as they are."""
    kinds = {update.has_queries for update in updates} - {None}
    if len(kinds) > 1:
        raise ValueError("A ranker that learned with qid cannot be merged with one that did not.")
    labels, parts, columns = None, [], copy.deepcopy(base._columns)
    for update in updates:
        if columns is not None and update.columns is not None:
            columns.include(update.columns)
        part = update.contribution
        if update.labels is not None:
            labels = update.labels if labels is None else labels.united(update.labels)
            base._check_classes(labels)
            codes = labels.encode(np.array(update.labels.seen, dtype=object))
            part = part.relabelled(codes, base._two_classes)
        parts.append(part)
    setup = dataclasses.replace(base._fitted_solver().setup, seed=seed)
    return Update(merging.pool(parts, setup), labels, next(iter(kinds), None), columns)


def apply_update(base: Model, update: Update, seed: int) -> Model:
    """A new model: the base after the update's rows."""
    model = _blank_like(base, base._fitted_solver().setup.seed)
    merging.add_contribution(
        model._fitted_solver(), base._fitted_solver(), update.contribution, seed
    )
    if update.labels is not None:
        model._adopt(update.labels)
    if update.has_queries is not None:
        model._has_queries = update.has_queries
    if model._columns is not None and update.columns is not None:
        model._columns.include(update.columns)
    return model


def _blank_like(model: Model, seed: int) -> Model:
    blank: Model = object.__new__(type(model))
    unfitted = vars(model).keys() - {*model._fields.values(), "_notes"}
    blank.__dict__.update({name: vars(model)[name] for name in unfitted} | model._settings)
    if "trackers" in model._settings:
        blank.trackers = None
    blank._encoder, blank._columns = copy.deepcopy((model._encoder, model._columns))
    setup = model._fitted_solver().setup
    blank._start(setup.width, setup.sparse, seed, setup.constants)
    return blank


def _check_listed(models: Sequence[Any]) -> None:
    if not models:
        raise ValueError("merge needs at least one model.")
    for k, model in enumerate(models):
        if not isinstance(model, PairwiseEstimator):
            raise TypeError(f"Model {k} is a {type(model).__name__}, not one of olp's learners.")
    if len(set(map(id, models))) < len(models):
        raise ValueError("The same model is listed twice, so its rows would count twice.")


def _check_alike(models: Sequence[PairwiseEstimator]) -> None:
    for k, model in enumerate(models):
        solver = model._fitted_solver()
        if model._serving_only:
            raise ValueError(f"Model {k} was saved without its buffers, so it cannot be merged.")
        merging.check_mergeable(solver)
    first = _identity(models[0])
    for k, model in enumerate(models[1:], 1):
        for what, value in _identity(model).items():
            if not is_same(value, first[what]):
                cure = ' Use olp.distributed.fit, or features="effects".' * ("slots" in what)
                raise ValueError(
                    f"Models 0 and {k} cannot be merged: they differ in {what}"
                    f"{_contrast(first[what], value)}.{cure}"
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
        "features": vars(model).get("features_"),
        "whether they began with a raw table": model._columns is not None,
        **(model._columns.identity() if model._columns else {}),
        "their number of columns": setup.width,
        "their columns' names": None if names is None else names.tolist(),
        "how rows are held": "sparse" if setup.sparse else "dense",
        "their target and its positive label": [schema.get("target"), schema.get("positive")],
        **settings,
        "the constants of the olp that began them": setup.constants,
        "buffer": {"policy": repr(setup.policy), **vars(setup.policy)},
    }


def _contrast(first: Any, second: Any) -> str:
    if isinstance(first, list) and isinstance(second, list) and len(first) == len(second):
        first, second = next(pair for pair in zip(first, second, strict=True) if not is_same(*pair))
    text = f", {first!r} against {second!r}"
    return text if len(text) < 200 else ""
