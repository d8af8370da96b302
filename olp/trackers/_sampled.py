"""The regret on a fixed number of pairs, drawn from those that count."""

import math

import numpy as np
from scipy.special import ndtri

from olp._batch import Batch, take_rows
from olp._kernels.pair_sampling import MASS, PAIRS, Draws, draw_from_all, draw_from_buffer
from olp._kernels.replay import Pairs
from olp._kernels.rows import Rows
from olp._kernels.slots import Buffers
from olp._state import State
from olp._types import Array
from olp.buffers._store import RowStore, batch_state
from olp.trackers._comparator import Loss, Search, fixed, without_unused_columns
from olp.trackers._ledger import Bracket, Layout, Ledger, Question, Record, as_writes, check_ids


class SampledLedger(Ledger):
    """Each draw holds its two rows and the loss that the learner had on them at the time.

    The history keeps the draws as they stood at each entry, and the last set is the live one. An
    entry is solved only when it is read, so it costs the run next to nothing.
    """

    _fields = ("rng", "clocks", "losses", "masses")
    _growing = ("losses", "masses")

    def __init__(self, layout: Layout, n_pairs: int, rng: np.random.Generator) -> None:
        self.layout, self.rng = layout, rng
        self.rows = RowStore(layout.width, layout.sparse)
        self.audit = np.full((layout.n_groups * layout.all_pairs, n_pairs), -1)
        self.clocks = np.zeros((PAIRS + 1, 2))
        self.pairs = np.full((1, 2, n_pairs), -1)
        self.losses, self.masses = np.zeros((1, n_pairs)), np.zeros(1)
        self._n_kept = 0

    def add(self, loss: Loss, record: Record) -> None:
        batch, partners, layout = record.batch, record.partners, self.layout
        stored, done, start = partners.stored, 0, 0
        slots = (partners.slots.copy(), partners.filled.copy())
        buffers = Buffers(np.empty((0, 0)), stored.y, stored.weight, *slots)
        for count, stop in enumerate([*record.marks, len(batch)]):
            draws = Draws(self.clocks, self.pairs[-1], self.rows.n_rows, layout.two_classes)
            span = (start, stop, self.rng)
            if layout.all_pairs:
                new = (batch.y, batch.weight, int(batch.position[0]))
                has_moved = draw_from_all(draws, self.audit, *new, *span)
            else:
                plan = (buffers, partners.writes, done, layout.by_class)
                has_moved, done = draw_from_buffer(draws, *plan, batch.y, record.shares, *span)
            if has_moved:
                self._keep_drawn(loss, record)
            self.masses[-1], start = self.clocks[PAIRS, MASS], stop
            if count < len(record.marks):
                self.pairs, self.losses, self.masses = (
                    np.concatenate([sets, sets[-1:]])
                    for sets in (self.pairs, self.losses, self.masses)
                )

    def _keep_drawn(self, loss: Loss, record: Record) -> None:
        """Copy the rows that the draws now point at, and note the learner's loss on new pairs."""
        batch, pairs, first_id = record.batch, self.pairs[-1], self.rows.n_rows
        moved = np.flatnonzero(pairs[0] >= first_id)
        moved = moved[pairs[0, moved].argsort()]
        steps = pairs[0, moved] - first_id

        ids = np.concatenate([pairs, self.audit])
        is_new = ids >= first_id
        wanted, places = np.unique(ids[is_new] - first_id, return_inverse=True)
        ids[is_new] = first_id + places
        pairs[:], self.audit[:] = ids[:2], ids[2:]
        self.rows.append(batch.take(wanted[wanted < len(batch)]))
        slots = wanted[wanted >= len(batch)] - len(batch)
        partners = record.partners.stored.take(slots)
        if self.layout.rescaled:  # rows are told apart by position, and these differ from it
            partners.position = -1 - (batch.position[0] << 16) - slots
        self.rows.append(partners)

        rows = self.rows.rows()
        models = record.models._replace(starts=steps.searchsorted(record.models.starts))
        drawn = _one_pair_a_step(rows.X, rows.y, pairs[:, moved])
        self.losses[-1, moved] = loss.of_steps(drawn, models)
        if self.rows.n_rows > 2 * self._n_kept + len(self.losses[-1]):
            kept, self.pairs, self.audit = self._tidied()
            self.rows.n_rows, self._n_kept = 0, len(kept)
            self.rows.append(kept)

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

    def bracket(self, loss: Loss, question: Question) -> Bracket:
        mass = float(self.masses[question.entry]) / (question.n_rows - 1)
        if not mass:
            return Bracket(0.0, 0.0, 0.0, 0.0, 0.0, True)
        own = mass * self.losses[question.entry] + question.penalty
        rows, n_pairs = self.rows.room.take(self.pairs[question.entry].ravel()), len(own)
        ids = np.arange(2 * n_pairs).reshape(2, n_pairs)
        drawn = _one_pair_a_step(question.in_ball(rows.X), rows.y, ids)
        loss, drawn = without_unused_columns(loss, drawn)

        def search_on(part: slice) -> Search:
            some = _one_pair_a_step(drawn.B, drawn.By, ids[:, part])
            return Search(loss, some._replace(shares=some.shares * mass / len(some.y)), 2 / n_pairs)

        def losses_of(model: Array) -> Array:
            return mass * loss.of_steps(drawn, fixed(model)) + loss.alpha / 2 * (model @ model)

        # The best model on these pairs has fitted them, and so overstates the regret. One that
        # was fitted to the other half of them understates it.
        whole, halves = search_on(slice(None)), (slice(0, None, 2), slice(1, None, 2))
        fitted, held_out = own - losses_of(whole.best), np.empty(n_pairs)
        for half, other in (halves, halves[::-1]):
            held_out[half] = (own - losses_of(search_on(other).best))[half]
        at_zero = own - losses_of(np.zeros(loss.n_parameters))
        delta, learner = question.delta, float(own.mean())
        low = max(gaps.mean() - _margin(gaps, delta / 2) for gaps in (held_out, at_zero))
        high = learner - whole.low + _margin(fitted, delta)
        high = min(high, learner + _margin(own, delta))
        # In a regular problem the first errs by half as much as the second.
        guess = max((2 * fitted.mean() + held_out.mean()) / 3, at_zero.mean())
        is_close = whole.high - whole.low <= 10 * whole.at_zero / n_pairs
        return Bracket(learner, whole.at_zero, float(min(guess, high)), float(low), high, is_close)

    def _get_state(self) -> State:
        rows, pairs, audit = self._tidied()
        return {**super()._get_state(), "rows": batch_state(rows), "pairs": pairs, "audit": audit}

    def _set_state(self, state: State) -> None:
        n_pairs = self.losses.shape[1]
        super()._set_state(state)
        self.rows._set_state(state["rows"])
        self.pairs = np.array(state["pairs"]).reshape(len(self.masses), 2, n_pairs)
        self.audit = np.array(state["audit"]).reshape(self.audit.shape)
        self._n_kept = self.rows.n_rows
        check_ids(self.pairs[self.masses > 0], 0, self.rows.n_rows)
        check_ids(np.append(self.pairs, self.audit), -1, self.rows.n_rows)
        if not (np.isfinite(self.clocks).all() and (self.clocks[:, 1] >= self.clocks[:, 0]).all()):
            raise ValueError("the saved tracker's clocks are behind its stream")


def _one_pair_a_step(X: Rows, y: Array, ids: Array) -> Pairs:
    steps = np.arange(ids.shape[1])
    new = (take_rows(X, ids[0]), y[ids[0]], np.ones(len(steps)))
    return Pairs(*new, X, y, np.ones(len(y)), as_writes(steps - 1, 0, 0, ids[1]), 1, 1, False)


def _margin(values: Array, delta: float) -> float:
    """The normal error of a mean, plus Bernstein's term for values too rare to be drawn."""
    spread = -ndtri(delta) * values.std(ddof=1) / math.sqrt(len(values))
    return float(spread - math.log(delta) * np.ptp(values) / (3 * len(values)))
