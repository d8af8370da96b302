"""The methods that answer from a model, which estimators and scorers share.

Nothing here needs scikit-learn or pandas.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from olp._base.checks import check_reasons
from olp._base.rows import Rows, chunks, for_kernel, interleave
from olp._base.threads import locked
from olp._base.types import Array
from olp._base.wording import note
from olp._estimators.fitted import Fitted, FittedClassifier
from olp._estimators.reading import (
    check_values,
    clock_of,
    dict_to_score,
    encoded_rows,
    is_table_rows,
    kinds_of,
    read_rows,
    readouts,
)
from olp._explain.terms import Explainer, top_reasons
from olp._models.calibration import goal_of, probabilities
from olp._models.ranking import RankingModel


def model_scores(fitted: Fitted, X: Any, score: Callable[[Rows], Array] | None = None) -> Array:
    """The model's own score of each row, or what ``score`` makes of it: always finite."""
    model, score = fitted.model, score or fitted.model.score
    if (row := dict_to_score(fitted, X)) is not None:
        scores = score(row)
        return scores if -1e300 < scores.item() < 1e300 else _finite(scores)
    X, sparse = read_rows(fitted, X, least=1), model.setup.sparse
    is_table = is_table_rows(X)
    if type(X) is np.ndarray and len(X) <= 16 and not sparse:
        scores = score(for_kernel(X, np.float64))
    else:
        pieces = X.to_score(model.n_seen) if is_table else [X]
        scores = np.concatenate([score(rows) for p in pieces for _, rows in chunks(p, sparse)])
    # A linear score shows any value that should be refused, so clean rows are read once.
    is_finite = np.count_nonzero(np.isfinite(scores)) == len(scores)
    if not is_table and not (model.finds_infinities and is_finite):
        check_values(fitted, X)
    return scores if is_finite else _finite(scores)


def _finite(scores: Array) -> Array:
    return np.nan_to_num(scores, posinf=1e300, neginf=-1e300)


def class_scores(fitted: FittedClassifier, X: Any) -> tuple[Array, float]:
    """``decision_function``, and the slope that makes it log-odds."""
    scores, calibration = model_scores(fitted, X), fitted.calibration()
    if len(scores) == 1:  # NumPy's arithmetic takes a microsecond to start
        scores[0] = (scores.item() + calibration.intercept) * fitted.sign + 0.0
        return scores, calibration.slope
    scores += calibration.intercept
    return scores if fitted.sign > 0 else 0.0 - scores, calibration.slope


def preference_log_odds(fitted: Fitted, X_a: Any, X_b: Any) -> Array:
    model = cast(RankingModel, fitted.model)
    a, b = encoded_rows(fitted, X_a), encoded_rows(fitted, X_b)
    if a.shape[0] != b.shape[0]:
        raise ValueError(f"X_a has {a.shape[0]} rows, but X_b {b.shape[0]}.")
    pieces = chunks(interleave(b, a), model.setup.sparse, unit=2)
    return _finite(np.concatenate([model.preferences(rows) for _, rows in pieces]))


def explainer_of(fitted: Fitted) -> Explainer:
    names = None if fitted.names is None else fitted.names.tolist()
    if not isinstance(fitted, FittedClassifier):
        return Explainer(fitted.model, fitted.columns, names)
    intercept = fitted.calibration().intercept
    return Explainer(fitted.model, fitted.columns, names, intercept, fitted.sign)


