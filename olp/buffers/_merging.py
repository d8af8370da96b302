"""The exact merge of buffers that saw different rows."""

import hashlib
from collections.abc import Iterable

import numpy as np

from olp.buffers._reservoir import Reservoir


def merge_seed(seed: int, reservoirs: Iterable[Reservoir]) -> int:
    """A seed that no buffer on either side has used.

    Buffers and merges are often all given one seed. Tossing the same coins again at the next
    level of a nested merge would drop whole shards, so the sides' own histories are mixed in.
    """
    histories = [(s.n_seen, s.rng.bit_generator.state) for r in reservoirs for s in r.samplers]
    return int.from_bytes(hashlib.sha256(repr((seed, histories)).encode()).digest()[:8]) >> 1


def merge_into(merged: Reservoir, first: Reservoir, second: Reservoir, offset: int) -> None:
    """Fill a new reservoir as if it had seen ``first``'s ``offset`` rows, then ``second``'s."""
    groups = []
    for group, sampler in enumerate(merged.samplers):
        counts = first.samplers[group].n_seen, second.samplers[group].n_seen
        sampler.n_seen = sum(counts)
        if sampler.n_seen <= sampler.capacity:
            taken = np.arange(counts[0]), np.arange(counts[1])
        else:
            taken = sampler.policy.merge(*counts, sampler.capacity, sampler.rng)
        merged.store.n_rows = 0
        for side, slots, shift in zip((first, second), taken, (0, offset), strict=True):
            rows = side.store.room.take(side.slots[group, : side.filled[group]][slots])
            rows.position += shift
            merged.store.append(rows)
        order = np.arange(merged.store.n_rows)
        if sampler.n_seen > sampler.capacity:
            sampler.rng.shuffle(order)  # no slot may favour a side
        groups.append(merged.store.room.take(order))
    merged.replace_contents(groups)
