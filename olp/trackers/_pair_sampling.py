"""Keep independent draws from a run's pairs, each pair as likely as its weight in the regret.

A draw moves to step t with probability (the step's mass)/(all mass so far). As in RS-x, one clock
on the scale of that total skips ahead to the next move.
"""

import math
from typing import NamedTuple

import numpy as np

from olp._core.jit import helper, inlined, strict_kernel
from olp._core.types import Array
from olp.buffers._slots import Buffers, apply_writes

MASS, CLOCK = range(2)
PAIRS = 2  # the clock of the pairs comes after those of the two audit reservoirs
_LEAST_MASS = 1e-290  # a smaller clock has too few digits to move


class Draws(NamedTuple):
    clocks: Array  # [audit reservoir or PAIRS, MASS or CLOCK]
    pairs: Array  # [new row or its partner, draw]
    first_id: int  # row i of the batch is first_id + i, and the stored rows follow the batch
    two_classes: bool  # only rows of different labels are drawn together
    # Besides, every row of the batch gets its step's mass and, if that is not 0, one partner.
    masses: Array
    partners: Array


@helper
def _next_draw(
    clock: Array, before: float, n_moved: int, n_draws: int, rng: np.random.Generator
) -> int:
    """Which draw moves next, now that the mass has grown from ``before``; -1 for no more."""
    if before == 0.0:  # every draw takes the first step that has any mass
        if n_moved < n_draws:
            return n_moved
        clock[CLOCK] = clock[MASS]
    clock[CLOCK] *= math.exp(-math.log1p(-rng.random()) / n_draws)
    return -1 if before == 0.0 else int(rng.random() * n_draws)


@strict_kernel
def draw_from_all(
    draws: Draws,
    audit: Array,
    y: Array,
    weight: Array,
    n_before: int,
    span: tuple[int, int],
    rng: np.random.Generator,
) -> bool:
    """Partners come from ``audit``, [class, draw]: a sample of the past that never taught."""
    clocks, pairs, has_moved = draws.clocks, draws.pairs, False
    for i in range(*span):
        own = int(y[i]) if draws.two_classes else 0
        other = 1 - own if draws.two_classes else 0
        # The pairs come first, as a row is not its own partner.
        for which in (PAIRS, own):
            mass = weight[i]
            if which == PAIRS:
                mass *= clocks[other, MASS] / max(n_before + i, 1)
            before, mass, n_moved = clocks[which, MASS], mass * (mass > _LEAST_MASS), 0
            clocks[which, MASS] += mass
            if which == PAIRS and mass > 0.0:
                draws.masses[i] = mass
                draws.partners[i] = audit[other, (n_before + i) % audit.shape[1]]
            while mass > 0.0 and clocks[which, CLOCK] <= clocks[which, MASS]:
                j = _next_draw(clocks[which], before, n_moved, pairs.shape[1], rng)
                if j < 0:
                    break
                if which == PAIRS:
                    pairs[0, j], pairs[1, j] = draws.first_id + i, audit[other, j]
                else:
                    audit[own, j] = draws.first_id + i
                n_moved, has_moved = n_moved + 1, True
    return has_moved


@strict_kernel
def draw_from_buffer(
    draws: Draws,
    buffers: Buffers,
    writes: Array,
    done: int,
    new: tuple[Array, Array, bool],
    span: tuple[int, int],
    rng: np.random.Generator,
) -> tuple[bool, int]:
    """Partners come from the slots. Also returns how many of the writes are now made."""
    y, shares, by_class = new
    slots, filled, pairs, clock = buffers.slots, buffers.filled, draws.pairs, draws.clocks[PAIRS]
    # For a new row of each label: the running sum of the weights of the slots that it can meet.
    sums, means, summed_at = np.zeros((2, slots.shape[1] + 1)), np.zeros(2), np.zeros(2) - 1
    has_moved = False
    for i in range(*span):
        done = apply_writes(slots, filled, writes, done, i)
        own = int(y[i]) if draws.two_classes else 0
        group = 1 - own if len(filled) == 2 else 0
        n = filled[group]
        if summed_at[own] != done:
            summed_at[own], count = done, 0
            for k in range(n):
                row = slots[group, k]
                meets = row >= 0 and not (draws.two_classes and buffers.y[row] == own)
                sums[own, k + 1] = sums[own, k] + (buffers.weight[row] if meets else 0.0)
                count += meets if by_class else row >= 0
            means[own] = sums[own, n] / max(count, 1)
        mass = shares[i] * means[own]
        before, mass, n_moved = clock[MASS], mass * (mass > _LEAST_MASS), 0
        clock[MASS] += mass
        if mass > 0.0:
            draws.masses[i], draws.partners[i] = (
                mass,
                slots[group, _pick(sums, own, n, rng.random())],
            )
        while mass > 0.0 and clock[CLOCK] <= clock[MASS]:
            j = _next_draw(clock, before, n_moved, pairs.shape[1], rng)
            if j < 0:
                break
            pairs[0, j] = draws.first_id + i
            pairs[1, j] = draws.first_id + len(y) + slots[group, _pick(sums, own, n, rng.random())]
            n_moved, has_moved = n_moved + 1, True
    return has_moved, done


@inlined
def _pick(sums: Array, label: int, n: int, coin: float) -> int:
    target, low, high = (1.0 - coin) * sums[label, n], 0, n
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sums[label, middle] < target else (low, middle)
    return low
