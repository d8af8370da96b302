"""What a regret tracker keeps of a run: every row, or a fixed number of pairs.

From either it can later work out the regret.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from olp._base.jit import helper, kernel
from olp._base.rows import Batch, Rows
from olp._base.state import State, Stateful, stored
from olp._base.types import Array
from olp._models.base import Partners
from olp.buffers._reservoir import (
    GROUP,
    ROW,
    SLOT,
    STORED,
    Buffers,
    RowStore,
    apply_writes,
    batch_state,
)
from olp.trackers._comparator import (
    Models,
    Objective,
    RunPairs,
    Search,
    fixed,
    without_unused_columns,
)


class LedgerLayout(NamedTuple):
    """Which pairs count, and how the model presents them."""

    width: int
    sparse: bool
    all_pairs: bool
    two_classes: bool
    by_class: bool  # a row meets the other class, which stands for its share of the past
    n_groups: int
    in_windows: bool  # each record brings a fresh set of slots
    rescaled: bool  # a stored row comes anew, in the scales of the moment, with each record

    def shares(self, batch: Batch, n_high: float) -> Array:
        """The weight of each row's step, given how many earlier rows had label 1."""
        if not self.by_class:
            return batch.weight
        high = n_high + np.cumsum(batch.y) - batch.y
        other = np.where(batch.y > 0, batch.position - high, high)
        return np.asarray(batch.weight * other / np.maximum(batch.position, 1))

    def pairs(self, new: Batch, shares: Array, old: Batch, writes: Array) -> RunPairs:
        n_slots = int(writes[:, SLOT].max(initial=0)) + 1
        buffer = (old.X, old.y, old.weight, writes, self.n_groups, n_slots, self.by_class)
        return RunPairs(new.X, new.y, shares, *buffer)


class LedgerRecord(NamedTuple):
    """Rows that were just learned."""

    batch: Batch
    shares: Array
    models: Models  # the iterates that met them
    partners: Partners
    marks: list[int]  # the history takes an entry after each of these numbers of the batch's rows


class Bracket(NamedTuple):
    """Means over the steps."""

    learner_loss: float
    zero_loss: float  # of a model of all zeros
    regret: float
    low: float
    high: float
    has_converged: bool


class Question(NamedTuple):
    """Which bracket is wanted."""

    entry: int  # of the history, or -1 for now
    n_rows: int
    penalty: float  # the learner's mean
    delta: float
    in_ball: Callable[[Rows], Rows]


def as_writes(rows: Array | int, groups: Array | int, slots: Array | int, stored: Array) -> Array:
    writes = np.empty((len(stored), 4), np.int64)
    writes[:, ROW], writes[:, GROUP], writes[:, SLOT] = rows, groups, slots
    writes[:, STORED] = stored
    return writes


def check_ids(ids: Array, low: int, n_rows: int) -> None:
    """Compiled code checks no bounds."""
    if ids.dtype != np.int64 or (ids.size and not low <= ids.min() <= ids.max() < n_rows):
        raise ValueError("the saved tracker points at rows that it does not hold")


