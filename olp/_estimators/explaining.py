"""From rows to reasons, for estimators and scorers alike. A dict needs neither Arrow nor pandas."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from olp._core.batch import to_matrix
from olp._core.checks import check_count
from olp._core.types import Array
from olp._estimators.finite import check_values
from olp._estimators.scoring import Scoring
from olp._explaining.readout import Readout
from olp._explaining.reasons import top_reasons
from olp._explaining.terms import Explainer
from olp._tables.columns import Columns
from olp._tables.one_row import encode_record


class Explaining(Scoring):
    def _explanation(self, X: Any, top: int | None) -> dict[str, Array]:
        explainer = self._explainer()
        if top is None:
            parts = [explainer.by_name(rows.matrix) for rows in self._readouts(X)]
        else:
            n = check_count("top", top)
            parts = [top_reasons(explainer, rows, n) for rows in self._readouts(X)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _offsets(self) -> tuple[float, float]:
        """The intercept and the sign that turn the solver's score into the user's."""
        return 0.0, 1.0

    def _explainer(self) -> Explainer:
        names = getattr(self, "feature_names_in_", None)
        return Explainer(self._fitted_solver(), self._layout(), names, *self._offsets())

    def _layout(self) -> Columns | None:
        return self._columns if self._encoder is None else self._encoder._as_columns()

    def _readouts(self, X: Any) -> Iterator[Readout]:
        layout = self._layout()
        if (columns := self._columns_for_event(X, self._fitted_solver())) is not None:
            row = to_matrix(encode_record(columns, X), columns.width)
            cells = columns._reader.select(X, 0, False)

            def names_at(j: int, rows: Array) -> list[str]:
                return [columns.used[j].notation.category(cells[j])] * len(rows)

            yield Readout(layout, row, columns.read_records([X]), names_at)
        elif hasattr(X := self._check_rows(X, least=1), "to_explain"):
            yield from (Readout(layout, *piece) for piece in X.to_explain())
        else:
            check_values(self, X, self._allows_nan)
            yield Readout(layout, X)
