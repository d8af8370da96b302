"""An item's score for a user: a weighted sum of the features that ``records`` lists.

``set_context`` copies what matters of the user, and ``spread`` lays it out by item and word.
Then ``gather`` reads one item's counts, and ``finish`` makes features of a block of those.
"""

import math
from typing import Any

import numpy as np

from olp._base import intrinsics as lanes
from olp._base.intrinsics import prefetch
from olp._base.jit import helper, int64, kernel, unsigned
from olp._base.types import Array
from olp._models.choices import records as r
from olp._models.choices.keyed import find, first_place
from olp._models.choices.records import BLOCK, N_SPANS, Memory

f4: Any = np.float32  # any float64 among these would halve the width of a vector
ZERO, ONE = f4(0), f4(1)

SESSION = 600.0  # seconds of quiet after which a user counts as coming back
LATELY = f4(0.15)  # OWN_LATELY fades by this rate with each basket
PRIOR_LINKS, PRIOR_FOLLOWS = f4(30), f4(5)  # so that an item with few links says little
# The sizes at which a feature's logarithm bends, as their inverses.
COUNT_SCALE, NEAR_SCALE, LIFT_SCALE, SHARE_SCALE = f4(2), f4(400), f4(300), f4(20)
FOLLOW_SCALE = f4(100)

# [length − 1, item, span]: each item's share of a context. Links have none in the first span.
_POWERS = np.power(r.SPANS, np.arange(r.N_CONTEXT)[:, None])
_SHARES = _POWERS / np.cumsum(_POWERS, axis=0)[:, None] * (np.arange(N_SPANS) > 0)


@helper(lean=True)
def log1p(x: Any) -> Any:
    """ln(1 + x) to five places. The library's would be called for each value of a vector."""
    bits = f4(ONE + x).view(np.int32)
    exponent = np.int32(bits - np.int32(0x3F2AAAAB)) >> 23  # which leaves from 2/3 to 4/3
    rest = np.int32(bits - (exponent << 23)).view(np.float32)
    s = (rest - ONE) / (rest + ONE)
    return f4(exponent) * f4(math.log(2)) + s * (f4(2) + s * s * (f4(2 / 3) + s * s * f4(0.41)))


@helper(lean=True)
def fade(age: Any) -> Any:
    """exp(−age) to five places, likewise. A negative age counts as 0."""
    y = min(max(age, ZERO), f4(40)) * f4(1 / 32)
    p = ONE / (ONE + y * (ONE + y * (f4(1 / 2) + y * (f4(1 / 6) + y * f4(1 / 24)))))
    for _ in range(5):
        p *= p
    return p


@helper(lean=True)
def pair_key(user: Any, item: Any) -> Any:
    return user << 31 | item


@helper(lean=True)
def situation_of(n_items: int, pause: float) -> int:
    """A stranger; four lengths of history within a session; three for a user who comes back."""
    if n_items == 0:
        return r.STRANGER
    if pause < SESSION:
        return 1 + (n_items > 1) + (n_items > 4) + (n_items > 30)
    return 5 + (n_items > 30) + (n_items > 100)


@helper(lean=True)
def age_of(item: Any, tick: float) -> Any:
    return f4((tick - item["first_tick"]) * 1e-3) * min(item["n_choices"], ONE)


@helper(lean=True)
def fetch(item: Any, n_lines: int) -> None:
    """Start to load the first cache lines of a record. Waiting for them is most of the time."""
    for line in range(n_lines):
        prefetch(item["counts"], 16 * line - 6)