class ExactLedger(Stateful):
    """For the buffer's pairs it also keeps every write to a slot, and the row that was written."""

    _fields = stored("stream", "written", "totals")
    _growing = ("totals",)

    def __init__(self, layout: LedgerLayout) -> None:
        self.layout = layout
        self.stream = RowStore(layout.width, layout.sparse)
        self.written = RowStore(layout.width, layout.sparse)
        self.writes = [np.empty((0, 4), np.int64)]
        self.totals = np.zeros(1)  # the learner's summed loss at each entry, and now

    def add(self, loss: Objective, record: LedgerRecord) -> None:
        batch, partners, first = record.batch, record.partners, self.stream.n_rows
        self.stream.append(batch)
        if self.layout.all_pairs:
            old, writes = self._everything()
            writes[:, ROW] -= first
        else:
            groups, slots = (
                np.arange(partners.slots.shape[1]) < partners.filled[:, None]
            ).nonzero()
            opening = as_writes(-1, groups, slots, partners.slots[groups, slots])
            old, writes = partners.stored, np.concatenate([opening, partners.writes])
            self._log(old, writes if self.layout.in_windows else partners.writes, first)
        losses = loss.of_steps(self.layout.pairs(batch, record.shares, old, writes), record.models)
        # Summed in order, so that the total does not show where the stream was cut.
        totals = np.cumsum(np.append(self.totals[-1], losses))
        self.totals = np.append(self.totals[:-1], totals[[*record.marks, -1]])

    def _log(self, stored: Batch, writes: Array, first: int) -> None:
        if len(writes):
            writes, is_row = writes.copy(), writes[:, STORED] >= 0
            rows = stored.take(writes[is_row, STORED])
            writes[:, ROW] += first
            writes[is_row, STORED] = self.written.n_rows + np.arange(len(rows))
            self.written.append(rows)
            self.writes.append(writes)

    def _everything(self) -> tuple[Batch, Array]:
        """All pairs are those of a buffer that keeps every row."""
        stream = self.stream.rows()
        rows = np.arange(len(stream))
        if self.layout.n_groups == 1:
            return stream, as_writes(rows, 0, rows, rows)
        high = np.cumsum(stream.y)
        return stream, as_writes(
            rows, stream.y, np.where(stream.y > 0, high - 1, rows - high), rows
        )

    def bracket(self, loss: Objective, question: Question) -> Bracket:
        n_rows, layout = question.n_rows, self.layout
        if layout.all_pairs:
            old, writes = self._everything()
        else:
            old, writes = self.written.rows(), np.concatenate(self.writes)
        writes = writes[: writes[:, ROW].searchsorted(n_rows - 1)]
        old = old.cut(0, int(writes[:, STORED].max(initial=0)) + 1)
        new, old = (
            dataclasses.replace(rows, X=question.in_ball(rows.X))
            for rows in (self.stream.room.cut(0, n_rows), old)
        )
        pairs = layout.pairs(new, layout.shares(new, 0.0) / (n_rows - 1), old, writes)
        # Small problems are worth solving to more digits.
        precision = min(max(1e-11 * n_rows * pairs.n_slots, 1e-7), 2e-4)
        search = Search(*without_unused_columns(loss, pairs), precision)
        learner = float(self.totals[question.entry]) / (n_rows - 1) + question.penalty
        low, high = learner - search.high, learner - search.low
        return Bracket(learner, search.at_zero, low, low, high, high - low <= 1e-3 * search.at_zero)

    def _get_state(self) -> State:
        return {**super()._get_state(), "writes": np.concatenate(self.writes)}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        writes = np.array(state["writes"]).reshape(-1, 4)
        check_ids(writes[:, STORED], -1, self.written.n_rows)
        check_ids(writes[:, SLOT], 0, len(writes))
        check_ids(writes[:, GROUP], 0, self.layout.n_groups)
        self.writes = [writes]


# A sampled ledger keeps independent draws from a run's pairs, each pair as likely as its weight in
# the regret.
#
# A draw moves to step t with probability (the step's mass)/(all mass so far). As in RS-x, one clock
# on the scale of that total skips ahead to the next move.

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


@kernel(exact=True)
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


@kernel(exact=True)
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


@helper(inline=True)
def _pick(sums: Array, label: int, n: int, coin: float) -> int:
    target, low, high = (1.0 - coin) * sums[label, n], 0, n
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if sums[label, middle] < target else (low, middle)
    return low


# A rare, huge loss of the learner could outweigh the rest and yet never be drawn. So the draws
# count a loss only up to this cap, and the excess is summed from one pair of every row.
LOSS_CAP = 20.0


