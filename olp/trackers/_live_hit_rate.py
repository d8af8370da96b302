"""Test-then-train figures for a recommender."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from olp._base.checks import check_count
from olp._base.state import State, stored
from olp._base.threads import locked
from olp._base.types import Array
from olp._models.choices.keyed import slots_of
from olp._models.choices.model import ChoiceModel
from olp._models.choices.ranking import Ranking
from olp._models.choices.records import Choices
from olp.trackers._base import Tracker, next_mark

_NO_ITEMS = np.empty(0, np.int64)


@dataclass(frozen=True)
class HitRateReport:
    """What :class:`LiveHitRate` has measured. The figures are NaN before the first basket.

    Attributes
    ----------
    n_baskets : int
        Those that were tested.
    hit_rate : float
        The share of them that held one of the ``k`` recommended items.
    ndcg : float
    recent_hit_rate, recent_ndcg : float
        The same over the last ``window`` of them.
    """

    n_baskets: int
    hit_rate: float
    ndcg: float
    recent_hit_rate: float
    recent_ndcg: float

    def __str__(self) -> str:
        return (
            f"live hit rate {self.hit_rate:.4f} and NDCG {self.ndcg:.4f}, recently "
            f"{self.recent_hit_rate:.4f} and {self.recent_ndcg:.4f}; {self.n_baskets:,} baskets"
        )


class LiveHitRate(Tracker):
    """How often a :class:`olp.Recommender` would have named what the user chose next.

    A basket is a run of one user's rows with one time. It is compared with what ``recommend``
    gave just before it, so new users and new items count too.

    Parameters
    ----------
    k : int, default=10
    every : int, default=20
        Test one basket in so many. A test takes as long as learning tens of baskets.
    window : int, default=1000
        The number of tested baskets that count as recent.
    """

    __module__ = "olp.trackers"
    _fields = stored(
        n_begun="_n_begun",
        last="_last",
        top="_top",
        chosen="_chosen",
        sums="_sums",
        recent="_recent",
        history="_entries",
    )
    _growing: ClassVar[tuple[str, ...]] = ("top", "chosen", "recent", "history")

    def __init__(self, k: int = 10, every: int = 20, window: int = 1000) -> None:
        self.k, self.every, self.window = k, every, window

    @locked
    def report(self) -> HitRateReport:
        """The figures for every row so far."""
        self._check_started()
        return _as_report(self._entry(self._open_figures()))

    @property
    @locked
    def history(self) -> list[HitRateReport]:
        """Earlier reports, up to four for each doubling of the count."""
        self._check_started()
        return list(map(_as_report, self._entries))

    def _start(self, model: Any, two_classes: bool = False) -> None:
        if not isinstance(model, ChoiceModel):
            raise ValueError("LiveHitRate is for Recommender.")
        self._allocate()

    def _allocate(self) -> None:
        for name in ("k", "every", "window"):
            check_count(name, getattr(self, name))
        self._n_begun, self._last = 0, [-1, 0.0]  # the last row's user and time
        self._top, self._chosen = _NO_ITEMS, _NO_ITEMS  # keys, of a test that is still open
        self._sums, self._recent, self._entries = np.zeros(3), np.empty((0, 2)), np.empty((0, 5))
        self._is_started = True

    def _set_lone_state(self, state: State) -> None:
        self._allocate()
        self._set_state(state)

    def _in_lots(self, model: ChoiceModel, choices: Choices) -> Iterator[Choices]:
        """Cut the rows at each basket to be tested. Each lot must be learned before the next."""
        users, times, is_timed = choices.users, choices.times, model.totals["is_timed"]
        is_first = np.append(self._last[0], users[:-1]) != users
        is_first |= (np.append(self._last[1], times[:-1]) != times) | (not is_timed)
        baskets = self._n_begun + np.cumsum(is_first)
        is_tested = (baskets % self.every == 0) & (baskets > 0)
        cuts = sorted({0, *np.flatnonzero(is_first & is_tested).tolist(), len(users)})
        for lot in map(slice, cuts[:-1], cuts[1:]):
            if is_first[lot.start] and is_tested[lot.start]:
                self._settle()
                (user,) = slots_of(model.memory.users, users[lot][:1])
                ranking = Ranking(model, user, times[lot.start] if is_timed else None)
                self._top = model.memory.items.rows["key"][ranking.top(self.k, _NO_ITEMS)[0]]
            # The hits, and k others, are all that the figures need of a basket of any length.
            chosen = np.union1d(self._chosen, choices.items[lot][is_tested[lot]])
            self._chosen = np.union1d(chosen[: self.k], chosen[np.isin(chosen, self._top)])
            yield choices.take(lot)
        self._n_begun, self._last = int(baskets[-1]), [int(users[-1]), float(times[-1])]

    def _open_figures(self) -> Array:
        if not len(self._chosen):
            return self._recent[:0]
        ranks = np.flatnonzero(np.isin(self._top, self._chosen))
        ideal = np.arange(min(len(self._chosen), self.k))
        ndcg = np.sum(1 / np.log2(ranks + 2)) / np.sum(1 / np.log2(ideal + 2))
        return np.array([[len(ranks) > 0, ndcg]])

    def _settle(self) -> None:
        for figures in self._open_figures():
            mark = next_mark(int(self._sums[0]), 4)
            self._sums += [1, *figures]
            self._recent = np.vstack([self._recent, figures])[-self.window :]
            if self._sums[0] == mark:
                self._entries = np.vstack([self._entries, self._entry(self._recent[:0])])
        self._chosen = _NO_ITEMS

    def _entry(self, more: Array) -> list[float]:
        count, recent = self._sums[0] + len(more), np.vstack([self._recent, more])[-self.window :]
        if not count:
            return [0, *[math.nan] * 4]
        return [count, *(self._sums[1:] + more.sum(axis=0)) / count, *recent.mean(axis=0)]


def _as_report(entry: Any) -> HitRateReport:
    return HitRateReport(int(entry[0]), *map(float, entry[1:]))
