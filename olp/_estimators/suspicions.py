"""When to look for suspect columns while learning, and what to say of them."""

from collections.abc import Iterable
from typing import Any

from olp._core.wording import some
from olp._explaining.readout import Sample
from olp._explaining.suspects import integer_ids, leaks
from olp._tables.values import find_columns

_FIRST_ROWS = 64  # the columns are looked at again after each four times as many
_SETTLED_ROWS = 4**7  # before which a series in time may follow one column by chance


class Suspicions:
    """Names each column once. ``amounts`` are the columns that are known to hold no ids."""

    def __init__(self, n_rows: int, amounts: Iterable[str]) -> None:
        self._put_off(n_rows)
        self._amounts = list(amounts)
        self._leaks: set[int] = set()

    def _put_off(self, n_rows: int) -> None:
        self.due_at: int = max(_FIRST_ROWS, 4 ** ((n_rows.bit_length() + 1) // 2))

    def spell(self, names: list[str], kind: str) -> str:
        """How a user gives these columns a kind, or "" if there is no way."""
        return f"columns={dict.fromkeys(names, kind)}"

    def look(self, model: Any, is_last: bool) -> list[str]:
        """The new warnings. With ``is_last``, these may be all the rows."""
        solver, columns = model._fitted_solver(), model._layout()
        self._put_off(solver.n_seen)
        sample, texts = Sample(solver, columns), []
        names = columns.names if columns else getattr(model, "feature_names_in_", None)

        def name_of(j: int) -> str:
            return str(j if names is None else names[j])

        is_early = not is_last and solver.n_seen < _SETTLED_ROWS
        for j, how in leaks(sample, only_perfect=is_early).items():
            if j not in self._leaks:
                self._leaks.add(j)
                what = f"Feature {j}" if names is None else f"The column {name_of(j)!r}"
                way = (
                    "" if names is None and sample.is_sparse else self.spell([name_of(j)], "ignore")
                )
                texts.append(
                    f"{what} alone all but gives the label away, {how}. If it is not known when a "
                    f"row is scored, train afresh {f'with {way}' if way else 'without it'}."
                )
        if model.features_ == "linear" and sample.n_rows and self.spell(["0"], "category"):
            found = list(map(name_of, integer_ids(sample, names)))
            known = find_columns(self._amounts, found)
            if ids := [name for k, name in enumerate(found) if k not in known]:
                self._amounts += ids
                texts.append(
                    f"The column{'s' * (len(ids) > 1)} {some(list(map(repr, ids)))} may hold ids, "
                    "which a linear model takes for amounts. If so, train afresh with "
                    f"{self.spell(ids, 'category')}."
                )
        return texts
