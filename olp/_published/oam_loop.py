"""OAM (Zhao et al. 2011): each row steps against the other class's reservoir."""

from collections.abc import Callable

import numpy as np

from olp._core.jit import by_type, int64, kernel
from olp._core.rows import Rows, add_row, dot, is_dense
from olp._core.types import Array
from olp._published.olp_loop import Arrivals, Published, StepLog, log_step
from olp.buffers._slots import Buffers, apply_writes


@kernel
def learn_oam(
    in_sequence: bool,
    model: Published,
    new: Arrivals,
    buffers: Buffers,
    writes: Array,
    log: StepLog,
) -> None:
    """One pair after another, or all of a row's pairs at the old weights."""
    (X, y, weight, step_sizes), w, counts, B = new, model.iterate, model.counts, buffers.X
    scores = np.empty(buffers.slots.shape[1])
    n_written = int64(0)
    for i in range(len(y)):
        other, sign = 1 - int(y[i]), 2.0 * y[i] - 1.0
        ids = buffers.slots[other, : buffers.filled[other]]
        # A full reservoir stands for all the rows of its class.
        cap = weight[i] * step_sizes[i] / 2 * counts[other] / max(len(ids), 1)
        for j in range(len(w)):
            model.total[j] += w[j]
        own = dot(X, i, w)
        if in_sequence:
            for row in ids:
                shortfall = 1.0 - sign * (own - dot(B, row, w))
                square = _squared_distance(X, i, B, row) if shortfall > 0.0 else 0.0
                if square > 0.0:
                    step = sign * min(cap * buffers.weight[row], shortfall / square)
                    add_row(X, i, step, w)
                    add_row(B, row, -step, w)
                    own = dot(X, i, w)
        else:
            for k in range(len(ids)):
                scores[k] = dot(B, ids[k], w)
            total = 0.0
            for k in range(len(ids)):
                if sign * (own - scores[k]) <= 1.0:
                    step = sign * cap * buffers.weight[ids[k]]
                    add_row(B, ids[k], -step, w)
                    total += step
            add_row(X, i, total, w)
        counts[1 - other] += 1
        log_step(model, counts[0] + counts[1], 0.0, log, i)
        n_written = apply_writes(buffers.slots, buffers.filled, writes, n_written, i + 1)


def _distance_dense(X: Array, i: int, B: Array, k: int) -> float:
    total = 0.0
    for j in range(X.shape[1]):
        total += (X[i, j] - B[k, j]) ** 2
    return total


def _distance_sparse(X: Rows, i: int, B: Rows, k: int) -> float:
    a, a_end, b, b_end, total = X.indptr[i], X.indptr[i + 1], B.indptr[k], B.indptr[k + 1], 0.0
    while a < a_end or b < b_end:
        takes_a = b == b_end or (a < a_end and X.indices[a] <= B.indices[b])
        takes_b = a == a_end or (b < b_end and B.indices[b] <= X.indices[a])
        total += ((X.data[a] if takes_a else 0.0) - (B.data[b] if takes_b else 0.0)) ** 2
        a, b = a + takes_a, b + takes_b
    return total


@by_type
def _squared_distance(kind: type) -> Callable[..., float]:
    return _distance_dense if is_dense(kind) else _distance_sparse
