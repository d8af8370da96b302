"""From rows to scores, for estimators and scorers alike.

Nothing here needs scikit-learn or pandas, and Arrow is imported only once a table comes.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
import scipy

from olp._core.batch import chunks, for_kernel, interleave
from olp._core.checks import as_csr
from olp._core.labels import Labels
from olp._core.rows import Rows
from olp._core.state import stored
from olp._core.turns import reads
from olp._core.types import Array, Matrix
from olp._core.wording import note
from olp._estimators.finite import check_values
from olp._estimators.fitted import FittedModel
from olp._models import family_of
from olp._solvers.base import Solver
from olp._solvers.calibration import Calibration
from olp._solvers.calibrator import Calibrator
from olp._solvers.ranking import RankingSolver
from olp._solvers.settings import Settings, Setup
from olp._solvers.sigmoid import probabilities
from olp._tables.columns import Columns, Encoded, plain_columns
from olp._tables.one_row import encode_record


class Scoring(FittedModel):
    @property
    @reads
    def n_samples_seen_(self) -> int:
        """The number of rows taken so far, not counting those of weight zero."""
        return self._fitted_solver().n_seen

    @property
    @reads
    def kinds_(self) -> dict[str, str]:
        """The kind of each column, in the form that ``columns=`` takes."""
        self._fitted_solver()
        if self._encoder is not None:
            kinds = self._encoder.kinds_
            return {name: kind.replace("boolean", "number") for name, kind in kinds.items()}
        if self._columns is not None:
            kinds = {field.name: field.kind for field in self._columns.fields}
            is_named = "clock" in (self._settings.get("columns") or {}).values()
            return kinds | {str(self.clock_): "clock"} if is_named else kinds
        names = getattr(self, "feature_names_in_", range(self.n_features_in_))
        return dict.fromkeys(map(str, names), "number")

    @property
    @reads
    def clock_(self) -> str | None:
        """The date column that gives each event's time, if there is one."""
        self._fitted_solver()
        columns = self._columns
        return None if columns is None or columns.clock is None else columns.names[columns.clock]

    @property
    def _allows_nan(self) -> bool:
        return bool(self._settings["solver"] == "adaptive")

    def _check_matrix(self, X: Any, least: int) -> Matrix:
        """Rows of numbers, as an array or a CSR matrix of the model's width."""
        raise NotImplementedError

    def _check_rows(self, X: Any, least: int) -> Any:
        """A matrix or ``TableRows`` of the model's columns. Its values are not looked at."""
        if isinstance(X, Encoded):
            return X.rows
        if self._columns is None and type(X) is np.ndarray:
            return self._check_matrix(X, least)
        if self._columns is not None and self._columns.is_encoded(X):
            return as_csr(X)
        from olp._tables import batches, sources

        if (columns := self._columns_for(X)) is not None:
            source = batches.with_rows(batches.source_for(X, columns), least)
            return batches.TableRows(columns, source, self._allows_nan)
        if self._encoder is not None and sources.is_table(X):
            X = self._encoder._encode(X, learn=False)  # an array, whatever set_output says
        return self._check_matrix(X, least)

    def _columns_for(self, X: Any) -> Columns | None:
        if self._columns is not None or "feature_names_in_" not in vars(self):
            return self._columns
        return self._plain_columns if type(X) is dict or self._reads_by_name(X) else None

    def _reads_by_name(self, X: Any) -> bool:
        """For a model that began with a frame of plain numbers."""
        from olp._tables import sources

        return sources.is_raw(X) and not sources.is_all_times(X)

    @functools.cached_property
    def _plain_columns(self) -> Columns:
        return plain_columns(self.feature_names_in_.tolist())

    def _columns_for_event(self, X: Any, solver: Solver) -> Columns | None:
        """The columns, if X is a dict that can take the short way through them."""
        if type(X) is not dict or not self._allows_nan:
            return None
        columns = self._columns or self._columns_for(X)
        return columns if columns and columns.sparse == solver.setup.sparse else None

    def _check_new_rows(self, X: Any) -> Matrix:
        """Rows to predict on, encoded and checked."""
        n_seen = self._fitted_solver().n_seen
        X = self._check_rows(X, least=1)
        if not hasattr(X, "to_score"):
            check_values(self, X, self._allows_nan)
            return X
        pieces = list(X.to_score(n_seen))
        if isinstance(pieces[0], np.ndarray):
            return np.vstack(pieces)
        return scipy.sparse.vstack(pieces, format="csr")

    def _scores(self, X: Any, score: Callable[[Rows], Array] | None = None) -> Array:
        """The solver's score of each row: always finite."""
        solver = self._fitted_solver()
        score, sparse = score or solver.score, solver.setup.sparse
        if (columns := self._columns_for_event(X, solver)) is not None:
            scores = score(encode_record(columns, X))
            return scores if -1e300 < scores.item() < 1e300 else _finite(scores)
        X = self._check_rows(X, least=1)
        is_table = hasattr(X, "to_score")
        if type(X) is np.ndarray and len(X) <= 16 and not sparse:
            scores = score(for_kernel(X, np.float64))
        else:
            pieces = X.to_score(solver.n_seen) if is_table else [X]
            scores = np.concatenate([score(rows) for p in pieces for _, rows in chunks(p, sparse)])
        # A linear score shows any value that should be refused, so clean rows are read once.
        is_finite = np.count_nonzero(np.isfinite(scores)) == len(scores)
        if not is_table and not (solver.finds_infinities and is_finite):
            check_values(self, X, self._allows_nan)
        return scores if is_finite else _finite(scores)


def _finite(scores: Array) -> Array:
    return np.nan_to_num(scores, posinf=1e300, neginf=-1e300)


