"""One or more buffers over one store of rows.

A slot holds the index of a stored row, so a write is one integer whatever the rows look like.
``admit`` plans a batch and stores the rows that will be needed; a kernel then makes each write
as it reaches that row.
"""

import numpy as np

from olp._core.batch import Batch, is_sparse
from olp._core.limits import check_size
from olp._core.state import State, Stateful, stored
from olp._core.types import Array
from olp.buffers._policy import Plan
from olp.buffers._sampler import UNBOUNDED, Sampler
from olp.buffers._slots import (
    GROUP,
    ROW,
    SLOT,
    STORED,
    Buffers,
    apply_writes,
    resolve_copies,
    split_by_label,
)
from olp.buffers._store import RowStore, batch_state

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
