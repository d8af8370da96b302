"""What the classifier and the ranker tell of themselves: reasons, importances, drift, warnings."""

import copy
from dataclasses import asdict
from typing import Any

import pandas as pd

from olp._base.threads import locked
from olp._base.wording import note
from olp._estimators.fitted import Fitted
from olp._estimators.reading import readouts
from olp._estimators.scorer import Scorer
from olp._estimators.serving import explainer_of, explanation
from olp._estimators.storing import file_contents, for_serving
from olp._estimators.summary import comparison_of, overview_of
from olp._explain.drift import SCORE
from olp._explain.suspects import Suspicions


class Explains:
    """All of it is worked out from the buffered rows when it is asked for."""

    _fitted: Any  # a Fitted
    _check_learned: Any

    @locked
    def explain(self, X: Any, top: int | None = None) -> pd.DataFrame:
        """Why each row has its score: a frame whose numbers add up to it, row by row.

        Parameters
        ----------
        X : table, array or sparse matrix of shape (n_rows, n_features)
        top : int, optional
            Give only so many terms of each row, those furthest from 0, with the row's own values
            in their names, as in ``origin=ORD, lately``. At most 10,000.

        Returns
        -------
        DataFrame
            ``(baseline)``, which is about the mean score, and each term's share, under names such
            as ``amount`` or ``household × product``. With ``top``, the columns are ``reason_1``,
            ``share_1`` and so on, and ``rest``. A pandas frame's index is kept.
        """
        table = explanation(self._fitted, X, top)
        return pd.DataFrame(table, X.index if isinstance(X, pd.DataFrame) else None)

    @locked
    def importances(self) -> pd.Series:
        """How much each term of :meth:`explain` matters, the weightiest first.

        It is measured on the buffered rows, as is the training side of :meth:`drift`. So a tiny
        buffer makes it rough, and with FIFO or a ``half_life`` it describes recent rows.

        Returns
        -------
        Series
            The standard deviation of the term's share over the stream, in the score's units.
        """
        found = overview_of(self._fitted)
        return pd.Series(found["sizes"], pd.Index(found["names"], name="term"), name="importance")

    @locked
    def overview(self) -> dict[str, Any]:
        """What a report draws: the ``names`` and ``sizes`` of :meth:`importances`, and ``effects``.

        An effect is a dict with a term's ``name`` and its mean ``shares``, either at the ``places``
        of a curve or for the ``labels`` of bars.
        """
        found = overview_of(self._fitted)
        return copy.deepcopy({name: found[name] for name in ("names", "sizes", "effects")})

    @locked
    def review(self) -> None:
        """At the end of a stream, warn of what ``fit`` would: leaks, ids, or no pairs to learn."""
        self._check_learned(self._fitted)
        warn_of_suspect_columns(self._fitted, self._fitted.model.n_seen, is_last=True)

    @locked
    def drift(self, X: Any) -> pd.DataFrame:
        """How these rows differ from the training rows.

        Returns
        -------
        DataFrame
            A row for each column, and a last one, ``(score)``. ``missing`` is the share of empty
            cells, and ``unseen`` that of a category's values that training never saw; each has
            its figure ``_in_training`` beside it. ``shift`` runs from 0, where the values are
            spread as they were, to 1, where they have nothing in common. ``extreme`` is the
            share of numbers above nearly all of training's, or below, and is usually about 0.01.
            ``changed`` is True if one of the four goes well beyond what the training stream did by
            itself.
        """
        explainer, comparison = explainer_of(self._fitted), comparison_of(self._fitted)
        for rows in readouts(self._fitted, X):
            comparison.add(rows, explainer.scores(rows.matrix))
        table = pd.DataFrame(map(asdict, comparison.changes()))
        names = ["(score)" if j == SCORE else explainer.column_name(j) for j in table.pop("column")]
        return table.set_axis(pd.Index(names, name="column"))

    @locked
    def scorer(self) -> Scorer:
        """A copy that scores as the model does now, and never changes. See :class:`Scorer`."""
        return Scorer._from_contents(file_contents(for_serving(self._fitted, summarise=False)))


def warn_of_suspect_columns(fitted: Fitted, n_before: int, is_last: bool = False) -> None:
    """After a call, which began at ``n_before`` rows. A first call may be the last too."""
    if (suspicions := fitted.watchers.get(Suspicions)) is None:
        amounts = map(str, fitted.settings["columns"] or ())
        suspicions = fitted.watchers[Suspicions] = Suspicions(n_before, amounts)
    if is_last or fitted.model.n_seen >= suspicions.due_at:
        is_linear, is_last = fitted.features == "linear", is_last or not n_before
        for warning in suspicions.look(
            fitted.model, fitted.columns, fitted.names, is_linear, is_last
        ):
            note(warning)
