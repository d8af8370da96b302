"""A buffer to use alone, as a sampler of any stream of rows."""

from typing import Any

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._base.checks import as_csr, check_count, draw_seed
from olp._base.rows import Batch, chunks, is_sparse, to_matrix
from olp._base.state import FORMAT, State, check_format
from olp._base.types import Array, Matrix
from olp.buffers._merging import check_policy_merges, merge_into, merge_seed, samples_of
from olp.buffers._policy import BufferPolicy, as_policy
from olp.buffers._reservoir import Reservoir, Sampler


class Buffer:
    """A bounded sample of a stream of rows.

    Rows are held as float64. The first call fixes their width, and whether they are held dense
    or sparse.

    Parameters
    ----------
    policy : {"rsx", "rsx2", "rs", "fifo", "all"} or BufferPolicy
    capacity : int
        The number of slots.
    random_state : int, RandomState or None

    Examples
    --------
    >>> Buffer("fifo", 2).extend([[1.0], [2.0], [3.0]]).positions
    array([2, 1])
    """

    def __init__(self, policy: str | BufferPolicy, capacity: int, random_state: Any = None) -> None:
        self.policy = as_policy(policy)
        self.capacity = check_count("capacity", capacity)
        self._seed = draw_seed(random_state)
        self._start(0, sparse=False)

    def _start(self, width: int, sparse: bool) -> None:
        sampler = Sampler(self.policy, self.capacity, np.random.default_rng(self._seed))
        self._reservoir = Reservoir([sampler], width, sparse)

    @property
    def _layout(self) -> tuple[int, bool]:
        store = self._reservoir.store
        return store.width, is_sparse(store.room.X)

    @property
    def n_seen(self) -> int:
        """The number of rows offered so far."""
        return self._reservoir.samplers[0].n_seen

    @property
    def rows(self) -> Matrix:
        """A copy of the row in each filled slot: an array, or a CSR matrix."""
        return to_matrix(self._reservoir.contents().X, self._layout[0])

    @property
    def positions(self) -> Array:
        """The 0-based stream position of the row in each filled slot."""
        return self._reservoir.store.room.position[self._reservoir.held()]

    def __len__(self) -> int:
        return int(self._reservoir.filled[0])

    def __repr__(self) -> str:
        return f"Buffer({self.policy!r}, {self.capacity}) after {self.n_seen:,} rows"

    def extend(self, X: Any) -> "Buffer":
        """Offer the rows of a 2-D array or sparse matrix, in order."""
        X = as_csr(X) if scipy.sparse.issparse(X) else np.asarray(X)
        if X.ndim != 2 or X.dtype.kind not in "biuf":
            raise ValueError(f"X must be a 2-D table of numbers, not {X.ndim}-D of {X.dtype}.")
        if not self.n_seen:
            self._start(X.shape[1], scipy.sparse.issparse(X))
        width, sparse = self._layout
        if X.shape[1] != width:
            raise ValueError(f"X has {X.shape[1]} columns, but the buffer holds rows of {width}.")
        self._reservoir.check_room(X.shape[0])
        for part, rows in chunks(X, sparse):
            ones = np.ones(part.stop - part.start)
            self._reservoir.add(Batch(rows, ones, ones, self.n_seen + np.arange(len(ones))))
        return self

    def merge(self, other: "Buffer") -> "Buffer":
        """A new buffer with the law of one that saw this stream and then the other's.

        Neither buffer changes. RS-x, RS-x², RS and unbounded buffers can merge.
        """
        if type(other.policy) is not type(self.policy) or other.capacity != self.capacity:
            raise ValueError(f"Cannot merge {self} with {other}: policy or capacity differs.")
        if self.n_seen and other.n_seen and self._layout != other._layout:
            raise ValueError("Cannot merge buffers of different widths, or dense with sparse.")
        check_policy_merges(self.policy)
        sides = [self._reservoir, other._reservoir]
        merged = Buffer(self.policy, self.capacity, merge_seed(self._seed, sides))
        merged._start(*(self if self.n_seen else other)._layout)
        merge_into(merged._reservoir, list(map(samples_of, sides)), [self.n_seen, other.n_seen])
        return merged

    def __getstate__(self) -> State:
        settings = {"policy": self.policy, "capacity": self.capacity, "seed": self._seed}
        reservoir = self._reservoir._get_state()
        return {"format": FORMAT, **settings, "layout": self._layout, "reservoir": reservoir}

    def __setstate__(self, state: State) -> None:
        check_format(state["format"])
        self.policy, self.capacity, self._seed = state["policy"], state["capacity"], state["seed"]
        self._start(*state["layout"])
        self._reservoir._set_state(state["reservoir"])
