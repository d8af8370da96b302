"""The names of each column's frequent values and words, since a model holds only their keys."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from olp._base.state import State
from olp._base.types import Array
from olp._tables.values import Notation

_N_VALUES, _N_WORDS = 256, 2048  # kept of a column, which holds twice as many in between
_THINNING = 512  # after n rows, about one in n / 512 is looked at
_MAX_NAME_LENGTH = 80


class Tally:
    """The weightiest keys so far. Later rows weigh more, as they stand for more."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.counts: dict[float, float] = {}
        self.names: dict[float, Any] = {}

    def add(self, key: float, count: float, name: Any) -> None:
        if key in self.counts:
            self.counts[key] += count
            return
        self.counts[key], self.names[key] = count, name
        if len(self.counts) > 2 * self.size:
            self.trim()

    def trim(self) -> None:
        kept = sorted(self.counts, key=lambda key: (-self.counts[key], key))[: self.size]
        self.counts = {key: self.counts[key] for key in kept}
        self.names = {key: self.names[key] for key in kept}


class Frequent:
    """Looks at rows at fixed places in the stream, so the calls have no say."""

    def __init__(self) -> None:
        self.n_rows = self.next_row = 0
        self.tallies: dict[int, Tally] = {}

    def names(self, j: int) -> dict[float, str]:
        return self.tallies[j].names if j in self.tallies else {}

    def looks_at(self, n_rows: int) -> bool:
        """Whether ``learn`` must see the next rows. If not, they have been counted."""
        if self.n_rows + n_rows > self.next_row:
            return True
        self.n_rows += n_rows
        return False

    def learn(
        self,
        values: Array,
        categories: Iterable[int],
        texts: Mapping[int, Notation],
        names_at: Callable[[int, Array], list[str]],
    ) -> None:
        """``values`` is [column, row]."""
        first, self.n_rows = self.n_rows, self.n_rows + values.shape[1]
        rows, gaps = [], []
        while self.next_row < self.n_rows:
            rows.append(self.next_row - first)
            gaps.append(1 + self.next_row // _THINNING)
            self.next_row += gaps[-1]
        chosen = values[:, rows]
        for j in categories:
            tally, keys = self._tally(j, _N_VALUES), chosen[j].tolist()
            for row, key, gap in zip(rows, keys, gaps, strict=True):
                if key > 0:
                    tally.add(key, gap, row)  # only those that stay are worth spelling out
            if new := {key: at for key in keys if type(at := tally.names.get(key)) is int}:
                names = names_at(j, np.array(list(new.values())))
                tally.names.update(zip(new, (n[:_MAX_NAME_LENGTH] for n in names), strict=True))
        for j, notation in texts.items():
            tally = self._tally(j, _N_WORDS)
            for text, gap in zip(names_at(j, np.array(rows)), gaps, strict=True):
                words = zip(notation.words(text) or (), notation.word_list(text) or (), strict=True)
                for key, word in words:
                    tally.add(key, gap, word[:_MAX_NAME_LENGTH])

    def _tally(self, j: int, size: int) -> Tally:
        if j not in self.tallies:
            self.tallies[j] = Tally(size)
        return self.tallies[j]

    def include(self, other: "Frequent") -> None:
        """The greater counts stand, since copies share the rows that came before them."""
        self.n_rows, self.next_row = max(
            (self.n_rows, self.next_row), (other.n_rows, other.next_row)
        )
        for j, theirs in other.tallies.items():
            tally = self._tally(j, theirs.size)
            tally.names = theirs.names | tally.names
            for key, count in theirs.counts.items():
                tally.counts[key] = max(count, tally.counts.get(key, 0.0))
            if len(tally.counts) > 2 * tally.size:
                tally.trim()

    def get_state(self) -> State:
        def of(j: int, tally: Tally) -> State:
            keys = sorted(tally.counts)
            return {
                "column": j,
                "size": tally.size,
                "keys": np.array(keys, float),
                "counts": np.array([tally.counts[key] for key in keys], float),
                "names": [tally.names[key] for key in keys],
            }

        tallies = [of(j, tally) for j, tally in sorted(self.tallies.items()) if tally.counts]
        return {"n_rows": self.n_rows, "next_row": self.next_row, "tallies": tallies}

    @classmethod
    def from_state(cls, state: State) -> "Frequent":
        frequent = cls()
        frequent.n_rows, frequent.next_row = state["n_rows"], state["next_row"]
        if not 0 <= frequent.n_rows <= frequent.next_row:
            raise ValueError("the names of frequent values are not in step with the rows")
        for saved in state["tallies"]:
            tally, keys = frequent._tally(saved["column"], saved["size"]), saved["keys"].tolist()
            tally.counts = dict(zip(keys, saved["counts"].tolist(), strict=True))
            tally.names = dict(zip(keys, saved["names"], strict=True))
        return frequent
