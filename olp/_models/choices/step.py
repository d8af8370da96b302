"""The step on one basket: each chosen item against the same rivals, by a sampled softmax.

    loss = the mean over chosen c of  influence(c)·ln(1 + Σ over rivals j of odds(j)/odds(c))
    odds(j) = exp(score(j)) / how often j is expected among the rivals

The divisor makes this a fit to the whole catalogue. Without it a popular item, being so often a
rival, would lose all that it gains by being chosen.
"""

import math
from typing import Any

import numpy as np

from olp._base.intrinsics import prefetch
from olp._base.jit import helper, int64, unsigned
from olp._base.types import Array
from olp._models.choices import records as r
from olp._models.choices.keyed import BLANK, first_place, scramble
from olp._models.choices.records import BLOCK, Memory
from olp._models.choices.score import (
    ONE,
    ZERO,
    expect,
    f4,
    fade,
    finish,
    gather,
    pair_key,
    set_context,
    spread,
)

OWN_SHARE = ANY_SHARE = 0.2  # of the rivals: from the user's recent items, and from the catalogue
SHARED_RATE, SITUATION_RATE = f4(0.15), f4(0.07)
LEAST_WEIGHT = f4(0.02)  # of a count, for a stranger
REMEMBERED = f4(0.9998)  # of AdaGrad's sums for the weights, so that those never stop learning
CANDIDATE_RATE, CONTEXT_RATE = f4(0.3), f4(0.4)
FACTOR_PENALTY = f4(0.15)
FIRST_SQUARES = f4(0.3)


