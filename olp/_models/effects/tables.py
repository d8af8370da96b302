"""The two hash tables as Python holds them. Each is saved without its unused places."""

import numpy as np

from olp._core.state import State, Stateful
from olp._core.types import Array
from olp._models.effects.cells import (
    LINE,
    PRECISION,
    WAYS,
    WEIGHTED_MEAN,
    Cells,
    Evidence,
    list_cells,
)
from olp._models.effects.recent import MEANS, N_SCALES, N_SEEN, RECORD, REMOVED, TIME, Records
from olp._models.effects.terms import TermSet

N_BUCKETS, N_RECORDS = 2**19, 2**18  # 32 and 16 MiB


def _aligned_zeros(n_words: int) -> Array:
    """So that no bucket, and no pair of records, lies across more cache lines than it must."""
    words = np.zeros(n_words + 32, np.uint32)
    start = -words.ctypes.data % 128 // 4
    return words[start : start + n_words]


class CellTable(Stateful):
    def __init__(self, n_buckets: int) -> None:
        words = _aligned_zeros(n_buckets * LINE)
        self.cells = Cells(words, words.view(np.float32))

    def means(self, terms: TermSet, fade: float) -> Array:
        """Each cell's lasting mean; 0 if it is unused, or its term has been dropped."""
        priors = np.full(2**16, np.inf)
        priors[terms.ids >> 16] = terms.priors[: len(terms.ids)]
        tags, numbers = (part.reshape(-1, LINE) for part in self.cells)
        weighted, precisions = (
            fade * numbers[:, k : k + WAYS].astype(float) for k in (WEIGHTED_MEAN, PRECISION)
        )
        return np.ravel(weighted / (priors[tags[:, :WAYS] >> 16] + precisions))

    def used(self) -> Evidence:
        return Evidence(*list_cells(self.cells))

    def _get_state(self) -> State:
        return self.used()._asdict()

    def _set_state(self, state: State) -> None:
        (tags, numbers), (places, *saved) = self.cells, Evidence(**state)
        if np.any(places % LINE >= WAYS):
            raise ValueError("the saved cells lie outside their buckets")
        if tags.any():
            tags[:] = 0
        tags[places], numbers[places + WEIGHTED_MEAN], numbers[places + PRECISION] = saved


class RecordTable(Stateful):
    def __init__(self, n_records: int) -> None:
        words = _aligned_zeros((n_records + n_records % 2) * RECORD)
        self.records = Records(words, words.view(np.float32), words.view(np.float64))

    def _get_state(self) -> State:
        tags, numbers, times = self.records
        used = np.flatnonzero(tags[::RECORD]).astype(np.uint32)
        rows = numbers.reshape(-1, RECORD)[used]
        return {
            "places": used,
            "tags": tags[::RECORD][used],
            "counts": rows[:, N_SEEN].copy(),
            "times": times[TIME // 2 :: RECORD // 2][used],
            "means": rows[:, MEANS : MEANS + N_SCALES].copy(),
            "removed": rows[:, REMOVED : REMOVED + N_SCALES].copy(),
        }

    def _set_state(self, state: State) -> None:
        (tags, numbers, times), used = self.records, state["places"]
        if tags.any():
            tags[:] = 0
        rows = numbers.reshape(-1, RECORD)
        tags[::RECORD][used], rows[used, N_SEEN] = state["tags"], state["counts"]
        times[TIME // 2 :: RECORD // 2][used] = state["times"]
        rows[used, MEANS : MEANS + N_SCALES] = state["means"]
        rows[used, REMOVED : REMOVED + N_SCALES] = state["removed"]
