"""Test-then-train rounds for the live AUC: a run of one class, closed by a row of the other."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from olp._core.jit import by_type, helper, kernel
from olp._core.rows import Rows, dot, entries, is_dense, prefetch
from olp._core.types import Array

# The tally. The rows of label 0 and of label 1 come first, so that a label indexes its count.
ROUNDS, TOTAL, VARIATION, RUN_LENGTH, RUN_LABEL = range(2, 7)
RUN_SCORES = 32
FROZEN, CURRENT = -2, -1  # the models from before a batch, numbered on from its own copies


class Rounds(NamedTuple):
    tally: Array
    run: Array  # the first scores of the open round's run
    recent: Array  # a ring of the last rounds' values


class Scorers(NamedTuple):
    """Linear models, and what a missing value reads as under each."""

    frozen: Array  # [weights or fills, column]: the open round's
    current: Array  # likewise: in force until the first copy
    rows: Array  # copy k is in force from row rows[k] on
    weights: Array  # [copy, column]
    fills: Array  # [copy, column]


def _filled_dense(X: Array, i: int, weights: Array, fills: Array) -> float:
    for cell in range(i * X.shape[1], (i + 1) * X.shape[1], 8):
        prefetch(X, cell + 512)
    total: float = dot(X, i, weights)
    if total != total:
        total = 0.0
        for j in range(X.shape[1]):
            total += (X[i, j] if X[i, j] == X[i, j] else fills[j]) * weights[j]
    return total


def _filled_sparse(X: Rows, i: int, weights: Array, fills: Array) -> float:
    total = 0.0
    for k in entries(X, i):
        j, value = np.uint32(X.indices[k]), X.data[k]
        total += (value if value == value else fills[j]) * weights[j]
    return total


@by_type
def filled_dot(kind: type) -> Callable[..., float]:
    """``filled_dot(X, i, weights, fills)``: row i times a vector, NaN reading as its fill."""
    return _filled_dense if is_dense(kind) else _filled_sparse


@kernel
def play_rounds(rounds: Rounds, scorers: Scorers, X: Rows, y: Array, start: int, stop: int) -> int:
    """Take the rows from ``start`` to ``stop``. Returns which model the last round was given."""
    owner, i = FROZEN, start
    for copy in range(FROZEN, len(scorers.rows)):
        if copy == FROZEN:
            weights, fills, until = scorers.frozen[0], scorers.frozen[1], start
        else:
            until = scorers.rows[copy + 1] if copy + 1 < len(scorers.rows) else stop
            if i >= min(until, stop):
                continue
            if copy == CURRENT:
                weights, fills = scorers.current[0], scorers.current[1]
            else:
                weights, fills = scorers.weights[copy], scorers.fills[copy]
        owner, i = copy, _play(rounds, (weights, fills), X, y, i, until, stop)
    return owner


@helper
def _play(
    rounds: Rounds, model: tuple[Array, Array], X: Rows, y: Array, i: int, until: int, stop: int
) -> int:
    """Finish the open round, and play those that start before ``until``, all with one model."""
    (tally, run, recent), (weights, fills) = rounds, model
    length, label = int(tally[RUN_LENGTH]), tally[RUN_LABEL]
    count, total, variation = tally[ROUNDS], tally[TOTAL], tally[VARIATION]
    place, first, n_high = int(count) % len(recent), i, 0.0
    while i < stop and (length > 0 or i < until):
        n_high += y[i]
        label = y[i] if length == 0 else label
        if length < len(run) or y[i] != label:
            score = filled_dot(X, i, weights, fills)
            if y[i] == label:
                run[length] = score
                length += 1
            else:
                sign, halves = y[i] - label, 0
                for k in range(length):
                    halves += int(sign * score > sign * run[k]) + int(sign * score >= sign * run[k])
                value = halves / (2 * length)
                variation += (value - (0.5 + total) / (count + 1.0)) ** 2
                count, total, length = count + 1.0, total + value, 0
                recent[place] = value
                place = place + 1 if place + 1 < len(recent) else 0
        i += 1
    tally[0] += i - first - n_high
    tally[1] += n_high
    tally[ROUNDS], tally[TOTAL], tally[VARIATION] = count, total, variation
    tally[RUN_LENGTH], tally[RUN_LABEL] = length, label
    return i
