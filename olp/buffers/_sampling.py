"""The coin tosses of the built-in policies. Each returns the (row, slot) of every write."""

import math

import numpy as np

from olp._core.jit import helper, strict_kernel
from olp._core.types import Array


@helper
def _doubled(writes: Array) -> Array:
    longer = np.empty((2 * len(writes), 2), np.int64)
    for k in range(len(writes)):
        longer[k, 0], longer[k, 1] = writes[k, 0], writes[k, 1]
    return longer


@helper
def _put(writes: Array, count: int, row: int, slot: int) -> Array:
    if count == len(writes):
        writes = _doubled(writes)
    writes[count, 0], writes[count, 1] = row, slot
    return writes


@strict_kernel
def rsx_writes(
    clock: Array, n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator
) -> Array:
    """Each slot is hit by a Poisson process of intensity dτ/τ: in (t−1, t] with chance 1/t."""
    writes, count, time = np.empty((64, 2), np.int64), 0, clock[0]
    while time <= n_seen + n_rows:
        if count == len(writes):
            writes = _doubled(writes)
        writes[count, 0] = max(math.ceil(time) - 1 - n_seen, 0)
        writes[count, 1] = int(rng.random() * capacity)
        count += 1
        time *= math.exp(rng.standard_exponential() / capacity)
    clock[0] = time
    return writes[:count]


@strict_kernel
def rsx2_writes(n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator) -> Array:
    """Write a Binomial(capacity, 1/t) number of distinct slots."""
    writes, count = np.empty((64, 2), np.int64), 0
    for row in range(n_rows):
        t = n_seen + row + 1
        coin, n_hits = rng.random(), 0
        if coin < 1.0 - capacity / t:  # below the chance of no hit, without a power
            continue
        mass = math.exp(capacity * math.log1p(-1.0 / t))
        while coin >= mass and n_hits < capacity:
            coin -= mass
            mass *= (capacity - n_hits) / ((n_hits + 1) * (t - 1))
            n_hits += 1
        first = count
        while count < first + n_hits:
            slot, is_new = int(rng.random() * capacity), True
            for k in range(first, count):
                is_new &= writes[k, 1] != slot
            if is_new:
                writes = _put(writes, count, row, slot)
                count += 1
    return writes[:count]


@strict_kernel
def fading_writes(
    memory: Array,
    positions: Array,
    half_life: float,
    capacity: int,
    in_turn: bool,
    rng: np.random.Generator,
) -> Array:
    """Give each row a share 1/N of the slots, where N is the decayed count of rows.

    ``memory`` is N, the last row's position, and the sweep's place when slots go in turn.
    """
    writes, count = np.empty((64, 2), np.int64), 0
    for row in range(len(positions)):
        memory[0] = memory[0] * 2.0 ** ((memory[1] - positions[row]) / half_life) + 1.0
        memory[1] = positions[row]
        if in_turn:
            reached = memory[2] + max(capacity / memory[0], 1.0)
            for turn in range(int(memory[2]), int(reached)):
                writes = _put(writes, count, row, turn % capacity)
                count += 1
            memory[2] = reached % capacity
            continue
        hazard, slot = -np.log1p(-1.0 / memory[0]), -1.0
        while True:
            slot += 1.0 + np.floor(-np.log1p(-rng.random()) / hazard)
            if slot >= capacity:
                break
            writes = _put(writes, count, row, int(slot))
            count += 1
    return writes[:count]
