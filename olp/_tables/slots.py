"""The layout of linear models: numbers first, then a block of 0 and 1 for each other column."""

import itertools
from collections.abc import Callable, Mapping, Sequence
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
_MAX_NAME_LENGTH = 80

Words = Mapping[int, tuple[Array, Array]]  # for each text column: words a row, and all their keys


class Block:
    """One column's slots. The first values get one each, and others share the rest by their keys.

    A value that was learned never moves, so the rows do not depend on the calls.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.n_named = min(3 * size // 4, MAX_NAMED)
        self.names: list[str] = []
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

    def learn(self, keys: Array, names_at: Callable[[Array], list[str]]) -> None:
        room = self.n_named - len(self.keys)
        if room and len(rows := np.flatnonzero(self.named(keys) < 0)):
            rows = rows[np.sort(np.unique(keys[rows], return_index=True)[1])[:room]]
            self.keys = np.append(self.keys, keys[rows])
            self.names += [name[:_MAX_NAME_LENGTH] for name in names_at(rows)]
            self._sort()

    def locate(self, keys: Array) -> Array:
        slots, n_shared = self.named(keys), self.size - self.n_named
        return np.where(slots < 0, self.n_named + keys.astype(np.int64) % n_shared, slots)

    def slot_names(self, kind: str) -> list[str]:
        if kind == "date":
            names = [f"hour {hour}" for hour in range(24)] + list(WEEKDAYS)
        elif kind == "text":
            return [f"(words {slot})" for slot in range(self.size)]
        else:
            names = [name or "(missing)" for name in self.names]
        n_own = self.n_named if kind == "category" else self.size
        names += [f"(unused {slot})" for slot in range(len(names), n_own)]
        return names + [f"(other {slot})" for slot in range(self.size - n_own)]

    def get_state(self) -> State:
        plain = {name: getattr(self, name) for name in ("size", "n_named", "low", "high")}
        return plain | {"names": list(self.names), "keys": self.keys.copy()}

    @classmethod
    def from_state(cls, state: State) -> "Block":
        block = cls(int(state["size"]))
        block.n_named, block.names = int(state["n_named"]), list(state["names"])
        block.keys, block.low, block.high = np.array(state["keys"]), state["low"], state["high"]
        if not len(block.names) == len(block.keys) <= block.n_named < block.size <= MAX_SLOTS:
            raise ValueError("a column's slots do not fit its values")
        block._sort()
        return block


class Slots:
    """``numbers`` lists the columns that have a number, and ``blocks`` those that have slots."""

    def __init__(self, numbers: Sequence[int], blocks: Mapping[int, Block]) -> None:
        self.numbers, self.blocks = list(numbers), dict(blocks)
        sizes = [block.size for block in blocks.values()]
        self.width = len(numbers) + sum(sizes)
        self.sparse = max(sizes, default=0) > MAX_DENSE_SLOTS

    def learn(self, cells: Array, kinds: Sequence[str], names_at: Callable[..., Any]) -> None:
        is_one = cells.shape[1] == 1
        for j, block in self.blocks.items():
            if kinds[j] == "category" and not (is_one and cells[j, 0] in block.places):
                block.learn(np.fmax(cells[j], 0), lambda rows, j=j: names_at(j, rows))  # type: ignore[misc]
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
        if not self.blocks:
            return cells.T
        n_rows, start = cells.shape[1], len(self.numbers)
        numbers, places = cells[self.numbers], {j: k for k, j in enumerate(self.numbers)}
        hot: list[Array] = []  # -1 for no slot
        texts = []
        for j, block in self.blocks.items():
            if kinds[j] == "category":
                hot.append(start + block.locate(np.fmax(cells[j], 0)))
                if j in places:  # it was empty at first
                    numbers[places[j]] = np.nan
            elif kinds[j] == "date":
                known = ~np.isnan(cells[j])
                hours = np.where(known, cells[j] // 3600, 0).astype(np.int64)
                hot.append(np.where(known, start + hours % 24, -1))
                hot.append(np.where(known, start + 24 + (hours // 24 + 3) % 7, -1))
                if j in places and block.low <= block.high:
                    numbers[places[j]] = np.clip(cells[j], block.low, block.high) / 86_400
                elif j in places:
                    numbers[places[j]] = np.nan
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
