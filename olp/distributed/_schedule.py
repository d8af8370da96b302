"""Which partitions learn how many rows in each round. Workers have no part in that."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np

# The first round takes a few rows from each of this many partitions, to fill the shared buffer.
OPENING_WIDTH, OPENING_ROWS, OPENING_SHARE = 32, 8192, 1 / 64
# A young model changes fast, and the mean of many branches would lag behind one stream. So a
# round of k branches waits until k² times this many rows have been learned.
ROWS_PER_BRANCH = 4096
# A model that chooses its terms needs many rounds to do so. Its rounds are this many times
# narrower, and each at most doubles the rows learned.
GRADUAL = 4
MAX_WIDTH = 256
MAX_HELD = 64  # partitions that wait in memory, half learned
LEAST_QUOTA = 256
TURNS_A_FILE = 8  # each turn scans the file up to its place, so a long one takes few turns
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Place:
    """How far a partition has been learned."""

    n_read: int = 0
    length: int = 0  # in rows: a guess for a file that is not done, and 0 before the first look
    is_done: bool = False
    note: Any = None  # whatever else its reader needs


def opening_quota(length: int) -> int:
    return min(OPENING_ROWS, math.ceil(OPENING_SHARE * length))


class Schedule:
    """``max_quota`` is the most rows that a branch learns before it hears from the others."""

    def __init__(
        self,
        n_partitions: int,
        seed: int,
        max_quota: int,
        holds_rows: bool,
        is_gradual: bool = False,
    ) -> None:
        # Any run of this order is spread evenly over the partitions, so sorted data gets mixed.
        turns = (np.arange(n_partitions) * _GOLDEN + np.random.default_rng(seed).random()) % 1
        self._waiting = deque(turns.argsort().tolist())
        self._active: deque[int] = deque()
        self._max_quota, self._holds_rows = max_quota, holds_rows
        self._is_gradual = is_gradual
        self.places = [Place()] * n_partitions

    def next_round(self, n_learned: int) -> dict[int, int | None]:
        """Each partition's quota of rows, or None for its opening quota. Empty at the end."""
        if not n_learned:
            return dict.fromkeys(self._take(OPENING_WIDTH))
        longest, max_quota = max(place.length for place in self.places), self._max_quota
        if not self._holds_rows:
            max_quota = max(max_quota, longest // TURNS_A_FILE)
        quota = min(max(n_learned, LEAST_QUOTA), max_quota)
        width = math.isqrt(n_learned // ROWS_PER_BRANCH)
        if self._is_gradual:
            width = width // (2 * GRADUAL) * 2  # even, so that two workers end together
        width = min(max(width, 1), MAX_WIDTH)
        if self._holds_rows and longest > quota:
            width = min(width, MAX_HELD)
        lengths = {number: self.places[number].length for number in self._take(width)}
        if self._is_gradual and lengths:
            quota = min(quota, max(n_learned // len(lengths), LEAST_QUOTA))
        # Partitions advance by equal shares, which keeps the mix of their classes.
        longest = max(lengths.values(), default=0)
        return {
            number: max(quota * length // longest, 1) if length else quota
            for number, length in lengths.items()
        }

    def record(self, number: int, place: Place) -> None:
        self.places[number] = place
        if not place.is_done:
            self._active.append(number)

    def _take(self, width: int) -> list[int]:
        while self._waiting and len(self._active) < max(width, OPENING_WIDTH):
            self._active.append(self._waiting.popleft())
        return [self._active.popleft() for _ in range(min(width, len(self._active)))]
