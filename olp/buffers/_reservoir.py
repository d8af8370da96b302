"""Buffers as kernels see them: slots that point at stored rows, and a plan of writes to follow."""

import copy
import math
from typing import NamedTuple

import numpy as np

from olp._base.checks import check_size
from olp._base.jit import kernel, unsigned
from olp._base.rows import Batch, Rows, SparseRows, copy_rows, count_rows, is_sparse
from olp._base.state import State, Stateful, stored
from olp._base.types import Array
from olp.buffers._policy import BufferPolicy, Plan, RSx, Unbounded, fading_writes, policy_name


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


ROW, GROUP, SLOT, STORED = range(4)  # the columns of a table of writes, which is in row order


class Buffers(NamedTuple):
    X: Rows  # the stored rows, including those that the pending writes will point at
    y: Array
    weight: Array
    slots: Array  # [group, slot]: the index of a stored row
    filled: Array  # [group]


@kernel
def apply_writes(slots: Array, filled: Array, writes: Array, done: int, stop: int) -> int:
    """Make the writes of the rows before ``stop``, from write ``done`` on; return the new count."""
    while done < len(writes) and writes[done, ROW] < stop:
        group, slot = writes[done, GROUP], writes[done, SLOT]
        slots[group, slot] = writes[done, STORED]
        filled[group] = max(filled[group], slot + 1)
        done += 1
    return done


@kernel
def split_by_label(y: Array, rows: Array) -> int:
    """List the rows of label 0 in ``rows[0]`` and the others in ``rows[1]``; count the first."""
    n_low = 0
    for i in range(len(y)):
        rows[0, unsigned(n_low)] = rows[1, unsigned(i - n_low)] = i
        n_low += y[i] == 0.0
    return n_low


@kernel
def resolve_copies(slots: Array, writes: Array, sources: Array) -> None:
    """Point each write that copies a slot at what that slot held before the write's row came."""
    first = 0
    for k in range(len(writes)):
        if writes[k, ROW] != writes[first, ROW]:
            for earlier in range(first, k):
                slots[writes[earlier, GROUP], writes[earlier, SLOT]] = writes[earlier, STORED]
            first = k
        if sources[k] >= 0:
            writes[k, STORED] = slots[writes[k, GROUP], sources[k]]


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


# One or more buffers over one store of rows.
#
# A slot holds the index of a stored row, so a write is one integer whatever the rows look like.
# ``admit`` plans a batch and stores the rows that will be needed; a kernel then makes each write
# as it reaches that row.

NO_WRITES = np.empty((0, 4), np.int64)


