"""The recommender's model: its tables, how they grow and forget, and its state."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from olp._base.jit import DirectCalls
from olp._base.state import State
from olp._base.types import Array
from olp._models.choices import records as r
from olp._models.choices.counting import ITEMS, NONE, PAIRS, USERS, learn
from olp._models.choices.keyed import (
    BLANK,
    from_fields,
    in_use,
    keep,
    keyed,
    new_slots,
    still_active,
    to_fields,
)
from olp._models.choices.reading import restored_id, stored_id
from olp._models.choices.records import Choices, Memory
from olp._models.choices.score import pair_key
from olp.buffers._policy import BufferPolicy, Unbounded
from olp.buffers._reservoir import Sampler

PAIRS_EACH = 32  # the limit on pairs, for each user and each item of their limits
UNTIMED_STEP = 60.0  # the seconds from row to row, in a log that has no time
_FIRST_CAPACITY = 4096
_TABLES = {"users": r.USER, "items": r.ITEM, "pairs": r.PAIR}
_SINGLES = {"totals": r.TOTALS, "context": r.CONTEXT, "basket": r.BASKET}
# numba would take a millisecond to work out the types of these records, at every call.
CALLS = DirectCalls()


class ChoiceModel:
    """``ids`` has each slot's item, as it was first given. Users are known only by their keys."""

    def __init__(
        self, policy: BufferPolicy, max_users: int, max_items: int, is_timed: bool, seed: int
    ) -> None:
        if isinstance(policy, Unbounded):
            raise ValueError("A recommender's buffer is bounded, so its policy cannot be 'all'.")
        self.sampler = Sampler(policy, r.BUFFER_SIZE, np.random.default_rng(seed))
        self.ids: list[Any] = [None]
        records = {name: np.zeros(1, kind) for name, kind in (_TABLES | _SINGLES).items()}
        totals = records["totals"][0]
        totals["seed"], totals["is_timed"] = self.sampler.rng.integers(2**60), is_timed
        totals["limits"] = max_users, max_items, min(PAIRS_EACH * (max_users + max_items), 2**30)
        # A first guess, which ranks sensibly until there has been time to learn.
        weights = totals["weights"][r.SHARED]
        weights[r.COUNT : r.AGE] = weights[r.NEAR : r.LIFT] = 0.2
        totals["weights"][r.STRANGER, r.COUNT : r.AGE] = 0.2
        weights[r.LIKED], weights[r.DOT] = 0.5, 1
        self._hold(records, np.zeros(r.N_ENTRIES // r.BLOCK, r.SCORED))

    def _hold(self, records: dict[str, Array], scored: Array) -> None:
        users, items, pairs = (
            keyed(records[name], min(max(len(records[name]) * 9 // 8, _FIRST_CAPACITY), limit))
            for name, limit in zip(_TABLES, records["totals"]["limits"][0].tolist(), strict=True)
        )
        totals, context, basket = (records[name] for name in _SINGLES)
        nearness, liking = _nearness(len(items.rows)), np.zeros(r.N_WORD_KEYS, np.float32)
        self.memory = Memory(users, items, pairs, totals, context, basket, scored, nearness, liking)

    @property
    def totals(self) -> Any:
        return self.memory.totals[0]

    def learn(self, choices: Choices, ids: Mapping[int, Any]) -> None:
        """``ids`` has the item for each key. Either all weights are 0, or none is."""
        n_rows, writes = len(choices.items), np.empty((0, 3), np.int64)
        if choices.weights.any():
            rows, places, sources = self.sampler.plan(np.arange(n_rows))
            sources = np.full(len(rows), -1) if sources is None else sources
            writes = np.column_stack([rows, places, sources]).astype(np.int64)
        if not self.totals["is_timed"]:
            steps = self.totals["n_choices"] + np.arange(n_rows)
            choices = choices._replace(times=UNTIMED_STEP * steps)
        row = 0
        while row < n_rows:
            arguments = self.memory, choices, writes[np.searchsorted(writes[:, 0], row) :], row
            row, full = CALLS.prepared(learn, arguments)(*arguments)
            self.ids += map(ids.get, in_use(self.memory.items)["key"][len(self.ids) :].tolist())
            if full != NONE:
                self._make_room(full)

    def _make_room(self, full: int) -> None:
        name = Memory._fields[full]
        rows, limit = getattr(self.memory, name).rows, int(self.totals["limits"][full])
        if len(rows) > limit:
            self._forget(full)
            return
        grown: dict[str, Any] = {name: keyed(rows, min(4 * (len(rows) - 1), limit))}
        if full == ITEMS:
            grown["nearness"] = _nearness(len(grown[name].rows))
        self.memory = self.memory._replace(**grown)

    def _forget(self, full: int) -> None:
        """Many give way at once, so one sweep mends what named them, and kernels need no test."""
        memory = self.memory
        tables = memory.users, memory.items, memory.pairs
        kept = [np.ones(table.size[0], bool) for table in tables]
        kept[full] = still_active(tables[full])
        keys = in_use(memory.pairs)["key"]
        users, items = new_slots(kept[USERS])[keys >> 31], new_slots(kept[ITEMS])[keys & 2**31 - 1]
        keys[:] = pair_key(users, items)
        kept[PAIRS][1:] &= ((users != BLANK) & (items != BLANK))[1:]
        keep(memory.pairs, kept[PAIRS])
        if full == USERS:
            keep(memory.users, kept[USERS])
            self.totals["log_activity"] = np.log1p(in_use(memory.users)["activity"]).sum()
        elif full == ITEMS:
            self._forget_items(kept[ITEMS])
        memory.context[:] = memory.basket[:] = 0  # the kernel has closed the basket

    def _forget_items(self, is_kept: Array) -> None:
        memory, totals, slots = self.memory, self.totals, new_slots(is_kept).astype(np.uint32)
        leaving = in_use(memory.items)["words"][~is_kept]
        np.subtract.at(totals["word_counts"], leaving[leaving != 0], 1)
        totals["word_logs"] = np.log1p(totals["word_counts"])
        totals["n_described"] -= np.count_nonzero(in_use(memory.items)["description"][~is_kept])
        keep(memory.items, is_kept)
        self.ids = [self.ids[slot] for slot in np.flatnonzero(is_kept).tolist()]
        users, items = in_use(memory.users), in_use(memory.items)
        for named in _lists_of_items(users, items, memory.totals):
            named[:] = slots[named]
        for name in ("links", "follows"):
            items[name] *= items["neighbours"] != BLANK
        totals["standings"] *= totals["popular"] != BLANK
        recent = users["recent"]
        recent[:] = np.take_along_axis(recent, np.argsort(recent == BLANK, kind="stable"), axis=1)
        users["n_recent"] = np.count_nonzero(recent, axis=1)

    def get_state(self) -> State:
        memory = self.memory
        state = {name: to_fields(in_use(getattr(memory, name))) for name in _TABLES}
        state |= {name: to_fields(getattr(memory, name)) for name in (*_SINGLES, "scored")}
        return {
            **state,
            "ids": list(map(stored_id, self.ids)),
            "sampler": self.sampler._get_state(),
        }

    def set_state(self, state: State) -> None:
        records = {name: from_fields(state[name], kind) for name, kind in _TABLES.items()}
        records |= {name: from_fields(state[name], kind, 1) for name, kind in _SINGLES.items()}
        is_same = np.array_equal(records["totals"]["limits"], self.memory.totals["limits"])
        if not (is_same and _is_sound(records) and len(state["ids"]) == len(records["items"])):
            raise ValueError("the recommender's tables do not fit each other")
        self.sampler._set_state(state["sampler"])
        self.ids = list(map(restored_id, state["ids"]))
        self._hold(records, from_fields(state["scored"], r.SCORED, len(self.memory.scored)))


def _nearness(n_items: int) -> Array:
    return np.zeros((max(n_items, r.N_NEIGHBOURS), r.N_SPANS))


def _lists_of_items(users: Array, items: Array, totals: Array) -> list[Array]:
    lists = users["recent"], users["favourites"], items["neighbours"]
    return [*lists, totals["popular"], totals["buffer"]]


def _is_sound(records: dict[str, Array]) -> bool:
    """Whether all that kernels use as an index is in range."""
    users, items, pairs, totals, context, basket = records.values()
    lists = *_lists_of_items(users, items, totals), context["items"], basket["items"]
    limits = [
        *((named, len(items) - 1) for named in lists),
        (np.array([len(users), len(items), len(pairs)]) - 1, totals["limits"]),
        (users["n_recent"], r.N_RECENT),
        (pairs["key"] >> 31, len(users) - 1),
        (pairs["key"] & 2**31 - 1, len(items) - 1),
        (totals["n_choices"], 2**54),
        (totals["basket_size"], r.MAX_BASKET),
        (context["length"], r.N_CONTEXT),
        (context["situation"], r.N_SITUATIONS - 1),
        (context["neighbours"], max(len(items), r.N_NEIGHBOURS) - 1),
        (basket["n_choices"], r.MAX_BASKET),
        (basket["n_rivals"], r.MAX_RIVALS),
        (basket["n_entries"], r.MAX_RIVALS + (basket["n_choices"][0] or r.MAX_BASKET)),
    ]
    return all(((values >= 0) & (values <= limit)).all() for values, limit in limits)
