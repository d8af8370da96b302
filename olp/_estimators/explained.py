"""What the classifier and the ranker tell of themselves: reasons, importances, drift, warnings."""

from dataclasses import asdict
from typing import Any

import pandas as pd

from olp._core.state import State, stored
from olp._core.turns import reads
from olp._core.types import Array, Matrix
from olp._core.wording import ColumnWarning, note
from olp._estimators.base import PairwiseEstimator
from olp._estimators.explaining import Explaining
from olp._estimators.scorer import Scorer
from olp._estimators.suspicions import Suspicions
from olp._explaining.drift import SCORE, Comparison, profiles
from olp._explaining.overview import overview
from olp._explaining.readout import Sample
from olp._tables.frequent import Frequent

_MAX_KEPT_TERMS = 10_000


class ExplainedEstimator(Explaining, PairwiseEstimator):
    """All of it is worked out from the buffered rows when it is asked for."""

    _fields = stored(summary="_summary")
    _summary: State | None = None  # of the buffered rows, once those are gone
    _suspicions: Suspicions | None = None

    @reads
    def explain(self, X: Any, top: int | None = None) -> pd.DataFrame:
        """Why each row has its score: a frame whose numbers add up to it, row by row.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_rows, n_features)
        top : int, optional
            Give only so many terms of each row, those furthest from 0, with the row's own values
            in their names, as in ``origin=ORD, lately``.

        Returns
        -------
        DataFrame
            ``(baseline)``, which is about the mean score, and each term's share, under names such
            as ``amount`` or ``household × product``. With ``top``, the columns are ``reason_1``,
            ``share_1`` and so on, and ``rest``. A pandas frame's index is kept.
        """
        table = self._explanation(X, top)
        return pd.DataFrame(table, X.index if isinstance(X, pd.DataFrame) else None)

    @reads
    def importances(self) -> pd.Series:
        """How much each term of :meth:`explain` matters, the weightiest first.

        Returns
        -------
        Series
            The standard deviation of the term's share over the stream, in the score's units.
        """
        found = self._overview()
        return pd.Series(found["sizes"], pd.Index(found["names"], name="term"), name="importance")

    @reads
    def drift(self, X: Any) -> pd.DataFrame:
        """How these rows differ from the training rows.

        Returns
        -------
        DataFrame
            A row for each column, and a last one, ``(score)``. ``missing`` is the share of empty
            cells, and ``unseen`` that of a category's values that training never saw; each has
            its figure ``_in_training`` beside it. ``shift`` runs from 0, where the values are
            spread as they were, to 1, where they have nothing in common. ``changed`` is True if
            one of the three goes well beyond what the training stream did by itself.
        """
        explainer, comparison = self._explainer(), self._comparison(with_scores=True)
        for rows in self._readouts(X):
            comparison.add(rows, explainer.scores(rows.matrix))
        table = pd.DataFrame(map(asdict, comparison.changes()))
        names = ["(score)" if j == SCORE else explainer.column_name(j) for j in table.pop("column")]
        table["changed"] = table.pop("plain").notna()
        return table.set_axis(pd.Index(names, name="column"))

    @reads
    def scorer(self) -> Scorer:
        """A copy that scores as the model does now, and never changes. See :class:`Scorer`."""
        self._fitted_solver()
        return Scorer._from_contents(self._for_serving()._file_contents())

    def _has_sample(self) -> bool:
        return self._summary is not None or len(self._fitted_solver().sampled_rows()[1]) > 0

    def _sample(self) -> Sample:
        if not self._has_sample():
            cure = "Use the model that has its buffers" if self._serving_only else "Learn more rows"
            raise ValueError(f"The model holds no training rows to measure this on. {cure}.")
        return Sample(self._fitted_solver(), self._layout())

    def _overview(self) -> State:
        if self._summary is not None:
            return self._summary
        return overview(self._explainer(), self._sample())

    def _profiles(self, with_scores: bool) -> list[State]:
        if self._summary is not None:
            return list(self._summary["profiles"])
        sample = self._sample()
        scores = self._explainer().scores(sample.matrix, as_of_now=True) if with_scores else None
        return profiles(sample, scores)

    def _comparison(self, with_scores: bool = False) -> Comparison:
        return Comparison(self._profiles(with_scores), self._layout(), self.n_samples_seen_)

    def _summarise(self) -> None:
        if self._has_sample():
            found = self._overview()
            kept = {name: found[name][:_MAX_KEPT_TERMS] for name in ("names", "sizes")}
            self._summary = found | kept | {"profiles": self._profiles(with_scores=True)}

    def _freeze(self) -> None:
        self._fitted_solver().keep_reference()
        if self._columns is not None:
            self._columns.frequent = Frequent()  # it also names values that came only once

    def _learn(self, X: Matrix, y: Any, weights: Array | None, **extras: Any) -> None:
        solver = self._fitted_solver()
        n_before = solver.n_seen
        super()._learn(X, y, weights, **extras)
        if self._suspicions is None:
            self._suspicions = Suspicions(n_before, map(str, self.columns or ()))
        if solver.n_seen >= self._suspicions.due_at:
            for text in self._suspicions.look(self, is_last=not n_before):
                note(text, ColumnWarning)
