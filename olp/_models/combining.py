"""How models' weights are combined: a weighted mean, in a common scale."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from olp._base.scales import Moments, Scales
from olp._base.types import Array

# A weight keeps its raw value unless the pooled column is over this many times as wide as the
# parts were. What a narrow slice of a timestamp taught says little about its whole range.
MAX_STRETCH = 2.0


@dataclass
class Weights:
    """Sums over the parts. A part's ``share`` is its weight in the mean."""

    columns: Array  # rising
    # [SHARE, SPREAD, LAST or AVERAGE; column]: all but the first times the share
    by_column: Array
    sums: dict[str, Any]

    def negated(self) -> "Weights":
        by_column = np.concatenate([self.by_column[:LAST], -self.by_column[LAST:]])
        models = {name: -self.sums[name] for name in self.sums.keys() & {"last", "average"}}
        return Weights(self.columns, by_column, self.sums | models)


SHARE, SPREAD, LAST, AVERAGE = range(4)


def pool_weights(parts: Sequence[Weights]) -> Weights:
    columns = np.unique(np.concatenate([part.columns for part in parts]))
    by_column = np.zeros((4, len(columns)))
    for part in parts:
        by_column[:, columns.searchsorted(part.columns)] += part.by_column
    sums = {name: sum(part.sums[name] for part in parts) for name in parts[0].sums}
    return Weights(columns, by_column, sums)


class Combiner:
    """A view of one model. Each family that can merge registers a subclass."""

    scales: Scales
    max_rows_unsynced = 2**21  # that a branch of a distributed run may learn alone
    can_branch = True  # whether the mean of branches keeps up with one stream

    def __init__(self, model: Any) -> None:
        self.model, self.scales = model, model.scales

    def face(self, longest: Self) -> None:
        """For an empty base: take any orientation that the merged models must share."""

    def branch(self, turn: int, n_branches: int) -> None:
        """Start a new average, and take the steps of a stream with an n-th of the history.

        Those are longer, which makes up for the mean of the branches' moves being taken.
        """

    def finish(self) -> None:
        """Bring a branch up to date with all of its rows."""

    def weights_since(self, base: Self, share: float, n_branches: int) -> Weights:
        raise NotImplementedError

    def combine(self, base: Self, weights: Weights) -> None:
        """Set a new model's weights. Its counts and scales are in place."""
        raise NotImplementedError

    def level(self, base: Self, moments: Moments) -> bool:
        """After ``combine``: learn what no part could, if the parts were split on a column.

        Returns whether the model changed.
        """
        return False

    def reconcile(self, parts: Sequence[tuple[Any, float]]) -> None:
        """After a merge of models that learned apart, each with −1 if its classes are turned."""

    def _spreads(self, share: float) -> tuple[Array, Array]:
        """``columns`` and ``by_column``, with no share on a column that has not varied."""
        columns = self.scales.used()
        inverse, by_column = self.scales.inverse_scale[columns], np.zeros((4, len(columns)))
        by_column[SHARE] = share * (inverse > 0)
        np.divide(share, inverse, out=by_column[SPREAD], where=inverse > 0)
        return columns, by_column

    def _stretch(self, columns: Array, spreads: Array) -> Array:
        """What takes weights from columns of these spreads to the model's own scale."""
        ratios = spreads * self.scales.inverse_scale[columns]
        return np.asarray(1 / np.where(ratios > 0, np.maximum(ratios, 1 / MAX_STRETCH), 1.0))

    def _mean_spreads(self, weights: Weights) -> Array:
        share = weights.by_column[SHARE]
        return np.asarray(weights.by_column[SPREAD] / np.where(share > 0, share, 1.0))

    def _mean_length(self, base: Self) -> float:
        """The stream's, since the base.

        An iterate's mass in the average grows with the stream, and a branch has not seen the
        others' rows. So masses travel divided by this.
        """
        return float(max(base.model.n_seen + self.model.n_seen, 1) / 2)


@functools.singledispatch
def combiner_of(model: Any) -> Combiner:
    """A family that cannot merge raises ValueError, with why."""
    raise ValueError(f"A {type(model).__name__} cannot be merged.")
