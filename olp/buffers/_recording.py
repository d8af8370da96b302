"""A reservoir that also keeps a separate sample of the rows that are new to it."""

from collections.abc import Callable

import numpy as np

from olp._core.batch import Batch, is_sparse
from olp._core.types import Array
from olp.buffers._builtin import policy_name
from olp.buffers._merging import Sample, joined, merge_samples
from olp.buffers._reservoir import NO_WRITES, Reservoir
from olp.buffers._sampler import Sampler

_MAX_WAITING_CELLS = 2**25
# Solvers build batches up to this long in memory that they reuse, so those must be copied.
_REUSED_ROWS = 1024


class RecordingReservoir(Reservoir):
    """Takes over a reservoir's contents, for a solver to pair its rows with.

    If ``is_shared``, a full buffer is only read. The second sample is drawn from many batches at
    once, so that only the rows that stay in it are copied. ``blank`` makes an empty reservoir
    with new coins.
    """

    def __init__(
        self, reservoir: Reservoir, blank: Callable[[], Reservoir], is_shared: bool
    ) -> None:
        vars(self).update(vars(reservoir))
        self._is_read_only = is_shared and all(s.n_seen > s.capacity for s in self.samplers)
        self._blank, self._layout = blank, (self.store.width, is_sparse(self.store.room.X))
        self._samples: list[Sample] | None = None
        self._waiting: list[Batch] = []
        self._n_cells = 0

    def admit(self, batch: Batch) -> Array:
        if self._n_cells > _MAX_WAITING_CELLS:
            self.new_samples()
        is_reused = len(batch) <= _REUSED_ROWS
        self._waiting.append(batch.take(np.arange(len(batch))) if is_reused else batch)
        X = batch.X
        self._n_cells += 3 * len(batch) + int(np.ptp(X.indptr) if is_sparse(X) else X.size)
        return NO_WRITES if self._is_read_only else super().admit(batch)

    def new_samples(self) -> list[Sample]:
        """For each group, what an empty buffer would hold after the new rows alone."""
        samplers = self._blank().samplers
        is_second = np.concatenate([np.empty(0, bool), *(one.y > 0 for one in self._waiting)])
        groups = [~is_second, is_second] if len(samplers) == 2 else [np.ones_like(is_second)]
        samples = []
        for sampler, is_member in zip(samplers, groups, strict=True):
            members = is_member.nonzero()[0]
            samples.append(Sample(len(members), self._take(members[_held(sampler, len(members))])))
        if self._samples is not None:
            samples = merge_samples(self._blank(), [self._samples, samples], [0, 0])
        self._samples, self._waiting, self._n_cells = samples, [], 0
        return samples

    def _take(self, rows: Array) -> Batch:
        """Waiting rows, numbered through all the batches."""
        order, starts = rows.argsort(), np.cumsum([0, *map(len, self._waiting)])
        cuts = rows[order].searchsorted(starts)
        parts = [
            batch.take(rows[order[cuts[k] : cuts[k + 1]]] - starts[k])
            for k, batch in enumerate(self._waiting)
        ]
        return joined(parts, *self._layout).take(order.argsort())


def _held(sampler: Sampler, n_rows: int) -> Array:
    """The row in each slot of a new buffer after this many, from the policy's law if known."""
    name, capacity = policy_name(sampler.policy), sampler.capacity
    if n_rows <= capacity:
        return np.arange(n_rows)
    if name in ("rsx", "rsx2", "rs"):
        return sampler.rng.choice(n_rows, capacity, replace=name != "rs")
    reservoir, ones = Reservoir([sampler], 0, sparse=False), np.ones(n_rows)
    reservoir.add(Batch(np.empty((n_rows, 0)), ones, ones, np.arange(n_rows)))
    return reservoir.contents().position