@helper(lean=True, inline=False)
def set_context(context: Any, user: Any, slot: int, time: float, items: Array, totals: Any) -> None:
    length = context["length"] = min(user["n_recent"], r.N_CONTEXT)
    for k in range(length):
        fetch(items[user["recent"][k]], int64(9))
    context["user"], context["time"], context["tick"] = slot, time, totals["tick"]
    context["n_baskets"], context["n_items"] = user["n_baskets"], user["n_items"]
    context["is_timed"] = totals["is_timed"]
    context["log_described"] = log1p(f4(totals["n_described"] + 1))
    situation = context["situation"] = situation_of(user["n_items"], time - user["time"])
    for f in range(r.N_FEATURES):
        shared = totals["weights"][r.SHARED, f] * f4(situation != r.STRANGER)
        context["weights"][f] = shared + totals["weights"][situation, f]
    for f in range(r.N_FACTORS):
        context["taste"][f] = 0
    fame = age = ZERO
    for k in range(length):
        context["items"][k] = user["recent"][k]
        item = items[user["recent"][k]]
        for s in range(N_SPANS):
            context["shares"][k, s] = _SHARES[length - 1, k, s]
        scale = NEAR_SCALE / (item["linked"] + PRIOR_LINKS)
        for j in range(r.N_NEIGHBOURS):
            # An empty place adds 0 somewhere. All to one slot, each would wait for the last.
            context["neighbours"][k, j] = item["neighbours"][j] or np.uint32(j)
            context["links"][k, j] = scale * item["links"][j]
        for j in range(r.N_WORDS):
            context["words"][k, j] = item["words"][j]
        share = f4(context["shares"][k, r.TASTE_SPAN])
        fame += share * log1p(COUNT_SCALE * item["counts"][r.N_HORIZONS - 1])
        age += share * age_of(item, totals["tick"])
        root = math.sqrt(share)  # so that a taste is as long as one item's factors
        for f in range(r.N_FACTORS):
            context["taste"][f] += root * item["factors"][f]
    context["fame"], context["age"] = fame, age
    follows, total = items[user["recent"][0]]["follows"], PRIOR_FOLLOWS
    for j in range(r.N_NEIGHBOURS):
        total += follows[j]
    for j in range(r.N_NEIGHBOURS):
        context["follows"][j] = FOLLOW_SCALE * follows[j] / total


@helper(lean=True, inline=False)
def spread(context: Any, nearness: Array, liking: Array) -> None:
    for k in range(context["length"]):
        shares = lanes.load(context["shares"], k * N_SPANS)
        for j in range(r.N_NEIGHBOURS):
            at = context["neighbours"][k, j] * N_SPANS
            link = lanes.spread(np.float64(context["links"][k, j]))
            lanes.store(nearness, at, lanes.add_product(lanes.load(nearness, at), shares, link))
        for j in range(r.N_WORDS):
            if not context["words"][k, j]:
                break
            liking[context["words"][k, j]] += f4(context["shares"][k, r.TASTE_SPAN])
    for j in range(r.N_NEIGHBOURS if context["length"] else 0):
        nearness[context["neighbours"][0, j], 0] += context["follows"][j]


@helper(lean=True, inline=False)
def clear(context: Any, nearness: Array, liking: Array) -> None:
    for k in range(context["length"]):
        for j in range(r.N_NEIGHBOURS):
            lanes.store(nearness, context["neighbours"][k, j] * N_SPANS, lanes.spread(0.0))
        for j in range(r.N_WORDS):
            liking[context["words"][k, j]] = 0


@helper(lean=True)
def expect(memory: Memory, user: int, slot: int) -> None:
    """Start to load what ``gather`` will read."""
    fetch(memory.items.rows[unsigned(slot)], int64(4))
    prefetch(memory.pairs.places, first_place(memory.pairs.places, pair_key(user, slot)))


@helper(lean=True)
def liked(words: Any, context: Any, totals: Any, liking: Array) -> Any:
    found, whole = ZERO, f4(1e-3)
    for j in range(r.N_WORDS):
        if not words[j]:
            break
        rarity = max(context["log_described"] - totals["word_logs"][words[j]], f4(0.05))
        found += rarity * liking[words[j]]
        whole += rarity
    return SHARE_SCALE * found / whole


@helper(lean=True)
def gather(memory: Memory, context: Any, slot: int, block: Any, entry: int) -> None:
    item, x, k = memory.items.rows[unsigned(slot)], block["features"], entry & (BLOCK - 1)
    pair = memory.pairs.rows[unsigned(find(memory.pairs, pair_key(context["user"], slot)))]
    block["idle"][0, k] = context["time"] - item["time"]
    block["idle"][1, k] = context["tick"] - item["tick"]
    block["linked"][k] = item["linked"]
    for h in range(r.N_HORIZONS):
        x[r.COUNT + h, k] = item["counts"][h]
    x[r.AGE, k] = age_of(item, context["tick"])
    x[r.OWN_COUNT, k], x[r.OWN_LATELY, k] = pair["count"], pair["lately"]
    x[r.BASKETS_SINCE, k] = context["n_baskets"] - pair["basket"]
    x[r.MINUTES_SINCE, k] = (context["time"] - pair["time"]) * (1 / 60)
    x[r.REPEAT_RATE, k] = (item["n_repeats"] + ONE) / (item["n_choices"] + f4(10))
    for s in range(N_SPANS):
        x[r.NEAR + s, k] = memory.nearness[unsigned(slot), s]
    x[r.LIKED, k] = liked(item["words"], context, memory.totals[0], memory.liking)
    dot = ZERO
    for f in range(r.N_FACTORS):
        dot += context["taste"][f] * item["factors"][f]
    x[r.DOT, k] = dot


