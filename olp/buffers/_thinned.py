"""An even sample of stated pairs, which no buffer keeps, to describe the stream by."""

import numpy as np

from olp._core.batch import Batch
from olp._core.state import Stateful, stored
from olp._core.types import Array
from olp.buffers._store import RowStore

_MAX_ROWS = 2048


class ThinnedPairs(Stateful):
    """The pairs whose place in the stream is a multiple of a stride, which doubles when full."""

    _fields = stored("rows", "stride")

    def __init__(self, width: int, sparse: bool) -> None:
        self.rows, self.stride = RowStore(width, sparse), 1

    def add(self, pairs: Batch) -> None:
        while 2 * np.count_nonzero(self._is_kept(pairs)) + self.rows.n_rows > _MAX_ROWS:
            self.stride *= 2
            self.rows.keep(np.flatnonzero(self._is_kept(self.rows.rows()).repeat(2)))
        if (is_kept := self._is_kept(pairs)).any():
            self.rows.append(pairs.take(np.flatnonzero(is_kept.repeat(2))))

    def contents(self) -> Batch:
        return self.rows.room.take(np.arange(self.rows.n_rows))

    def _is_kept(self, pairs: Batch) -> Array:
        return np.asarray(pairs.position[::2] // 2 % self.stride == 0)
