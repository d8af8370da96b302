"""The built-in policies."""

import numpy as np

from olp._core.types import Array
from olp.buffers._policy import BufferPolicy, Plan
from olp.buffers._sampling import rsx2_writes, rsx_writes

_NO_WRITES = np.empty((0, 2), np.int64)


class FIFO(BufferPolicy):
    """Keep the most recent rows."""

    def plan(self, n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator) -> Plan:
        rows = np.arange(n_rows)
        return Plan(rows, (n_seen + rows) % capacity)


class RS(BufferPolicy):
    """Reservoir sampling: a uniform sample of the stream, without repeats."""

    def plan(self, n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator) -> Plan:
        draws = rng.random(n_rows) * np.arange(n_seen + 1, n_seen + n_rows + 1)
        rows = np.flatnonzero(draws < capacity)
        return Plan(rows, draws[rows].astype(np.int64))

    def merge(
        self, n_first: int, n_second: int, capacity: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        # A hypergeometric draw; NumPy's own stops at a billion rows.
        places = rng.choice(n_first + n_second, capacity, replace=False)
        from_first = int(np.sum(places < n_first))
        return (
            rng.choice(min(n_first, capacity), from_first, replace=False),
            rng.choice(min(n_second, capacity), capacity - from_first, replace=False),
        )


class _IndependentSlots(BufferPolicy):
    """What RS-x and RS-x² share: the refill that makes slots independent, and the merge."""

    def plan(self, n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator) -> Plan:
        if n_seen > capacity:
            return Plan(*self._writes(n_seen, n_rows, capacity, rng).T)
        refill = rng.integers(-1, capacity, size=capacity)
        self._resume(capacity + 1, capacity, rng)
        rows, slots = self._writes(capacity + 1, n_rows - 1, capacity, rng).T
        return Plan(
            np.concatenate([np.zeros(capacity, np.int64), rows + 1]),
            np.concatenate([np.arange(capacity), slots]),
            np.concatenate([refill, np.full(len(rows), -1)]),
        )

    def merge(
        self, n_first: int, n_second: int, capacity: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        from_first = rng.random(capacity) * (n_first + n_second) < n_first
        # A side that has not had its refill still holds every row once, so draw from it afresh.
        first, second = (
            np.flatnonzero(taken) if count > capacity else rng.integers(count, size=taken.sum())
            for taken, count in ((from_first, n_first), (~from_first, n_second))
        )
        self._resume(n_first + n_second, capacity, rng)
        return first, second

    def _resume(self, n_seen: int, capacity: int, rng: np.random.Generator) -> None:
        """Prepare for the rows after a refill or a merge."""

    def _writes(self, n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError


class RSx(_IndependentSlots):
    """RS-x: every slot is an independent, uniform draw from the stream, so rows may repeat.

    Each slot takes the t-th row with probability 1/t. A clock skips ahead to the next write, so
    rows that change nothing cost nothing.
    """

    def initial_state(self, capacity: int) -> dict[str, Array]:
        return {"clock": np.zeros(1)}

    def _resume(self, n_seen: int, capacity: int, rng: np.random.Generator) -> None:
        self.state["clock"][0] = n_seen * np.exp(rng.standard_exponential() / capacity)

    def _writes(self, n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator) -> Array:
        clock = self.state["clock"]
        if clock[0] > n_seen + n_rows:
            return _NO_WRITES
        return rsx_writes(clock, n_seen, n_rows, capacity, rng)


class RSx2(_IndependentSlots):
    """RS-x²: the law of RS-x, from one binomial draw a row of how many slots to write."""

    def _writes(self, n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator) -> Array:
        return rsx2_writes(n_seen, n_rows, capacity, rng)


class Unbounded(BufferPolicy):
    """Keep every row, whatever the capacity."""


POLICIES: dict[str, type[BufferPolicy]] = {
    "rsx": RSx,
    "rsx2": RSx2,
    "rs": RS,
    "fifo": FIFO,
    "all": Unbounded,
}


def as_policy(policy: object) -> BufferPolicy:
    if isinstance(policy, BufferPolicy):
        return policy
    if isinstance(policy, str) and policy in POLICIES:
        return POLICIES[policy]()
    raise ValueError(
        f"The buffer policy must be one of {list(POLICIES)} or a BufferPolicy instance, "
        f"not {policy!r}."
    )


def policy_name(policy: BufferPolicy) -> str | None:
    """The name of a built-in policy; None for a user's own, even a subclass of one."""
    return next((name for name, kind in POLICIES.items() if type(policy) is kind), None)