@helper(lean=True, inline=False)
def enter(memory: Memory, stop: int) -> None:
    """Note how the basket's new entries stand, before they change any count."""
    context, basket = memory.context[0], memory.basket[0]
    for k in range(basket["n_entries"], stop):
        slot = basket["items"][k]
        block, is_recent = memory.scored[k // BLOCK], False
        gather(memory, context, int64(slot), block, k)
        if block["features"][r.OWN_COUNT, k % BLOCK]:
            for j in range(r.N_RECENT):
                is_recent |= basket["recent"][j] == slot
        draws, n_buffered = basket["draws"], f4(memory.items.rows[slot]["n_buffered"])
        basket["expected"][k] = draws[0] * f4(is_recent) + draws[1] * n_buffered + draws[2]
    basket["n_entries"] = stop


@helper(lean=True)
def open_basket(memory: Memory, slot: int, time: float) -> None:
    """Draw the rivals. Where baskets are large they are few, and each can afford more."""
    basket, totals, user = memory.basket[0], memory.totals[0], memory.users.rows[slot]
    n_recent, n_items = user["n_recent"], memory.items.size[0] - 1
    n_buffered = min(totals["n_choices"], r.BUFFER_SIZE)
    n = min(BLOCK * (1 + int64(totals["basket_size"] / 4)) - 1, r.MAX_RIVALS)
    n_own, n_any = min(int64(OWN_SHARE * n), n_recent), int64(ANY_SHARE * n)
    basket["draws"][0] = n_own / max(n_recent, 1)
    basket["draws"][1] = (n - n_own - n_any) / max(n_buffered, 1)
    basket["draws"][2] = n_any / n_items
    for j in range(r.N_RECENT):
        basket["recent"][j] = user["recent"][j]
    n_rivals = int64(0)
    for k in range(n):
        coin = scramble(totals["seed"] + totals["n_choices"] * (r.MAX_RIVALS + 1) + k) / 2**31
        if k < n_own:
            basket["items"][n_rivals] = user["recent"][int64((k + coin) * n_recent / n_own)]
        elif k < n - n_any:
            basket["items"][n_rivals] = totals["buffer"][int64(coin * n_buffered)]
        else:
            basket["items"][n_rivals] = 1 + int64(coin * n_items)
        n_rivals += basket["items"][n_rivals] != BLANK
    for k in range(n_rivals):
        expect(memory, slot, int64(basket["items"][k]))
    set_context(memory.context[0], user, slot, time, memory.items.rows, totals)
    for k in range(n_rivals):
        prefetch(memory.nearness, basket["items"][k] * r.N_SPANS)
        place = first_place(memory.pairs.places, pair_key(slot, int64(basket["items"][k])))
        prefetch(memory.pairs.rows, memory.pairs.places[place])
    spread(memory.context[0], memory.nearness, memory.liking)
    basket["n_rivals"], basket["n_entries"] = n_rivals, 0
    enter(memory, n_rivals)
    user["n_baskets"] += 1


@helper(lean=True)
def _find_slopes(context: Any, basket: Any, scored: Array) -> None:
    n_rivals, n, slopes = basket["n_rivals"], basket["n_entries"], basket["slopes"]
    for k in range(n, (n + BLOCK - 1) // BLOCK * BLOCK):  # what earlier baskets left there
        slopes[k] = 0
        for f in range(r.N_FEATURES):
            scored[k // BLOCK]["features"][f, k % BLOCK] = 0
    for b in range((n + BLOCK - 1) // BLOCK):
        finish(context, scored[b])
    top = f4(-np.inf)
    for k in range(n):
        slopes[k] = scored[k // BLOCK]["scores"][k % BLOCK]
        top = max(top, slopes[k])
    odds, rivals_odds, blame = slopes, ZERO, ZERO
    for k in range(n):
        odds[k] = fade(top - slopes[k]) / basket["expected"][k]
    for k in range(n_rivals):
        rivals_odds += odds[k]
    for k in range(n_rivals, n):
        share = basket["influences"][k] / (f4(n - n_rivals) * (rivals_odds + odds[k]))
        slopes[k] = -share * rivals_odds
        blame += share
    for k in range(n_rivals):
        slopes[k] = blame * odds[k]


@helper(lean=True)
def _move_weights(context: Any, basket: Any, scored: Array, totals: Any) -> None:
    gradient, squares = basket["gradient"], totals["squares"]
    for f in range(r.N_FEATURES):
        gradient[f] = 0
    for b in range((basket["n_entries"] + BLOCK - 1) // BLOCK):
        for f in range(r.N_FEATURES):
            total = ZERO
            for k in range(BLOCK):
                total += basket["slopes"][unsigned(b * BLOCK + k)] * scored[b]["features"][f, k]
            gradient[f] += total
    for row, rate in ((r.SHARED, SHARED_RATE), (context["situation"], SITUATION_RATE)):
        if row == r.SHARED and context["situation"] == r.STRANGER:
            continue
        for f in range(r.N_FEATURES):
            squares[row, f] = REMEMBERED * squares[row, f] + gradient[f] ** 2
            totals["weights"][row, f] -= rate * gradient[f] / math.sqrt(squares[row, f] + ONE)
    for f in range(r.COUNT, r.AGE):
        totals["weights"][r.STRANGER, f] = max(totals["weights"][r.STRANGER, f], LEAST_WEIGHT)


@helper(lean=True)
def _squared_length(vector: Any) -> Any:
    total = ZERO
    for f in range(r.N_FACTORS):
        total += vector[f] * vector[f]
    return total


@helper(lean=True)
def _move_factors(context: Any, basket: Any, items: Array) -> None:
    """The entries move along the taste, and then the context's items along the pull."""
    taste, pull, weight = context["taste"], basket["pull"], context["weights"][r.DOT]
    for f in range(r.N_FACTORS):
        pull[f] = 0
    for k in range(basket["n_entries"]):
        slope, factors = weight * basket["slopes"][k], items[basket["items"][k]]["factors"]
        for f in range(r.N_FACTORS):
            pull[f] += slope * factors[f]
    size = _squared_length(taste)
    for k in range(basket["n_entries"]):
        slope, item = weight * basket["slopes"][k], items[basket["items"][k]]
        item["squares"][0] += slope * slope * size
        step = slope * CANDIDATE_RATE / math.sqrt(item["squares"][0] + FIRST_SQUARES)
        kept = max(ONE - FACTOR_PENALTY * abs(step), ZERO)
        for f in range(r.N_FACTORS):
            item["factors"][f] = kept * item["factors"][f] - step * taste[f]
    size = _squared_length(pull)
    for k in range(context["length"]):
        share, item = f4(context["shares"][k, r.TASTE_SPAN]), items[context["items"][k]]
        item["squares"][1] += share * size
        step = CONTEXT_RATE * math.sqrt(share / (item["squares"][1] + FIRST_SQUARES))
        for f in range(r.N_FACTORS):
            item["factors"][f] -= step * pull[f]


@helper(lean=True, inline=False)
def close_basket(context: Any, basket: Any, scored: Array, items: Array, totals: Any) -> None:
    if basket["n_entries"] > basket["n_rivals"]:
        _find_slopes(context, basket, scored)
        _move_weights(context, basket, scored, totals)
        _move_factors(context, basket, items)
    totals["basket_size"] += 0.01 * (basket["n_choices"] - totals["basket_size"])
    basket["n_choices"] = 0