def explanation(fitted: Fitted, X: Any, top: int | None) -> dict[str, Array]:
    """The columns of ``explain``."""
    explainer = explainer_of(fitted)
    if top is None:
        parts = [explainer.by_name(rows.matrix) for rows in readouts(fitted, X)]
    else:
        n = check_reasons("top", top)
        parts = [top_reasons(explainer, rows, n) for rows in readouts(fitted, X)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


class Serves:
    """What is known of any model. A subclass brings ``_fitted``."""

    @property
    def _fitted(self) -> Fitted:
        raise NotImplementedError

    @property
    @locked
    def n_samples_seen_(self) -> int:
        """The number of rows taken so far, not counting those of weight zero."""
        return self._fitted.model.n_seen

    @property
    @locked
    def n_features_in_(self) -> int:
        """The number of columns in the first call."""
        return self._fitted.n_features

    @property
    @locked
    def feature_names_in_(self) -> Array:
        """Their names, if they had any."""
        if (names := self._fitted.names) is None:
            raise AttributeError("The first call's columns had no names.")
        return names

    @property
    @locked
    def features_(self) -> str:
        """What ``features`` became."""
        if (features := self._fitted.features) is None:
            raise AttributeError("Only the classifier and the ranker have features_.")
        return features

    @property
    @locked
    def kinds_(self) -> dict[str, str]:
        """The kind of each column, in the form that ``columns=`` takes."""
        return kinds_of(self._fitted)

    @property
    @locked
    def clock_(self) -> str | None:
        """The date column that gives each event's time, if there is one."""
        return clock_of(self._fitted)


class Classifies:
    """Two classes."""

    _fitted: Any  # a FittedClassifier

    @property
    @locked
    def classes_(self) -> Array:
        """The labels, sorted. It holds one label until the second has been seen or declared."""
        return np.asarray(self._fitted.labels.classes)

    @property
    @locked
    def pos_label_(self) -> Any:
        """The positive class: ``pos_label`` if it was given, and None while there is one class."""
        return self._fitted.positive_class

    @locked
    def decision_function(self, X: Any) -> Array:
        """Each row's score. Above 0, ``classes_[1]`` is the more likely."""
        return class_scores(self._fitted, X)[0]

    @locked
    def predict_proba(self, X: Any) -> Array:
        """The calibrated probability of each class, in the order of ``classes_``."""
        return probabilities(*class_scores(self._fitted, X))

    @locked
    def predict(self, X: Any) -> Array:
        """The more likely class. For rare events, see :meth:`alerts`."""
        is_second = self.decision_function(X) > 0
        if not len(self.classes_):
            raise ValueError("No class has been seen yet, so there is none to predict.")
        return np.asarray(self.classes_[is_second.astype(np.intp)])

    @locked
    def alerts(
        self,
        X: Any,
        alert_rate: float | None = None,
        *,
        precision: float | None = None,
        recall: float | None = None,
    ) -> Array:
        """Which rows to flag as the positive class, ``pos_label_``, so as to meet one goal.

        The cut comes from the scores that training rows had just before they were learned, and
        counts them by their ``sample_weight``. So a row's answer does not depend on the other rows
        of X. For rows well after the last one learned, it allows for the effects that have faded,
        if the table has a clock. Give exactly one of the three goals.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_rows, n_features)
        alert_rate : float from 0 to 1, optional
            The share of all rows to flag. Where many scores tie, fewer are flagged.
        precision : float from 0 to 1, optional
            The share of the flagged rows that are positive. The cut flags as many as that allows.
            If none reaches it, there is a warning, and an infinite cut that flags nothing.
        recall : float from 0 to 1, optional
            The share of the positive rows to flag. The cut flags as few as that allows.

        Returns
        -------
        ndarray of bool, of shape (n_rows,)
        """
        fitted, (tail, cut) = self._fitted, self._cut(alert_rate, precision, recall)
        model, way = fitted.model, tail * fitted.sign
        goal = goal_of(int(way > 0), alert_rate, precision, recall)
        own = way * cut - fitted.calibration().intercept  # on the model's own scores
        scores = model_scores(fitted, X, lambda X: model.score(X) - model.cut_shifts(X, goal, own))
        return np.asarray(way * (scores + fitted.calibration().intercept) > cut)

    @locked
    def threshold_for(
        self,
        alert_rate: float | None = None,
        *,
        precision: float | None = None,
        recall: float | None = None,
    ) -> float:
        """The cut on :meth:`decision_function` above which :meth:`alerts` flags a fresh row.

        The effects model's scores narrow once it stops learning. ``alerts`` allows for that by each
        row's own time, which a single cut cannot.

        If you gave ``classes_[0]`` as ``pos_label``, the flagged rows are those below it. If that
        class is positive without your having said so, this is refused.
        """
        fitted = self._fitted
        if fitted.flags_low_scores and fitted.settings["pos_label"] is None:
            raise ValueError(
                f"The positive class is {self.pos_label_!r}, but scores rise with "
                f"{self.classes_.tolist()[1]!r}, so the rows above a threshold would be the wrong "
                "ones. Call alerts(X, ...), which flags the positive class, or give pos_label."
            )
        tail, cut = self._cut(alert_rate, precision, recall)
        return tail * cut

    def _cut(self, *goals: float | None) -> tuple[float, float]:
        """−1 if low scores are flagged, and the threshold on the score times that."""
        fitted = self._fitted
        tail = -1.0 if fitted.flags_low_scores else 1.0
        calibration = fitted.calibrator.for_alerts(fitted.model)
        calibration = calibration._replace(intercept=fitted.calibration().intercept)
        return tail, calibration.threshold(int(tail * fitted.sign > 0), *goals)


class Ranks:
    """A score of which only the order counts."""

    _fitted: Any  # a Fitted

    @locked
    def predict(self, X: Any) -> Array:
        """Each row's score. Only the order of scores has a meaning."""
        return model_scores(self._fitted, X)

    @locked
    def predict_preference(self, X_a: Any, X_b: Any) -> Array:
        """Row by row, the probability that the row of ``X_a`` is preferred to that of ``X_b``.

        Swapping the two gives 1 minus it. The effects model also counts how sure it is, so a row
        with values that it has seldom met gets a probability nearer to a half.
        """
        if self._fitted.settings["loss"] != "logistic":
            note('Only loss="logistic" learns log-odds; these probabilities just give the order.')
        return probabilities(preference_log_odds(self._fitted, X_a, X_b), 1.0)[:, 1]
