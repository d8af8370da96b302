"""One buffer's count and coins, which turn arriving rows into a checked plan."""

import copy
import math

import numpy as np

from olp._core.state import State, Stateful, stored
from olp._core.types import Array
from olp.buffers._builtin import RSx, Unbounded, policy_name
from olp.buffers._policy import BufferPolicy, Plan
from olp.buffers._sampling import fading_writes

UNBOUNDED = 2**62


class Sampler(Stateful):
    _fields = stored("n_seen", "rng")
    reads_positions = False  # only how many there are

    def __init__(self, policy: BufferPolicy, capacity: int, rng: np.random.Generator) -> None:
        self.capacity = UNBOUNDED if isinstance(policy, Unbounded) else capacity
        self.policy = copy.deepcopy(policy)
        self.policy.state = self.policy.initial_state(capacity)
        self.is_builtin = policy_name(policy) is not None
        self.rng = rng
        self.n_seen = 0

    def plan(self, positions: Array) -> Plan:
        """The writes for the next rows, of which there is at least one."""
        n_rows = len(positions)
        n_filling = min(n_rows, max(self.capacity - self.n_seen, 0))
        filling = np.arange(n_filling)
        if n_filling == n_rows:
            plan = Plan(filling, self.n_seen + filling)
        else:
            n_later = n_rows - n_filling
            plan = self.policy.plan(self.n_seen + n_filling, n_later, self.capacity, self.rng)
            if not self.is_builtin:
                plan = self._checked(plan, n_later)
            if n_filling:
                rows, slots, sources = plan
                plan = Plan(
                    np.concatenate([filling, n_filling + rows]),
                    np.concatenate([self.n_seen + filling, slots]),
                    None if sources is None else np.concatenate([np.full(n_filling, -1), sources]),
                )
        self.n_seen += n_rows
        return plan

    def will_pass(self) -> bool:
        """True if the next row is known not to be kept, so that it need only be counted."""
        if type(self.policy) is not RSx or self.n_seen <= self.capacity:
            return False
        return bool(self.policy.state["clock"].item() > self.n_seen + 1)

    def slots_after(self, n_rows: int) -> int:
        """At most how many slots are filled once that many more rows have come."""
        return min(self.capacity, self.n_seen + n_rows)

    def _checked(self, plan: Plan, n_rows: int) -> Plan:
        """Compiled code follows a plan blindly, so a user's must be right."""
        rows, slots, sources = plan
        sources = np.full(len(rows), -1) if sources is None else sources
        parts = []
        for name, given, low, high in (
            ("rows", rows, 0, n_rows),
            ("slots", slots, 0, self.capacity),
            ("sources", sources, -1, self.capacity),
        ):
            values = np.asarray(given)
            if values.shape != (len(rows),) or (
                len(values)
                and (values.dtype.kind not in "iu" or values.min() < low or values.max() >= high)
            ):
                raise ValueError(
                    f"{self.policy!r} planned {name} that are not one integer from {low} to "
                    f"{high - 1} for each write."
                )
            parts.append(values.astype(np.int64))
        if np.any(np.diff(parts[0]) < 0):
            raise ValueError(f"{self.policy!r} planned writes that are not in row order.")
        return Plan(*parts)

    def _get_state(self) -> State:
        arrays = {name: np.array(value) for name, value in self.policy.state.items()}
        return {**super()._get_state(), "policy": arrays}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.policy.state = {name: np.array(value) for name, value in state["policy"].items()}


class FadingSampler(Sampler):
    """A sample in which a row's chance halves every ``half_life`` rows of the stream.

    Each row takes a share 1/N of the slots, N being the decayed count. That holds from the first
    row on: a rare class that waited for its buffer to fill would stay stale. The reservoirs pick
    the slots at random; FIFO and the unbounded buffer take them in turn, and so hold about the
    last N rows.
    """

    _fields = stored("memory")
    reads_positions = True

    def __init__(
        self, policy: BufferPolicy, capacity: int, rng: np.random.Generator, half_life: float
    ) -> None:
        super().__init__(policy, capacity, rng)
        if not self.is_builtin:
            raise ValueError("half_life works with the built-in buffer policies only.")
        # The decayed count never passes this, and more slots would hold only repeats.
        self.capacity = min(self.capacity, math.ceil(half_life / math.log(2)) + 1)
        self.half_life = float(half_life)
        self.in_turn = policy_name(policy) in ("fifo", "all")
        self.memory = np.zeros(3)

    def plan(self, positions: Array) -> Plan:
        self.n_seen += len(positions)
        settings = (self.half_life, self.capacity, self.in_turn)
        return Plan(*fading_writes(self.memory, positions, *settings, self.rng).T)

    def will_pass(self) -> bool:
        return False

    def slots_after(self, n_rows: int) -> int:
        return self.capacity
