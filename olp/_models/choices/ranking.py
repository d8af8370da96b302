"""What a model is asked: scores, the best items, similar items, and the reasons."""

from typing import Any

import numpy as np

from olp._base.types import Array
from olp._models.choices import records as r
from olp._models.choices.keyed import BLANK, slots_of
from olp._models.choices.model import CALLS, ChoiceModel
from olp._models.choices.score import pair_key, score_items

MOST_SCORED = 20_000  # a larger catalogue is searched through a short list,
MOST_FROM_A_LIST = 100  # unless more items than this are wanted
_N_MOST_POPULAR = 256  # on that list, beside 8 for each that is wanted or excluded
_N_LATEST = 64  # choices, and new items
_N_LEADS = 10  # its best items, whose neighbours join it
_LEAST_GAINS = np.array([0, 0, 0, 0, 0.5])  # for a reason; a small gain from factors may be noise
_NO_WORDS = np.empty((0, r.N_WORDS), np.uint16)

# Fixed, since learned weights say what is chosen next, which need not be what is alike.
_SIMILARITY = np.zeros(r.N_FEATURES)
_SIMILARITY[[r.LIFT, r.LIKED, r.DOT]] = 0.5, 0.5, 1.0


class Ranking:
    """One user's view of the items at one time. Items are given by their slots."""

    def __init__(self, model: ChoiceModel, user: int, time: float | None = None) -> None:
        self._model, self._slot = model, int(user)
        self._user = model.memory.users.rows[user : user + 1]
        self._time = float(model.totals["time"] if time is None else time)
        self._context = np.zeros(1, r.CONTEXT)

    def _scored(self, slots: Array, words: Array | None, blocks: Array) -> Array:
        scores = np.empty(len(slots))
        asked = np.array(slots, np.int64), _NO_WORDS if words is None else words.copy(), scores
        whose = self._model.memory, self._user, self._slot, self._time
        arguments = *whose, asked, self._context, blocks
        CALLS.prepared(score_items, arguments)(*arguments)
        return scores

    def scores(self, slots: Array, words: Array | None = None) -> Array:
        """Where a row of ``words`` has any, they stand for the item's own."""
        return self._scored(slots, words, np.zeros(1, r.SCORED))

    def features(self, slots: Array, words: Array | None = None) -> Array:
        blocks = np.zeros(len(slots) // r.BLOCK + 1, r.SCORED)
        self._scored(slots, words, blocks)
        return blocks["features"].transpose(0, 2, 1).reshape(-1, r.N_FEATURES)[: len(slots)]

    def top(self, k: int, excluded: Array) -> tuple[Array, Array]:
        """The best items of the catalogue, and their scores."""
        n_items = len(self._model.ids) - 1
        if n_items > MOST_SCORED and k <= MOST_FROM_A_LIST:
            slots, scores = self._from_short_list(k, np.append(excluded, BLANK))
            if len(slots) >= 4 * k:
                return _best(slots, scores, k)
        slots = _others(np.arange(1, n_items + 1), excluded)
        return _best(slots, self.scores(slots), k)

    def _from_short_list(self, k: int, excluded: Array) -> tuple[Array, Array]:
        """Each part of the score names the items that it could raise to the top.

        Factors have no list. But items that are alike in them tend to be each other's neighbours.
        """
        totals, user, n_slots = self._model.totals, self._user[0], len(self._model.ids)
        neighbours = self._model.memory.items.rows["neighbours"]
        n_popular = min(_N_MOST_POPULAR + 8 * (k + len(excluded)), r.N_POPULAR)
        standings = np.where(totals["popular"], totals["standings"], -np.inf)
        lists = (
            totals["popular"][np.argpartition(standings, -n_popular)[-n_popular:]],
            totals["buffer"].take(totals["n_choices"] - np.arange(1, _N_LATEST), mode="wrap"),
            np.arange(max(n_slots - _N_LATEST, 1), n_slots),
            user["recent"],
            user["favourites"],
            neighbours[user["recent"][: r.N_CONTEXT]].ravel(),
        )
        slots = _others(np.concatenate(lists), excluded)
        scores = self.scores(slots)
        leads = slots[best_places(scores, max(k, _N_LEADS))]
        more = _others(neighbours[leads].ravel(), np.append(slots, excluded))
        return np.append(slots, more), np.append(scores, self.scores(more))

    def reasons(self, slots: Array, words: Array | None = None) -> list[str]:
        """For each item, the part of its score that raises it most above a commonly chosen one."""
        items, totals = self._model.memory.items.rows, self._model.totals
        buffered = totals["buffer"][: max(totals["n_choices"], 1)]
        usual = self.features(buffered[:: len(buffered) // _N_MOST_POPULAR + 1]).mean(axis=0)
        usual[r.OWN :] = 0
        gaps = self.features(slots, words) - usual
        gains = gaps * self._context["weights"]
        parts = np.column_stack([gains[:, part].sum(axis=1) for part in r.PARTS.values()])
        parts[parts <= _LEAST_GAINS] = -np.inf
        is_popular = gaps[:, r.COUNT : r.AGE].sum(axis=1) >= -1e-4
        parts[~is_popular, 0] = -np.inf
        names = np.array(list(r.PARTS))[parts.argmax(axis=1)]
        own_words = items["words"][slots]
        words = own_words if words is None else np.where(words[:, :1], words, own_words)
        plain = np.where(is_popular, "popular now", "nothing stands out")
        plain[items["n_choices"][slots] == 0] = "new"
        found = map(self._personal_reason, names, slots.tolist(), words)
        return [reason or other for reason, other in zip(found, plain.tolist(), strict=True)]

    def _personal_reason(self, part: str, slot: int, words: Array) -> str | None:
        memory, context = self._model.memory, self._context[0]
        items = memory.items.rows
        if part == "repeats":
            pair = slots_of(memory.pairs, np.array([pair_key(self._slot, slot)]))[0]
            count = int(memory.pairs.rows["count"][pair])
            return "chosen before" if count == 1 else f"chosen {count:,} times before"
        if part == "neighbours":
            text, ties = "often chosen with", (context["neighbours"] == slot) * context["links"]
        elif part == "words":
            text, ties = "described like", np.isin(context["words"], words[words != 0])
        else:
            text, ties = "suits those who chose", items["factors"][context["items"]]
            ties = ties * items["factors"][slot]
        strengths = ties.sum(axis=1) * context["shares"][:, -1] * (context["items"] != slot)
        if part == "popularity" or strengths.max() <= 0:
            return None
        return f"{text} {self._model.ids[context['items'][strengths.argmax()]]}"


class Likeness(Ranking):
    """The view of a user who has chosen just one item, by neighbours, words and factors alone."""

    def __init__(self, model: ChoiceModel, item: int) -> None:
        super().__init__(model, BLANK)
        self._user = np.zeros(1, r.USER)
        self._user["n_recent"], self._user["recent"][0, 0] = 1, item

    def scores(self, slots: Array, words: Array | None = None) -> Array:
        pieces = np.array_split(slots, len(slots) // 2**14 + 1)
        return np.concatenate([(self.features(p) * _SIMILARITY).sum(axis=1) for p in pieces])

    def _from_short_list(self, k: int, excluded: Array) -> tuple[Array, Array]:
        """An item that has few neighbours is found alike by its words, which have no list."""
        item = self._model.memory.items.rows[self._user["recent"][0, 0]]
        if item["words"][0] and not item["neighbours"].all():
            return np.empty(0, np.int64), np.empty(0)
        return super()._from_short_list(k, excluded)


def best_places(scores: Array, k: int) -> Array:
    """Of the k highest scores, best first. Of equal ones, the earlier comes first."""
    least = np.partition(scores, -k)[-k] if len(scores) > k else -np.inf
    places = np.flatnonzero(scores >= least)
    return places[np.argsort(-scores[places], kind="stable")[:k]]


def _best(slots: Array, scores: Array, k: int) -> tuple[Array, Array]:
    places = best_places(scores, k)
    return slots[places], scores[places]


def _others(slots: Any, excluded: Array) -> Array:
    """The distinct slots that are not excluded, in order."""
    # Sorted, an excluded slot comes just before its copies. NumPy's setdiff1d is far slower.
    marked = np.sort(np.concatenate([2 * excluded, 2 * slots.astype(np.int64) + 1, [-1]]))
    return np.asarray(marked[1:][(marked[1:] & 1 == 1) & (marked[1:] > marked[:-1] + 1)] >> 1)
