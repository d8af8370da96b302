"""Dense and sparse rows, and the two operations that hide the difference."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from olp._core.jit import IS_COMPILED, by_type, inlined, kernel, unsigned
from olp._core.types import Array


class SparseRows(NamedTuple):
    """CSR arrays. ``indptr`` need not start at 0, so a slice of rows copies nothing."""

    data: Array  # float64, no zeros
    indices: Array  # int32, rising within a row
    indptr: Array  # int64


# Either SparseRows or a writable, C-ordered float64 array. Other layouts would compile anew.
Rows: TypeAlias = Any


def is_dense(kind: type) -> bool:
    return kind is not SparseRows


@inlined
def entries(X: SparseRows, i: int) -> range:
    return range(unsigned(X.indptr[i]), unsigned(X.indptr[i + 1]))


def _dot_dense(X: Array, i: int, weights: Array) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        total += X[i, j] * weights[j]
    return total


def _dot_sparse(X: SparseRows, i: int, weights: Array) -> float:
    total = 0.0
    for k in entries(X, i):
        total += X.data[k] * weights[unsigned(X.indices[k])]
    return total


@by_type
def dot(kind: type) -> Callable[..., float]:
    """``dot(X, i, weights)``: row i times a vector."""
    return _dot_dense if is_dense(kind) else _dot_sparse


def _add_row_dense(X: Array, i: int, factor: float, out: Array) -> None:
    for j in range(X.shape[1]):
        out[j] += factor * X[i, j]


def _add_row_sparse(X: SparseRows, i: int, factor: float, out: Array) -> None:
    for k in entries(X, i):
        out[unsigned(X.indices[k])] += factor * X.data[k]


@by_type
def add_row(kind: type) -> Callable[..., None]:
    """``add_row(X, i, factor, out)``: add a multiple of row i to a vector."""
    return _add_row_dense if is_dense(kind) else _add_row_sparse


@kernel
def dot_rows(X: Rows, weights: Array, out: Array) -> None:
    """Unlike BLAS, this gives a row the same bits whichever rows come with it."""
    for i in range(len(out)):
        out[i] = dot(X, i, weights)


@kernel
def is_canonical(X: SparseRows) -> bool:
    faults = 0
    for i in range(len(X.indptr) - 1):
        previous = -1
        for k in entries(X, i):
            faults += (X.indices[k] <= previous) | (X.data[k] == 0.0)
            previous = X.indices[k]
    return faults == 0


@kernel
def copy_rows(X: Array, ids: Array, out: Array, places: Array) -> None:
    for k in range(len(ids)):
        source, target = unsigned(ids[k]), unsigned(places[k])
        for j in range(X.shape[1]):
            out[target, j] = X[source, j]


@kernel
def take_sparse(X: SparseRows, ids: Array, out: SparseRows) -> None:
    """Copy rows into ``out``, whose ``indptr`` is already filled."""
    for row in range(len(ids)):
        place = out.indptr[row]
        for k in entries(X, ids[row]):
            out.data[place] = X.data[k]
            out.indices[place] = X.indices[k]
            place += 1


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(typing_context: Any, array: Any, offset: Any) -> Any:
    """Start loading the element at a flat offset. An offset past the end does no harm."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flags = [cgutils.int32_t(flag) for flag in (0, 2, 1)]  # for reading, keep in L2, data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, *flags])

    return types.void(array, types.intp), generate


prefetch = _prefetch if IS_COMPILED else lambda array, offset: None
