"""The layout of linear models: numbers first, then a block of 0 and 1 for each other column."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.state import State
from olp._base.types import Array, Matrix

MAX_NAMED = 8192
MAX_DENSE_SLOTS = 64
MAX_SLOTS = 2**24
DATE_SLOTS = 24 + 7
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")

Words = Mapping[int, tuple[Array, Array]]  # for each text column: words a row, and all their keys


class Block:
    """One column's slots. The first values get one each, and others share the rest by their keys.

    A value that was learned never moves, so the rows do not depend on the calls.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.n_named = min(3 * size // 4, MAX_NAMED)
        self.keys = np.empty(0)  # 0 stands for missing
        self.low, self.high = np.inf, -np.inf  # of the dates learned
        self.places: dict[float, int] = {}  # each named key's slot, for one row at a time
        self._sort()

    def _sort(self) -> None:
        self._order = np.append(self.keys.argsort(), -1)
        self._sorted = np.append(self.keys[self._order[:-1]], np.inf)
        first = len(self.places)
        self.places.update(zip(self.keys[first:].tolist(), itertools.count(first)))

    def named(self, keys: Array) -> Array:
        """Each key's own slot, or -1."""
        places = self._sorted.searchsorted(keys)
        return np.where(self._sorted[places] == keys, self._order[places], -1)

    def learn(self, keys: Array) -> Array:
        """Returns the rows whose values got a slot."""
        if not (room := self.n_named - len(self.keys)):
            return np.empty(0, np.int64)
        if len(rows := np.flatnonzero(self.named(keys) < 0)):
            rows = rows[np.sort(np.unique(keys[rows], return_index=True)[1])[:room]]
            self.keys = np.append(self.keys, keys[rows])
            self._sort()
        return rows

    def locate(self, keys: Array) -> Array:
        slots, n_shared = self.named(keys), self.size - self.n_named
        return np.where(slots < 0, self.n_named + keys.astype(np.int64) % n_shared, slots)

    def slot_names(self, kind: str, known: Mapping[float, str]) -> list[str]:
        if kind == "date":
            names = [f"hour {hour}" for hour in range(24)] + list(WEEKDAYS)
        elif kind == "text":
            return [f"(words {slot})" for slot in range(self.size)]
        else:
            keys = enumerate(self.keys.tolist())
            names = [known.get(key, f"(value {k})") if key else "(missing)" for k, key in keys]
        n_own = self.n_named if kind == "category" else self.size
        names += [f"(unused {slot})" for slot in range(len(names), n_own)]
        return names + [f"(other {slot})" for slot in range(self.size - n_own)]

    def get_state(self) -> State:
        plain = {name: getattr(self, name) for name in ("size", "n_named", "low", "high")}
        return plain | {"keys": self.keys.copy()}

    @classmethod
    def from_state(cls, state: State) -> "Block":
        block = cls(int(state["size"]))
        block.n_named = int(state["n_named"])
        block.keys, block.low, block.high = np.array(state["keys"]), state["low"], state["high"]
        if not len(block.keys) <= block.n_named < block.size <= MAX_SLOTS:
            raise ValueError("a column's slots do not fit its values")
        block._sort()
        return block


class Slots:
    """``numbers`` lists the columns that have a number, and ``blocks`` those that have slots.

    A date's number is its days. If it has slots too, they stay within the range that was learned.
    """

    def __init__(self, numbers: Sequence[int], blocks: Mapping[int, Block]) -> None:
        self.numbers, self.blocks = list(numbers), dict(blocks)
        sizes = [block.size for block in blocks.values()]
        self.width = len(numbers) + sum(sizes)
        self.sparse = max(sizes, default=0) > MAX_DENSE_SLOTS

    def learn(self, cells: Array, kinds: Sequence[str], is_closed: bool = False) -> None:
        is_one = cells.shape[1] == 1
        for j, block in self.blocks.items():
            if kinds[j] == "category":
                if not is_closed and not (is_one and cells[j, 0] in block.places):
                    block.learn(np.fmax(cells[j], 0))
            elif kinds[j] == "date":
                block.low = float(np.fmin.reduce(cells[j], initial=block.low))
                block.high = float(np.fmax.reduce(cells[j], initial=block.high))

    def would_name(self, row: Sequence[Any], kinds: Sequence[str]) -> bool:
        """Whether one row has a value for which a slot is still free."""
        for j, block in self.blocks.items():
            if kinds[j] == "category" and len(block.places) < block.n_named:
                key = row[j] if row[j] > 0 else 0.0
                if key not in block.places:
                    return True
        return False

    def learn_dates(self, row: Sequence[Any], kinds: Sequence[str]) -> None:
        for j, block in self.blocks.items():
            if kinds[j] == "date":  # NaN, coming second, is passed over
                block.low, block.high = min(block.low, row[j]), max(block.high, row[j])

    def rows(self, cells: Array, words: Words, kinds: Sequence[str]) -> Matrix:
        if not self.blocks and "date" not in kinds:
            return cells.T
        n_rows, start, numbers = cells.shape[1], len(self.numbers), cells[self.numbers]
        for place, j in enumerate(self.numbers):
            if kinds[j] != "number":
                numbers[place] = self._days(j, cells[j]) if kinds[j] == "date" else np.nan
        hot: list[Array] = []  # -1 for no slot
        texts = []
        for j, block in self.blocks.items():
            if kinds[j] == "category":
                hot.append(start + block.locate(np.fmax(cells[j], 0)))
            elif kinds[j] == "date":
                known = ~np.isnan(cells[j])
                hours = np.where(known, cells[j] // 3600, 0).astype(np.int64)
                hot.append(np.where(known, start + hours % 24, -1))
                hot.append(np.where(known, start + 24 + (hours // 24 + 3) % 7, -1))
            elif kinds[j] == "text":
                counts, keys = words[j]
                slots = start + keys.astype(np.int64) % block.size
                texts.append(ragged(np.ones(len(keys)), slots, counts, self.width))
            start += block.size
        slots = np.array(hot, np.int64).reshape(len(hot), n_rows).T
        own = np.broadcast_to(np.arange(len(numbers)), (n_rows, len(numbers)))
        values, columns = np.hstack([numbers.T, slots >= 0]), np.hstack([own, slots.clip(0)])
        matrix = ragged(
            values.ravel(), columns.ravel(), np.full(n_rows, values.shape[1]), self.width
        )
        matrix.eliminate_zeros()
        for text in texts:
            text.sum_duplicates()
            matrix = matrix + text
        return matrix if self.sparse else matrix.toarray()

    def _days(self, j: int, seconds: Any) -> Any:
        if (block := self.blocks.get(j)) is None:
            return seconds / 86_400
        if block.low > block.high:
            return np.nan
        if isinstance(seconds, float):  # NaN, coming first, stays
            return min(max(seconds, block.low), block.high) / 86_400
        return seconds.clip(block.low, block.high) / 86_400

    def entries(self, row: Sequence[Any], kinds: Sequence[str]) -> dict[int, float]:
        """One row of ``rows``, in plain Python: the entries that are not 0, in order."""
        entries, start = {}, len(self.numbers)
        for place, j in enumerate(self.numbers):
            number = row[j]
            if kinds[j] != "number":
                number = self._days(j, number) if kinds[j] == "date" else np.nan
            if number:
                entries[place] = number
        for j, block in self.blocks.items():
            kind, cell = kinds[j], row[j]
            if kind == "category":
                key = cell if cell > 0 else 0.0
                if (slot := block.places.get(key)) is None:
                    slot = block.n_named + int(key) % (block.size - block.n_named)
                entries[start + slot] = 1.0
            elif kind == "date" and cell == cell:
                hours = int(cell // 3600)
                entries[start + hours % 24] = entries[start + 24 + (hours // 24 + 3) % 7] = 1.0
            elif kind == "text" and cell:
                for slot in sorted([start + int(key) % block.size for key in cell]):
                    entries[slot] = entries.get(slot, 0.0) + 1.0
            start += block.size
        return entries

    def get_state(self) -> State:
        blocks = [{"column": j, **block.get_state()} for j, block in self.blocks.items()]
        return {"numbers": list(self.numbers), "blocks": blocks, "sparse": self.sparse}

    @classmethod
    def from_state(cls, state: State) -> "Slots":
        blocks = {one["column"]: Block.from_state(one) for one in state["blocks"]}
        slots = cls(state["numbers"], blocks)
        slots.sparse = state["sparse"]
        return slots


def ragged(values: Array, columns: Array, counts: Array, width: int) -> Matrix:
    """A CSR matrix whose rows have these numbers of entries."""
    starts = np.concatenate([[0], np.cumsum(counts)])
    return scipy.sparse.csr_matrix((values, columns, starts), shape=(len(counts), width))