class SampledLedger(Stateful):
    """Each draw holds its two rows and the loss that the learner had on them at the time.

    The history keeps the draws as they stood at each entry, and the last set is the live one. An
    entry is solved only when it is read, so it costs the run next to nothing.
    """

    _fields = stored("rng", "clocks", "losses", "sums")
    _growing = ("losses", "sums")

    def __init__(self, layout: LedgerLayout, n_pairs: int, rng: np.random.Generator) -> None:
        self.layout, self.rng = layout, rng
        self.rows = RowStore(layout.width, layout.sparse)
        self.audit = np.full((layout.n_groups * layout.all_pairs, n_pairs), -1)
        self.clocks = np.zeros((PAIRS + 1, 2))
        self.pairs, self.losses = np.full((1, 2, n_pairs), -1), np.zeros((1, n_pairs))
        # Over the rows, each with its one pair: the mass, the loss, its excess, and that squared.
        self.sums = np.zeros((1, 4))
        self._n_kept = 0

    def add(self, loss: Objective, record: LedgerRecord) -> None:
        batch, partners, layout = record.batch, record.partners, self.layout
        stored, done, start = partners.stored, 0, 0
        slots = (partners.slots.copy(), partners.filled.copy())
        buffers = Buffers(np.empty((0, 0)), stored.y, stored.weight, *slots)
        masses, others = np.zeros(len(batch)), np.zeros(len(batch), np.int64)
        for count, stop in enumerate([*record.marks, len(batch)]):
            live = (self.clocks, self.pairs[-1], self.rows.n_rows, layout.two_classes)
            draws, span = Draws(*live, masses, others), ((start, stop), self.rng)
            if layout.all_pairs:
                new = (batch.y, batch.weight, int(batch.position[0]))
                has_moved = draw_from_all(draws, self.audit, *new, *span)
            else:
                plan = (buffers, partners.writes, done, (batch.y, record.shares, layout.by_class))
                has_moved, done = draw_from_buffer(draws, *plan, *span)
            if has_moved:
                self._keep_drawn(loss, record, others[start : stop if layout.all_pairs else start])
            if masses[start:stop].any():
                old = self.rows.rows() if layout.all_pairs else stored
                pairs = _one_pair_a_step(batch.cut(start, stop), old, others[start:stop])
                models = record.models._replace(starts=record.models.starts - start)
                self._add_to_sums(masses[start:stop], loss.of_steps(pairs, models))
            if self.rows.n_rows > 2 * self._n_kept + len(self.losses[-1]):
                kept, self.pairs, self.audit = self._tidied()
                self.rows.n_rows, self._n_kept = 0, len(kept)
                self.rows.append(kept)
            if count < len(record.marks):
                self.pairs, self.losses, self.sums = (
                    np.concatenate([sets, sets[-1:]])
                    for sets in (self.pairs, self.losses, self.sums)
                )
            start = stop

    def _add_to_sums(self, masses: Array, losses: Array) -> None:
        excess = masses * np.maximum(losses - LOSS_CAP, 0.0)
        terms = np.array([masses, masses * losses, excess, excess * excess])
        terms[:, 0] += self.sums[-1]
        self.sums[-1] = terms.cumsum(axis=1)[:, -1]  # in order, so that no cut shows

    def _keep_drawn(self, loss: Objective, record: LedgerRecord, others: Array) -> None:
        """Copy the rows that the draws and ``others`` point at, and note the new pairs' losses."""
        batch, pairs, first_id = record.batch, self.pairs[-1], self.rows.n_rows
        moved = np.flatnonzero(pairs[0] >= first_id)
        moved = moved[pairs[0, moved].argsort()]
        steps = pairs[0, moved] - first_id

        pointers = [(ids, ids >= first_id) for ids in (pairs, self.audit, others)]
        wanted = np.unique(np.concatenate([ids[is_new] for ids, is_new in pointers])) - first_id
        for ids, is_new in pointers:
            ids[is_new] = first_id + wanted.searchsorted(ids[is_new] - first_id)
        self.rows.append(batch.take(wanted[wanted < len(batch)]))
        slots = wanted[wanted >= len(batch)] - len(batch)
        partners = record.partners.stored.take(slots)
        if self.layout.rescaled:  # rows are told apart by position, and these differ from it
            partners.position = -1 - (batch.position[0] << 16) - slots
        self.rows.append(partners)

        models = record.models._replace(starts=steps.searchsorted(record.models.starts))
        drawn = _one_pair_a_step(batch.take(steps), self.rows.rows(), pairs[1, moved])
        self.losses[-1, moved] = np.minimum(loss.of_steps(drawn, models), LOSS_CAP)

    def _tidied(self) -> tuple[Batch, Array, Array]:
        """Each row in use once, in the order of the stream, and the ids that then point at them."""
        is_used = np.zeros(self.rows.n_rows + 1, bool)  # the last is for the id -1
        is_used[self.pairs], is_used[self.audit] = True, True
        used = np.flatnonzero(is_used[:-1])
        positions = self.rows.room.position[used]
        _, firsts, places = np.unique(positions, return_index=True, return_inverse=True)
        renamed = np.full(len(is_used), -1)
        renamed[used] = places
        return self.rows.room.take(used[firsts]), renamed[self.pairs], renamed[self.audit]

    def bracket(self, loss: Objective, question: Question) -> Bracket:
        n_steps, delta = question.n_rows - 1, question.delta
        mass, by_rows, excess, squares = (self.sums[question.entry] / n_steps).tolist()
        if not mass:
            return Bracket(0.0, 0.0, 0.0, 0.0, 0.0, True)
        own = mass * self.losses[question.entry] + excess + question.penalty
        new, old = (self.rows.room.take(ids) for ids in self.pairs[question.entry])
        new.X, old.X, n_pairs = question.in_ball(new.X), question.in_ball(old.X), len(own)
        every = np.arange(n_pairs)
        loss, drawn = without_unused_columns(loss, _one_pair_a_step(new, old, every))
        new.X, old.X = drawn.X, drawn.B

        def search_on(part: Array) -> Search:
            pairs = _one_pair_a_step(new.take(part), old, part)
            return Search(loss, pairs._replace(shares=pairs.shares * mass / len(part)), 2 / n_pairs)

        def losses_of(model: Array) -> Array:
            penalty = loss.alpha / 2 * (model @ model)
            return np.asarray(mass * loss.of_steps(drawn, fixed(model)) + penalty)

        def margin(values: Array, delta: float) -> float:
            """The normal error of a mean, plus Bernstein's term for values too rare to be drawn."""
            error = math.sqrt(values.var(ddof=1) / n_pairs + squares / n_steps)
            return float(-ndtri(delta) * error - math.log(delta) * np.ptp(values) / (3 * n_pairs))

        # The best model on these pairs has fitted them, and so overstates the regret. One that
        # was fitted to the other half of them understates it.
        whole, halves = search_on(every), (every[::2], every[1::2])
        fitted, held_out = losses_of(whole.best), np.empty(n_pairs)
        for half, other in (halves, halves[::-1]):
            held_out[half] = losses_of(search_on(other).best)[half]
        at_zero, learner = losses_of(np.zeros(loss.n_parameters)), float(own.mean())
        low = max(
            learner - its.mean() - margin(own - its, delta / 2) for its in (held_out, at_zero)
        )
        high = learner + min(margin(own - fitted, delta) - whole.low, margin(own, delta))
        # In a regular problem the first errs by half as much as the second. Pairs on which a half
        # is wildly wrong, through a column that it hardly saw, say nothing of that error.
        best = (2 * fitted.mean() + held_out.clip(max=fitted.max()).mean()) / 3
        regret = float(np.clip(learner - min(best, at_zero.mean()), low, high))
        is_close = whole.high - whole.low <= 10 * whole.at_zero / n_pairs
        # A long stream has more rows than there are draws, and so tells the learner's loss better.
        learner = by_rows + question.penalty if n_steps > n_pairs else learner
        return Bracket(learner, whole.at_zero, regret, float(low), high, is_close)

    def _get_state(self) -> State:
        rows, pairs, audit = self._tidied()
        return {**super()._get_state(), "rows": batch_state(rows), "pairs": pairs, "audit": audit}

    def _set_state(self, state: State) -> None:
        n_pairs = self.losses.shape[1]
        super()._set_state(state)
        self.rows._set_state(state["rows"])
        self.pairs = np.array(state["pairs"]).reshape(len(self.sums), 2, n_pairs)
        self.audit = np.array(state["audit"]).reshape(self.audit.shape)
        self._n_kept = self.rows.n_rows
        check_ids(self.pairs[self.sums[:, 0] != 0], 0, self.rows.n_rows)
        check_ids(np.append(self.pairs, self.audit), -1, self.rows.n_rows)
        if not (np.isfinite(self.clocks).all() and (self.clocks[:, 1] >= self.clocks[:, 0]).all()):
            raise ValueError("the saved tracker's clocks are behind its stream")


def _one_pair_a_step(new: Batch, old: Batch, ids: Array) -> RunPairs:
    """Row t of ``new`` with row ``ids[t]`` of ``old``, at weight 1."""
    writes, ones = as_writes(np.arange(len(ids)) - 1, 0, 0, ids), np.ones(max(len(new), len(old)))
    return RunPairs(new.X, new.y, ones[: len(new)], old.X, old.y, ones, writes, 1, 1, False)
