"""Notices a stream that is fed in a way that no model could learn well from, and says so once."""

import math
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from olp._base.jit import kernel
from olp._base.types import Array
from olp._base.wording import note
from olp._models.ranking import RankingModel

_HOUR, _DAY = 3600.0, 86_400.0
_ENOUGH_ROWS, _MOST_WAITING = 50, 256  # of each class, for a verdict; single rows, put aside
_LATEST, _ROWS, _LATE, _LAG, _RISES, _FALLS = range(6)


class LateWatch:
    """Notices that one class is fed long after the other, by the table's clock.

    A row is *late* if it is over an hour older than the last row of the other class. In a shuffled
    table half of all rows are, so one class must be late, the other not, and one of them in order.
    """

    def __init__(self) -> None:
        self.is_settled = False
        self._tally = np.zeros((2, _FALLS + 1))  # [class, figure], since the last verdict
        self._tally[:, _LATEST] = np.nan
        self._waiting: list[tuple[float, float]] = []
        self._late_class = -1

    def look_at_row(self, time: float, label: float) -> None:
        self._waiting.append((time, label))
        if len(self._waiting) == _MOST_WAITING:
            self._catch_up()

    def look(self, times: Array, y: Array) -> None:
        self._catch_up()
        if self._late_class < 0:
            self._late_class = _find_late_class(self._tally, times, y)

    def _catch_up(self) -> None:
        if rows := self._waiting:
            self._waiting = []
            self.look(*np.array(rows).T.copy())

    def after_call(self, labels: Sequence[Any], clock: str | None) -> None:
        if self.is_settled or self._late_class < 0:
            return
        self.is_settled, late = True, self._tally[self._late_class]
        lag = late[_LAG] / late[_LATE]
        delay = f"{lag / _DAY:.0f} days" if lag >= 2 * _DAY else f"{math.ceil(lag / _HOUR)} hours"
        note(
            f"By the column {clock!r}, rows of the class {labels[self._late_class]!r} come about "
            f"{delay} later than the others. The model will take an old time for a sign of that "
            "class, and its live figures will be too good. For labels that come late, use "
            "olp.LiveModel, or the command's --wait."
        )


@kernel(exact=True)
def _find_late_class(tally: Array, times: Array, y: Array) -> int:
    """Count rows until they show a late class, or else return −1."""
    for i in range(len(y)):
        own, time = int(y[i]), times[i]
        if own < 0 or time != time:  # a row of weight zero may have no class
            continue
        if tally[own, _LATEST] > max(time + _HOUR, tally[1 - own, _LATEST] - _HOUR):
            tally[1 - own, _LATEST] = time  # the whole stream has gone back, as for a new customer
        lag = tally[1 - own, _LATEST] - time
        tally[own, _ROWS] += 1.0
        tally[own, _LATE] += lag > _HOUR
        tally[own, _LAG] += lag if lag > _HOUR else 0.0
        tally[own, _RISES] += time > tally[own, _LATEST]
        tally[own, _FALLS] += time < tally[own, _LATEST]
        tally[own, _LATEST] = time
        if min(tally[0, _ROWS], tally[1, _ROWS]) < _ENOUGH_ROWS:
            continue
        is_ordered = False
        for k in range(2):
            is_ordered |= 10 * tally[k, _FALLS] + 3 < tally[k, _RISES]
        for k in range(2 if is_ordered else 0):
            is_late = 2 * tally[k, _LATE] > tally[k, _ROWS]
            if is_late and 10 * tally[1 - k, _LATE] < tally[1 - k, _ROWS]:
                return k
        for k in range(_ROWS, _FALLS + 1):
            tally[0, k] = tally[1, k] = 0.0
    return -1


_N_REMEMBERED = 2**16  # queries
# Queries without a pair are usual where clicks are rare, but not those that have a click.
_MANY, _MANY_RELEVANT = 2000, 50


class PairWatch:
    """Notices that a ranker's rows form no pairs, as when only the clicks were logged."""

    def __init__(self, model: RankingModel) -> None:
        self.model, self.is_settled = model, model.n_seen > 0
        self._labels: dict[Hashable, float] = {}
        self._n_queries = self._n_relevant = 0
        self._n_evicted = model.queries.n_evicted

    def look(self, y: Array, qid: Array | None) -> None:
        """Settled once a row's label differs from an earlier one of its query."""
        if self.is_settled:
            return
        if len(self._labels) > _N_REMEMBERED:
            self._labels.clear()
        for name, label in zip([None] * len(y) if qid is None else qid, y, strict=True):
            if name not in self._labels:
                self._labels[name] = label
                self._n_queries += 1
                self._n_relevant += int(label != 0)
            elif self._labels[name] != label:
                self.is_settled = True
                return

    def after_call(self, qid: Array | None) -> None:
        n_evicted = self.model.queries.n_evicted - self._n_evicted
        self._n_evicted += n_evicted
        # Queries that come together are dropped once each at most, after those already held.
        spare = self.model.setup.buffer_size
        if n_evicted > spare and qid is not None and n_evicted > spare + 2 * len(set(qid.tolist())):
            note(
                "The queries are so interleaved that most left the buffer before their next row "
                "came, and those pairs were lost. Sort the rows by qid, or raise buffer_size."
            )
        if self._n_queries >= _MANY or self._n_relevant >= _MANY_RELEVANT:
            self.warn_if_unpaired()  # with fewer, the rows may just be sorted by label

    def warn_if_unpaired(self) -> None:
        if self.is_settled or not self._n_queries:
            return
        self.is_settled = True
        if None in self._labels:
            note("Every row so far has the same label, so the ranker has learned nothing.")
        else:
            note(
                f"None of the {self._n_queries:,} queries so far has two rows with different "
                "labels, so the ranker has learned nothing. Add the rows that were shown but not "
                "chosen, or some random items with the label 0."
            )