@helper(lean=True, inline=False)
def finish(context: Any, block: Any) -> None:
    """Features of a long range are scaled down, so that one learning rate suits all."""
    x, n_items, n_baskets = block["features"], f4(context["n_items"]), f4(context["n_baskets"])
    fame, age, is_timed = context["fame"], context["age"], context["is_timed"]
    is_known = f4(context["length"] > 0)
    per_age = is_known * f4(1e4 / (context["tick"] + 1))
    for k in range(BLOCK):
        for h in range(r.N_HORIZONS):
            idle = block["idle"][0 if h < r.N_TIMED else 1, k]
            x[r.COUNT + h, k] *= COUNT_SCALE * fade(idle * f4(1 / r.HORIZONS[h]))
        x[r.AGE_GAP, k] = abs(x[r.AGE, k] - age) * per_age
        own, since = min(x[r.OWN_COUNT, k], ONE), max(x[r.BASKETS_SINCE, k], ZERO)
        x[r.OWN, k] = own * SHARE_SCALE
        x[r.OWN_LATELY, k] *= f4(4) * fade(LATELY * since)
        for back in range(2):
            x[r.IN_BASKET + back, k] = own * f4(2) * f4(since == f4(back))
        x[r.BASKETS_SINCE, k] = own * since
        x[r.MINUTES_SINCE, k] = own * is_timed * max(x[r.MINUTES_SINCE, k], ZERO)
        x[r.USERS_ITEMS, k], x[r.USERS_BASKETS, k] = own * n_items, own * n_baskets
        x[r.REPEAT_RATE, k] *= own * SHARE_SCALE
        scale = LIFT_SCALE / (block["linked"][k] + PRIOR_LINKS)
        for s in range(1, N_SPANS):
            x[r.LIFT + s - 1, k] = scale * x[r.NEAR + s, k]
        x[r.IS_NEAR, k] = f4(2) * f4(x[r.NEAR + N_SPANS - 1, k] > ZERO)
    for f in range(r.DOT):
        for k in range(BLOCK):
            x[f, k] = log1p(x[f, k])
    for k in range(BLOCK):
        own = f4(0.5) * min(x[r.OWN, k], ONE)
        its_fame, near = x[r.COUNT + r.N_HORIZONS - 1, k], x[r.NEAR + r.TASTE_SPAN, k]
        x[r.AGE, k] *= f4(0.5) * is_known
        x[r.MINUTES_SINCE, k] *= f4(0.3)
        x[r.USERS_ITEMS, k] *= f4(0.5)
        x[r.USERS_BASKETS, k] *= f4(0.5)
        x[r.FAME_GAP, k] = is_known * abs(its_fame - fame)
        x[r.FAME_SQUARED, k] = f4(0.1) * is_known * its_fame**2
        x[r.NEAR_SQUARED, k] = f4(0.2) * near**2
        x[r.OWN_FAME, k], x[r.OWN_NEAR, k] = own * its_fame, own * near
    for k in range(BLOCK):
        total = ZERO
        for f in range(r.N_FEATURES):
            total += context["weights"][f] * x[f, k]
        block["scores"][k] = total


@kernel
def score_items(
    memory: Memory, user: Array, slot: int, time: float, asked: Any, contexts: Array, blocks: Array
) -> None:
    """``asked`` is the items' slots, maybe words in place of their own, and room for the scores.

    The user's context and the last blocks' features are left in ``contexts`` and ``blocks``.
    """
    (slots, words, scores), context, totals = asked, contexts[0], memory.totals[0]
    set_context(context, user[0], slot, time, memory.items.rows, totals)
    spread(context, memory.nearness, memory.liking)
    for start in range(0, len(slots), BLOCK):
        block, stop = blocks[start // BLOCK % len(blocks)], min(start + BLOCK, len(slots))
        for k in range(stop, min(stop + BLOCK, len(slots))):
            expect(memory, slot, slots[k])
        for k in range(start, stop):
            gather(memory, context, slots[k], block, k)
            if len(words) and words[k, 0]:
                share = liked(words[k], context, totals, memory.liking)
                block["features"][r.LIKED, k - start] = share
        finish(context, block)
        for k in range(start, stop):
            scores[k] = block["scores"][k - start]
    clear(context, memory.nearness, memory.liking)
