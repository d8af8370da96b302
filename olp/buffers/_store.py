"""A growing list of rows, dense or sparse, with their labels, weights and stream positions."""

import numpy as np

from olp._base.checks import check_size
from olp._base.rows import Batch, Rows, SparseRows, copy_rows, count_rows, is_sparse
from olp._base.state import State, Stateful
from olp._base.types import Array


class RowStore(Stateful):
    def __init__(self, width: int, sparse: bool) -> None:
        self.width = width
        X: Rows = np.empty((0, width))
        if sparse:
            X = SparseRows(np.empty(0), np.empty(0, np.int32), np.zeros(1, np.int64))
        # Longer than `n_rows`, and the rest is not initialised.
        self.room = Batch(X, np.empty(0), np.empty(0), np.empty(0, np.int64))
        self.n_rows = 0

    def rows(self) -> Batch:
        """A view, good until the store next changes."""
        return self.room.cut(0, self.n_rows)

    def append(self, batch: Batch) -> None:
        start, stop = self.n_rows, self.n_rows + len(batch)
        self.reserve(stop)
        room = self.room
        if is_sparse(room.X):
            self._append_entries(batch.X)
        else:
            room.X[start:stop] = batch.X
        room.y[start:stop] = batch.y
        room.weight[start:stop] = batch.weight
        room.position[start:stop] = batch.position
        self.n_rows = stop

    def put(self, batch: Batch, ids: Array, free: Array) -> Array:
        """Store the listed rows, the first of them over the ``free`` ones. Returns their places.

        Sparse rows differ in length, so for them ``free`` must be empty.
        """
        start, stop = self.n_rows, self.n_rows + len(ids) - len(free)
        places = np.concatenate([free, np.arange(start, stop)])
        if is_sparse(self.room.X):
            self.append(batch.take(ids))
            return places
        self.reserve(stop)
        copy_rows(batch.X, ids, self.room.X, places)
        for name in ("y", "weight", "position"):
            getattr(self.room, name)[places] = getattr(batch, name)[ids]
        self.n_rows = stop
        return places

    def keep(self, ids: Array) -> None:
        """Drop all but the listed rows, which become rows 0, 1, 2 and so on."""
        kept = self.room.take(ids)
        self.n_rows = 0
        self.append(kept)

    def reserve(self, n_rows: int) -> None:
        if n_rows <= len(self.room):
            return
        X, n, length = self.room.X, self.n_rows, max(n_rows, self.n_rows + self.n_rows // 2)
        X = (
            X._replace(indptr=_resized(X.indptr, n + 1, length + 1))
            if is_sparse(X)
            else _resized(X, n, length)
        )
        labels = (self.room.y, self.room.weight, self.room.position)
        self.room = Batch(X, *(_resized(array, n, length) for array in labels))

    def _append_entries(self, new: SparseRows) -> None:
        data, indices, indptr = self.room.X
        start, source = indptr[self.n_rows], slice(new.indptr[0], new.indptr[-1])
        stop = start + source.stop - source.start
        if stop > len(data):
            check_size(12 * stop, "The buffered sparse rows", "Lower buffer_size.")
            data, indices = (_resized(part, start, 2 * stop) for part in (data, indices))
            self.room.X = SparseRows(data, indices, indptr)
        data[start:stop] = new.data[source]
        indices[start:stop] = new.indices[source]
        indptr[self.n_rows : self.n_rows + len(new.indptr)] = new.indptr + (start - source.start)

    def _get_state(self) -> State:
        return batch_state(self.room.take(np.arange(self.n_rows)))

    def _set_state(self, state: State) -> None:
        X = state["X"]
        if is_sparse(self.room.X):
            X = SparseRows(**X)
            fits = X.indptr[0] == 0 and X.indptr[-1] == len(X.data) == len(X.indices)
            fits &= np.all(np.diff(X.indptr) >= 0)
            fits &= np.all((X.indices >= 0) & (X.indices < self.width))
        else:
            fits = X.shape[1:] == (self.width,)
        if not fits or count_rows(X) != len(state["y"]):
            raise ValueError("the saved rows do not fit the model's width")
        self.n_rows = 0
        self.append(Batch(X, state["y"], state["weight"], state["position"]))


def batch_state(batch: Batch) -> State:
    X = batch.X._asdict() if is_sparse(batch.X) else batch.X
    return {"X": X, "y": batch.y, "weight": batch.weight, "position": batch.position}


def _resized(array: Array, n_used: int, length: int) -> Array:
    resized = np.empty((length, *array.shape[1:]), array.dtype)
    resized[:n_used] = array[:n_used]
    return resized