class ClassScoring(Scoring):
    """Two classes."""

    _fields = stored(labels="_labels", calibration="_calibrator")
    _labels: Labels

    def _make_solver(self, setup: Setup, settings: Settings) -> Solver:
        self._labels, self._calibrator = Labels(), Calibrator()
        return cast(Solver, family_of(self.features_).classifier(setup, settings))

    @property
    def _positive_class(self) -> Any:
        """None while it is not known."""
        classes, chosen = self._labels.declared or self._labels.seen, self._settings["pos_label"]
        return max(classes) if chosen is None and len(classes) == 2 else chosen

    @property
    def _sign(self) -> float:
        """The solver scores the class that came second; users see the one that sorts second."""
        seen = self._labels.seen
        return -1.0 if len(seen) == 2 and seen[0] > seen[1] else 1.0

    @property
    def _flags_low_scores(self) -> bool:
        return len(self.classes_) == 2 and bool(self._positive_class == self.classes_[0])

    def _calibrated(self) -> Calibration:
        solver = self._fitted_solver()
        return self._calibrator.updated(solver)

    def _offsets(self) -> tuple[float, float]:
        return self._calibrated().intercept, self._sign

    @property
    @reads
    def classes_(self) -> Array:
        self._fitted_solver()
        return self._labels.classes

    @reads
    def decision_function(self, X: Any) -> Array:
        """Each row's score. Above 0, ``classes_[1]`` is the more likely."""
        scores, calibration = self._scores(X), self._calibrated()
        if len(scores) == 1:  # NumPy's arithmetic takes a microsecond to start
            scores[0] = (scores.item() + calibration.intercept) * self._sign + 0.0
            return scores
        scores += calibration.intercept
        return scores if self._sign > 0 else 0.0 - scores

    @reads
    def predict_proba(self, X: Any) -> Array:
        """The calibrated probability of each class, in the order of ``classes_``."""
        return probabilities(self.decision_function(X), self._calibrated().slope)

    @reads
    def predict(self, X: Any) -> Array:
        """The more likely class. For rare events, see :meth:`threshold_for`."""
        is_second = self.decision_function(X) > 0
        if not len(self.classes_):
            raise ValueError("No class has been seen yet, so there is none to predict.")
        return np.asarray(self.classes_[is_second.astype(np.intp)])

    @reads
    def threshold_for(
        self,
        alert_rate: float | None = None,
        *,
        precision: float | None = None,
        recall: float | None = None,
    ) -> float:
        """The cut on :meth:`decision_function` that meets one goal on the rows that come next.

        Flag the rows that score above it, or below it if ``pos_label`` is ``classes_[0]``. Give
        exactly one of the three goals. Rows count by their ``sample_weight``.

        The cut comes from the scores that rows had just before they were learned. An effects
        model that has stopped learning misses new bursts, so later it may flag far fewer.

        Parameters
        ----------
        alert_rate : float from 0 to 1, optional
            The share of all rows to flag. Where many scores tie, fewer are flagged.
        precision : float from 0 to 1, optional
            The share of the flagged rows that are positive. The cut flags as many as that allows.
            If none reaches it, there is a warning, and an infinite cut that flags nothing.
        recall : float from 0 to 1, optional
            The share of the positive rows to flag. The cut flags as few as that allows.
        """
        solver, tail = self._fitted_solver(), -1.0 if self._flags_low_scores else 1.0
        self._note_a_doubtful_positive(solver)
        calibration, positive = self._calibrator.for_alerts(solver), int(tail * self._sign > 0)
        return tail * calibration.threshold(positive, alert_rate, precision, recall)

    def _note_a_doubtful_positive(self, solver: Solver) -> None:
        """Of "bad" and "good", or "fraud" and "ok", the one that sorts last is seldom meant."""
        seen, counts = self._labels.seen, solver.class_totals()[0]
        is_named = self._settings["pos_label"] is not None or vars(self).get("_notes")
        if not is_named and len(seen) == 2 and isinstance(seen[0], str):
            last = seen.index(max(seen))
            if counts[last] > 2 * counts[1 - last]:
                note(
                    f"This threshold flags {seen[last]!r}, the commoner class. To flag "
                    f"{seen[1 - last]!r}, train on labels that are True for it."
                )


class RankScoring(Scoring):
    def _make_solver(self, setup: Setup, settings: Settings) -> Solver:
        return cast(Solver, family_of(self.features_).ranker(setup, settings))

    @reads
    def predict(self, X: Any) -> Array:
        """Each row's score. Only the order of scores has a meaning."""
        return self._scores(X)

    @reads
    def predict_preference(self, X_a: Any, X_b: Any) -> Array:
        """Row by row, the probability that the row of ``X_a`` is preferred to that of ``X_b``.

        Swapping the two gives 1 minus it. The effects model also counts how sure it is, so a row
        with values that it has seldom met gets a probability nearer to a half.
        """
        self._fitted_solver()
        if self._settings["loss"] != "logistic":
            note('Only loss="logistic" learns log-odds; these probabilities just give the order.')
        return probabilities(self._preferences(X_a, X_b), 1.0)[:, 1]

    def _preferences(self, X_a: Any, X_b: Any) -> Array:
        """As log-odds."""
        solver = cast(RankingSolver, self._fitted_solver())
        a, b = self._check_new_rows(X_a), self._check_new_rows(X_b)
        if a.shape[0] != b.shape[0]:
            raise ValueError(f"X_a has {a.shape[0]} rows, but X_b {b.shape[0]}.")
        pieces = chunks(interleave(b, a), solver.setup.sparse, unit=2)
        return _finite(np.concatenate([solver.preferences(rows) for _, rows in pieces]))