class Reservoir(Stateful):
    """With two samplers there is one buffer a class, and a row's label (0 or 1) picks it."""

    _fields = stored("samplers")

    def __init__(self, samplers: list[Sampler], width: int, sparse: bool) -> None:
        self.samplers = samplers
        self.store = RowStore(width, sparse)
        self.slots = np.zeros((len(samplers), 0), np.int64)
        self.filled = np.zeros(len(samplers), np.int64)
        self._free = np.empty(0, np.int64)
        if samplers[0].capacity < UNBOUNDED:
            self._check_fits(sum(sampler.capacity for sampler in samplers))

    def check_room(self, n_rows: int) -> None:
        """Refuse rows that would take an unbounded buffer past the memory limit."""
        if self.samplers[0].capacity == UNBOUNDED:
            self._check_fits(self.store.n_rows + n_rows)

    def _check_fits(self, n_rows: int) -> None:
        width = self.store.width
        row_bytes = 32 + 8 * (1 if is_sparse(self.store.room.X) else width)
        check_size(
            n_rows * row_bytes,
            f"A buffer of {n_rows:,} rows of {width:,} columns",
            "Use a smaller, bounded buffer, or sparse rows.",
        )

    def admit(self, batch: Batch) -> Array:
        """Plan the batch's writes and store their rows. The caller must make all the writes."""
        if len(batch.y) == 1 and (sampler := self.sampler_of(batch.y.item())).will_pass():
            sampler.n_seen += 1
            return NO_WRITES
        plans = self._plan(batch)
        if not plans:
            return NO_WRITES
        writes = np.empty((sum(len(plan.rows) for plan in plans.values()), 4), np.int64)
        sources = np.full(len(writes), -1)
        start = 0
        for group, plan in plans.items():
            part = slice(start, start + len(plan.rows))
            writes[part, ROW], writes[part, SLOT] = plan.rows, plan.slots
            writes[part, GROUP] = group
            if plan.sources is not None:
                sources[part] = plan.sources
            start = part.stop
        if len(plans) > 1:
            order = writes[:, ROW].argsort(kind="stable")
            writes, sources = writes.take(order, axis=0), sources[order]

        rows = writes[:, ROW]
        is_first = np.ones(len(rows), bool)
        np.not_equal(rows[1:], rows[:-1], out=is_first[1:])
        rows = rows[is_first]
        places = self.store.put(batch, rows, self._make_room(len(rows)))
        writes[:, STORED] = places[is_first.cumsum() - 1]
        if any(plan.sources is not None for plan in plans.values()):
            resolve_copies(self.slots.copy(), writes, sources)
        return writes

    def sampler_of(self, label: float) -> Sampler:
        return self.samplers[label != 0 and len(self.samplers) > 1]

    def add(self, batch: Batch) -> None:
        """Offer rows, with no step taken between them."""
        writes = self.admit(batch)
        apply_writes(self.slots, self.filled, writes, 0, len(batch))

    def view(self) -> Buffers:
        """For a kernel. Take it after ``admit``, which may move the arrays."""
        room = self.store.room
        return Buffers(room.X, room.y, room.weight, self.slots, self.filled)

    def held(self) -> Array:
        """The stored row in each filled slot, group after group."""
        return np.concatenate([slots[:n] for slots, n in zip(self.slots, self.filled, strict=True)])

    def contents(self) -> Batch:
        """A copy of the row in each filled slot, group after group."""
        return self.store.room.take(self.held())

    def replace_contents(self, groups: list[Batch]) -> None:
        """Fill each group's slots with these rows. The samplers' counts are left alone."""
        self.store.n_rows = 0
        for rows in groups:
            self.store.append(rows)
        self._point_in_order(np.array([len(rows) for rows in groups], np.int64))

    def _plan(self, batch: Batch) -> dict[int, Plan]:
        if len(self.samplers) == 1:
            plans = {0: self.samplers[0].plan(batch.position)}
        else:
            plans, listed = {}, np.empty((2, len(batch)), np.int32)
            n_low = split_by_label(batch.y, listed)
            for group, members in enumerate((listed[0, :n_low], listed[1, : len(batch) - n_low])):
                if len(members):
                    sampler = self.samplers[group]
                    positions = batch.position[members] if sampler.reads_positions else members
                    rows, slots, sources = sampler.plan(positions)
                    plans[group] = Plan(members[rows], slots, sources)
        return {group: plan for group, plan in plans.items() if len(plan.rows)}

    def _make_room(self, n_rows: int) -> Array:
        """Widen the slots if need be, and give up to that many stored rows that none points at."""
        n_filled = sum(self.filled.tolist())
        if len(self._free) < n_rows and self.store.n_rows > n_filled + n_filled // 4 + 16:
            if is_sparse(self.store.room.X):
                self.store.keep(self.held())
                self._point_in_order(self.filled)
            else:
                in_use = np.bincount(self.held(), minlength=self.store.n_rows)
                self._free = np.flatnonzero(in_use == 0)
        needed = max(sampler.slots_after(0) for sampler in self.samplers)
        if needed > self.slots.shape[1]:
            length = min(2 * needed, max(sampler.capacity for sampler in self.samplers))
            self.slots = np.pad(self.slots, ((0, 0), (0, length - self.slots.shape[1])))
        free, self._free = self._free[:n_rows], self._free[n_rows:]
        return free

    def _point_in_order(self, filled: Array) -> None:
        self.filled, self._free = filled, np.empty(0, np.int64)
        self.slots = (filled.cumsum() - filled)[:, None] + np.arange(filled.max())

    def _get_state(self) -> State:
        # In slot order, so that the state does not show where the stream was cut.
        rows = batch_state(self.contents())
        return {**super()._get_state(), "rows": rows, "filled": self.filled.copy()}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.store._set_state(state["rows"])
        filled = np.array(state["filled"], np.int64)
        if (
            filled.shape != self.filled.shape
            or filled.min() < 0
            or filled.sum() != self.store.n_rows
        ):
            raise ValueError("the saved buffer's counts do not match its rows")
        self._point_in_order(filled)
