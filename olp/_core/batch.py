"""Checked rows on their way from an estimator to a solver."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import scipy  # which loads scipy.sparse only if it is used

from olp._core.rows import Rows, SparseRows, is_canonical, take_sparse
from olp._core.types import Array, Matrix

# A call is converted and learned in pieces of this size, so that it is never copied whole.
_CHUNK_CELLS = 2**21
_CHUNK_ROWS = 2**16


@dataclass(slots=True)
class Batch:
    X: Rows
    y: Array  # float64: a class's code, a relevance or a target
    weight: Array  # float64, above zero
    position: Array  # int64, in the stream
    query: Array | None = None  # a ranker's query ids, which `cut` and `take` leave behind

    def __len__(self) -> int:
        return len(self.y)

    def cut(self, start: int, stop: int) -> "Batch":
        """A view of consecutive rows."""
        part = slice(start, stop)
        X = self.X
        X = SparseRows(X.data, X.indices, X.indptr[start : stop + 1]) if is_sparse(X) else X[part]
        return Batch(X, self.y[part], self.weight[part], self.position[part])

    def take(self, ids: Array) -> "Batch":
        """A copy of the listed rows."""
        return Batch(take_rows(self.X, ids), self.y[ids], self.weight[ids], self.position[ids])


def is_sparse(X: Rows) -> bool:
    return isinstance(X, SparseRows)


def count_rows(X: Rows) -> int:
    return len(X.indptr) - 1 if is_sparse(X) else len(X)


def take_rows(X: Rows, ids: Array) -> Rows:
    if not is_sparse(X):
        return X.take(ids, axis=0)
    indptr = np.zeros(len(ids) + 1, np.int64)
    np.cumsum(X.indptr[ids + 1] - X.indptr[ids], out=indptr[1:])
    taken = SparseRows(np.empty(indptr[-1]), np.empty(indptr[-1], np.int32), indptr)
    take_sparse(X, ids, taken)
    return taken


def stack_dense(first: Batch, second: Batch) -> Batch:
    names = ("X", "y", "weight", "position")
    return Batch(*(np.concatenate([getattr(first, n), getattr(second, n)]) for n in names))


def interleave(A: Matrix, B: Matrix) -> Matrix:
    """Each row of A, followed by the same row of B."""
    n_pairs, width = A.shape
    if isinstance(A, np.ndarray) and isinstance(B, np.ndarray):
        return np.stack([A, B], axis=1).reshape(2 * n_pairs, width)
    stacked = scipy.sparse.vstack(
        [scipy.sparse.csr_matrix(A), scipy.sparse.csr_matrix(B)], format="csr"
    )
    return stacked[np.arange(2 * n_pairs).reshape(2, -1).T.ravel()]


def to_matrix(X: Rows, width: int) -> Matrix:
    """The rows as a NumPy array or a scipy matrix, sharing their memory."""
    if not is_sparse(X):
        return X
    used = slice(X.indptr[0], X.indptr[-1])
    parts = (X.data[used], X.indices[used], X.indptr - X.indptr[0])
    return scipy.sparse.csr_matrix(parts, shape=(count_rows(X), width))


def chunks(
    X: Matrix,
    sparse: bool,
    max_rows: Callable[[], int] = lambda: _CHUNK_ROWS,
    unit: int = 1,
    keep_float32: bool = False,
) -> Iterator[tuple[slice, Rows]]:
    """Cut any numeric array or CSR matrix into the rows that kernels take.

    No piece ends inside a ``unit`` of rows, such as the two of a stated pair.
    """
    n_rows, width = X.shape
    given_dense = isinstance(X, np.ndarray)
    cells_per_row = width if given_dense or not sparse else int(X.indptr[-1]) // max(n_rows, 1)
    # A power of two, so that pieces end with full blocks.
    step = min(_CHUNK_ROWS, 1 << (_CHUNK_CELLS // max(cells_per_row, 1) | 1).bit_length())
    dtype = np.float32 if keep_float32 and not sparse and X.dtype == np.float32 else np.float64
    part = slice(0, 0)
    while part.stop < n_rows:
        length = max(min(step, max_rows()) // unit, 1) * unit
        part = slice(part.stop, min(part.stop + length, n_rows))
        if given_dense:
            rows: Rows = for_kernel(X[part], dtype)
            yield (
                part,
                _sparse_rows(scipy.sparse.csr_matrix(rows), slice(0, len(rows)))
                if sparse
                else rows,
            )
        else:
            rows = _sparse_rows(X, part)
            yield part, rows if sparse else to_matrix(rows, width).toarray()


def for_kernel(array: Array, dtype: type) -> Array:
    """The one layout that kernels are compiled for; a copy only if it is another."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.behaved else array.copy()


def _sparse_rows(X: Matrix, part: slice) -> SparseRows:
    indptr = X.indptr[part.start : part.stop + 1].astype(np.int64)
    used = slice(indptr[0], indptr[-1])
    data, indices = for_kernel(X.data[used], np.float64), for_kernel(X.indices[used], np.int32)
    rows = SparseRows(data, indices, indptr - indptr[0])
    if is_canonical(rows):
        return rows
    tidy = to_matrix(rows, X.shape[1]).copy()
    tidy.sum_duplicates()
    tidy.eliminate_zeros()
    return SparseRows(tidy.data, for_kernel(tidy.indices, np.int32), tidy.indptr.astype(np.int64))
