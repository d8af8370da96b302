"""A reservoir that also keeps a separate sample of the rows that are new to it."""

import numpy as np

from olp._batch import Batch, is_sparse
from olp._types import Array
from olp.buffers._merging import Sample, joined, samples_of
from olp.buffers._reservoir import Reservoir
from olp.buffers._sampler import Sampler

_MAX_WAITING_CELLS = 2**24
# Solvers build batches up to this long in memory that they reuse, so those must be copied.
_REUSED_ROWS = 1024


class RecordingReservoir(Reservoir):
    """Takes over a reservoir's contents, and serves a solver exactly as that would.

    The second sample is drawn on positions alone, for many batches at once. So only the rows that
    stay in it are copied, not the several times as many that pass through.
    """

    def __init__(self, reservoir: Reservoir, samplers: list[Sampler]) -> None:
        vars(self).update(vars(reservoir))
        self._layout = self.store.width, is_sparse(self.store.room.X)
        self._sample = Reservoir(samplers, 0, sparse=False)
        self._kept = joined([], *self._layout)  # the rows that the sample names, in stream order
        self._waiting: list[Batch] = []
        self._n_cells = 0

    def admit(self, batch: Batch) -> Array:
        is_reused = len(batch) <= _REUSED_ROWS
        self._waiting.append(batch.take(np.arange(len(batch))) if is_reused else batch)
        X = batch.X
        self._n_cells += 3 * len(batch) + int(np.ptp(X.indptr) if is_sparse(X) else X.size)
        if self._n_cells > _MAX_WAITING_CELLS:
            self._draw()
        return super().admit(batch)

    def new_samples(self) -> list[Sample]:
        """For each group, what an empty buffer would hold after the new rows alone."""
        self._draw()
        kept = self._kept
        return [
            Sample(n_seen, kept.take(kept.position.searchsorted(rows.position)))
            for n_seen, rows in samples_of(self._sample)
        ]

    def _draw(self) -> None:
        if not self._waiting:
            return
        y = np.concatenate([batch.y for batch in self._waiting])
        positions = np.concatenate([batch.position for batch in self._waiting])
        self._sample.add(Batch(np.empty((len(y), 0)), y, y, positions))
        wanted, parts = np.unique(self._sample.contents().position), []
        for batch in filter(len, [self._kept, *self._waiting]):
            start, stop = wanted.searchsorted([batch.position[0], batch.position[-1] + 1])
            parts.append(batch.take(batch.position.searchsorted(wanted[start:stop])))
        self._kept, self._waiting, self._n_cells = joined(parts, *self._layout), [], 0
