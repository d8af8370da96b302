"""What the classifier and the ranker tell of themselves: reasons, importances, drift, warnings."""

from collections.abc import Callable, Collection
from dataclasses import asdict
from typing import Any

import pandas as pd

from olp._core.state import State, stored
from olp._core.turns import reads
from olp._core.types import Array, Matrix
from olp._core.wording import ColumnWarning, note, some
from olp._estimators.base import PairwiseEstimator
from olp._estimators.explaining import Explaining
from olp._explaining.drift import SCORE, Comparison, profiles
from olp._explaining.overview import overview
from olp._explaining.readout import Sample
from olp._explaining.suspects import integer_ids, leaks
from olp._tables.frequent import Frequent
from olp._tables.values import find_columns

_FIRST_CHECK = 64  # rows; the columns are looked at again after each four times as many
_MAX_KEPT_TERMS = 10_000
# The columns, and what to make of them, as an argument or a flag.
Spelling = Callable[[list[str], str], str]


class ExplainedEstimator(Explaining, PairwiseEstimator):
    """All of it is worked out from the buffered rows when it is asked for."""

    _fields = stored(summary="_summary")
    _summary: State | None = None  # of the buffered rows, once those are gone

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

    def _has_sample(self) -> bool:
        return self._summary is not None or len(self._fitted_solver().sampled_rows()) > 0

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

    def _freeze(self) -> None:
        if self._has_sample():
            found = self._overview()
            kept = {name: found[name][:_MAX_KEPT_TERMS] for name in ("names", "sizes")}
            self._summary = found | kept | {"profiles": self._profiles(with_scores=True)}
        self._fitted_solver().keep_reference()
        if self._columns is not None:
            self._columns.frequent = Frequent()  # it also names values that came only once

    def _learn(self, X: Matrix, y: Any, weights: Array | None, **extras: Any) -> None:
        n_before = self._fitted_solver().n_seen
        super()._learn(X, y, weights, **extras)
        self._check_columns_since(n_before)

    def _check_columns_since(self, n_before: int) -> None:
        if is_check_due(n_before, self._fitted_solver().n_seen):
            for text in self._suspicions(_as_argument):
                note(text, ColumnWarning)

    def _suspicions(self, spell: Spelling, amounts: Collection[str] = ()) -> list[str]:
        """The warnings that the buffered rows call for. The columns in ``amounts`` are no ids."""
        solver, columns = self._fitted_solver(), self._layout()
        sample, texts = Sample(solver, columns), []
        names = columns.names if columns else getattr(self, "feature_names_in_", None)

        def name_of(j: int) -> str:
            return str(j if names is None else names[j])

        for j, how in leaks(sample).items():
            is_named = names is not None or not sample.is_sparse
            way = f" with {spell([name_of(j)], 'ignore')}" if is_named else ""
            what = f"Feature {j}" if names is None else f"The column {name_of(j)!r}"
            texts.append(
                f"{what} alone all but gives the label away, {how}. If it is not known when a row "
                f"is scored, train afresh and leave it out{way}."
            )
        if self.features_ == "linear" and sample.n_rows:
            found = list(map(name_of, integer_ids(sample, names)))
            named = find_columns([*map(str, self.columns or ()), *amounts], found)
            if ids := [name for k, name in enumerate(found) if k not in named]:
                texts.append(
                    f"The column{'s' * (len(ids) > 1)} {some(list(map(repr, ids)))} may hold ids, "
                    f"which a linear model takes for amounts. If so, train afresh with "
                    f"{spell(ids, 'category')}; if not, {spell(ids[:1], 'number')} says so."
                )
        return texts


def is_check_due(n_before: int, n_after: int) -> bool:
    return (
        n_after >= _FIRST_CHECK
        and (n_before.bit_length() + 1) // 2 < (n_after.bit_length() + 1) // 2
    )


def _as_argument(names: list[str], kind: str) -> str:
    return f"columns={dict.fromkeys(names, kind)}"
