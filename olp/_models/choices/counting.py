"""The loop over choices. Each changes the counts at once, and its basket's step comes later."""

import math
from typing import Any

import numpy as np

from olp._base.intrinsics import first_equal, prefetch
from olp._base.jit import helper, int64, kernel, unsigned
from olp._base.types import Array
from olp._models.choices import records as r
from olp._models.choices.keyed import BLANK, add, find, first_place, scramble
from olp._models.choices.records import Choices, Memory
from olp._models.choices.score import LATELY, ONE, ZERO, clear, f4, fade, fetch, pair_key, spread
from olp._models.choices.step import close_basket, enter, open_basket

USERS, ITEMS, PAIRS, NONE = range(4)

WINDOW = 6  # a choice is linked with so many of the user's recent items,
LINK_FADE = f4(0.75)  # each with this share of the strength of the one after it
BACKWARD = f4(0.7)  # the strength from the later item to the earlier
INHERITED = f4(0.4)  # of the link whose place a new neighbour takes
MOST_LINKED = f4(500)  # an item's links are halved here, so that they can follow a change
FIRST_FACTORS = 0.1
ACTIVITY_HORIZON = 30 * r.DAY
LEAST_CAP, CAP_RATIO = 100.0, 8.0
MOST_CHANGED = 0.1  # a column whose value changes more often is about the event, not the item


@helper(lean=True)
def _influence(user: Any, time: float, weight: float, totals: Any, n_users: int) -> float:
    """A choice's weight, as long as its user is not far more active than the usual one.

    Activity a counts as a up to a cap, and then as 2·cap − cap²/a, which never reaches 2·cap.
    """
    before = user["activity"] * math.exp(min(user["time"] - time, 0.0) / ACTIVITY_HORIZON)
    after = before + weight
    totals["log_activity"] += math.log((1 + after) / (1 + user["activity"]))
    user["activity"] = after
    user["time"] = max(user["time"], time) if before else time
    if after <= LEAST_CAP:
        return weight
    cap = max(LEAST_CAP, CAP_RATIO * (math.exp(totals["log_activity"] / n_users) - 1))
    below = min(after, cap) - min(before, cap)
    return float(below + cap * cap * (1 / max(before, cap) - 1 / max(after, cap)))


@helper(lean=True)
def _count_pair(pair: Any, user: Any, item: Any, time: float) -> None:
    user["n_items"] += pair["count"] == 0
    item["n_repeats"] += pair["count"] > 0
    pair["time"] = max(pair["time"], time) if pair["count"] else time
    pair["count"] += ONE
    pair["lately"] = pair["lately"] * fade(LATELY * f4(user["n_baskets"] - pair["basket"])) + ONE
    pair["basket"] = user["n_baskets"]


@helper(lean=True)
def _count_item(item: Any, slot: int, time: float, votes: float, totals: Any) -> None:
    tick = totals["tick"]
    if item["n_choices"] == 0:
        item["first_tick"], item["time"] = tick, time
    for h in range(r.N_HORIZONS):
        # If the row is late, it is the vote that has faded, and not the count.
        age = (time - item["time"] if h < r.N_TIMED else tick - item["tick"]) / r.HORIZONS[h]
        count, kept = item["counts"][h], math.exp(f4(-min(abs(age), 40.0)))
        item["counts"][h] = count * kept + votes if age >= 0 else count + votes * kept
    item["time"], item["tick"] = max(item["time"], time), tick
    item["n_choices"] += ONE
    totals["tick"] += votes
    # The list of popular items has two places for each. Standings compare without fading.
    standing = math.log(item["counts"][r.N_HORIZONS - 1] + f4(1e-30)) + tick / r.HORIZONS[-1]
    first, second = item["key"] % r.N_POPULAR, (item["key"] >> 16) % r.N_POPULAR
    popular, standings = totals["popular"], totals["standings"]
    is_lower = popular[first] != slot and standings[second] < standings[first]
    place = second if is_lower or popular[second] == slot else first
    if standing > standings[place] or popular[place] == BLANK:
        popular[place], standings[place] = slot, standing


@helper(lean=True, inline=False)
def _link(item: Any, neighbour: int, key: int, strength: Any, follows: Any) -> None:
    """A new neighbour takes the place of the weakest in its set."""
    start, links = (key >> 32) & (r.N_NEIGHBOURS - r.N_WAYS), item["links"]
    wanted: Any = np.uint32(neighbour)
    way = int64(first_equal(item["neighbours"], unsigned(start), wanted))
    if way == r.N_WAYS:
        way, weakest = 0, links[start]
        for j in range(1, r.N_WAYS):
            way = j if links[start + j] < weakest else way
            weakest = min(links[start + j], weakest)
        item["neighbours"][start + way], links[start + way] = neighbour, INHERITED * weakest
        item["follows"][start + way] = 0
    links[start + way] += strength
    item["follows"][start + way] += follows
    item["linked"] += strength
    if item["linked"] > MOST_LINKED:
        item["linked"] *= f4(0.5)
        for j in range(r.N_NEIGHBOURS):
            links[j] *= f4(0.5)
            item["follows"][j] *= f4(0.5)


@helper(lean=True)
def _add_to_history(user: Any, slot: int, strength: Any, items: Array) -> None:
    item = items[slot]
    for k in range(min(user["n_recent"], WINDOW)):
        earlier = int64(user["recent"][k])
        if earlier != slot:
            _link(items[earlier], slot, item["key"], strength, strength * f4(k == 0))
            _link(item, earlier, items[earlier]["key"], strength * BACKWARD, ZERO)
        strength *= LINK_FADE
    moved = np.uint32(slot)
    for k in range(r.N_RECENT):
        moved, user["recent"][k] = user["recent"][k], moved
        if moved in (slot, BLANK):
            user["n_recent"] = max(user["n_recent"], k + 1)
            break


@helper(lean=True)
def describes_items(totals: Any, column: Any) -> Any:
    return totals["n_changed"][column] <= MOST_CHANGED * totals["n_compared"][column]


@helper(lean=True)
def _count_word(totals: Any, word: int, change: int) -> None:
    totals["word_counts"][word] += change
    totals["word_logs"][word] = math.log1p(totals["word_counts"][word])


@helper(lean=True, inline=False)
def _describe(item: Any, codes: Array, cells: Array, is_choice: bool, totals: Any) -> None:
    """Give the item this row's words, from the columns that keep their value for an item."""
    description, used = 0, 0
    is_whole = True
    for j in range(len(codes)):
        cell = cells[codes[j], 0]
        if is_choice and cell and item["cells"][j]:
            totals["n_compared"][j] += 1
            totals["n_changed"][j] += cell != item["cells"][j]
        item["cells"][j] = cell or item["cells"][j]
        if item["cells"][j] and (describes_items(totals, j) or not is_choice):
            is_whole &= cell != 0
            description, used = scramble(description << 16 | int64(cell)), used | 1 << j
    # A row may leave the description out, and a choice may also leave out a part.
    if description == item["description"] or not (is_whole if is_choice else description != 0):
        return
    totals["n_described"] += int64(description != 0) - int64(item["description"] != 0)
    item["description"], words, n_words = description, item["words"], 0
    for k in range(r.N_WORDS):
        if words[k]:
            _count_word(totals, words[k], int64(-1))
        words[k] = 0
    for k in range(r.N_WORDS):  # the columns take turns, so that a long text crowds none out
        for j in range(len(codes)):
            word = cells[codes[j], 1 + k]
            if word and used >> j & 1 and n_words < r.N_WORDS:
                words[n_words] = word
                _count_word(totals, word, int64(1))
                n_words += 1


@helper(lean=True)
def _write_buffer(writes: Array, start: int, row: int, slot: int, items: Array, buffer: Any) -> int:
    """Follow the policy's plan. Each write is a row, a place, and -1 or the place to copy."""
    stop = start
    while stop < len(writes) and writes[stop, 0] == row:
        writes[stop, 2] = slot if writes[stop, 2] < 0 else buffer[writes[stop, 2]]
        stop += 1
    for k in range(start, stop):
        items[buffer[writes[k, 1]]]["n_buffered"] -= buffer[writes[k, 1]] != BLANK
        items[writes[k, 2]]["n_buffered"] += writes[k, 2] != BLANK
        buffer[writes[k, 1]] = writes[k, 2]
    return stop


@helper(lean=True)
def _look_ahead(memory: Memory, choices: Choices, row: int) -> None:
    if row + 2 < len(choices.items):
        users, items, totals = memory.users, memory.items, memory.totals[0]
        prefetch(items.places, first_place(items.places, choices.items[row + 2]))
        prefetch(users.places, first_place(users.places, choices.users[row + 2]))
        prefetch(users.rows, users.places[first_place(users.places, choices.users[row + 1])])
        slot = items.places[first_place(items.places, choices.items[row + 1])]
        fetch(items.rows[slot], int64(11))
        leaving = totals["buffer"][(totals["n_choices"] + 1) % r.BUFFER_SIZE]
        fetch(items.rows[leaving], int64(2))


@kernel
def learn(memory: Memory, choices: Choices, writes: Array, start: int) -> tuple[int, int]:
    """Learn from row ``start`` on. Returns the row that it stopped at, and the table that is full.

    ``writes`` are the buffer's from that row on.
    """
    users, items, pairs = memory.users, memory.items, memory.pairs
    context, basket, totals = memory.context[0], memory.basket[0], memory.totals[0]
    if basket["n_choices"]:
        spread(context, memory.nearness, memory.liking)
    row, n_written, full = start, int64(0), NONE
    while row < len(choices.items):
        _look_ahead(memory, choices, row)
        time, is_choice = choices.times[row], choices.weights[row] > 0
        u, i = find(users, choices.users[row]), find(items, choices.items[row])
        p, size = find(pairs, pair_key(u, i)), 0
        if i == BLANK and items.size[0] == len(items.rows):
            full, size = ITEMS, len(items.rows)
        elif is_choice and u == BLANK and users.size[0] == len(users.rows):
            full, size = USERS, len(users.rows)
        elif is_choice and p == BLANK and pairs.size[0] == len(pairs.rows):
            full, size = PAIRS, len(pairs.rows)
        goes_on = u == context["user"] and time == context["time"]
        is_over = is_choice and not (goes_on and basket["n_choices"] < r.MAX_BASKET)
        if full != NONE:  # a table that only grows must leave no trace, but forgetting moves slots
            is_over = size > totals["limits"][full]
        if basket["n_choices"] and is_over:
            clear(context, memory.nearness, memory.liking)
            close_basket(context, basket, memory.scored, items.rows, totals)
        if full != NONE:
            break

        is_new = i == BLANK
        if is_new:
            i = add(items, choices.items[row])
        item = items.rows[i]
        item["active"] = totals["n_rows"] = totals["n_rows"] + 1
        _describe(item, choices.codes[row], choices.cells, is_choice, totals)
        if is_choice:
            u = u or add(users, choices.users[row])
            user = users.rows[u]
            if not basket["n_choices"]:
                open_basket(memory, u, time)
            basket["n_choices"] += 1
            influence = _influence(user, time, choices.weights[row], totals, users.size[0] - 1)
            if not is_new:  # or else it could not have been recommended
                k = basket["n_entries"]
                basket["items"][k], basket["influences"][k] = i, influence
                enter(memory, k + 1)
            for f in range(r.N_FACTORS if item["n_choices"] == 0 else 0):
                coin = scramble((item["key"] >> 8) + totals["seed"] + f) / 2**30 - 1
                item["factors"][f] += FIRST_FACTORS * coin

            pair = pairs.rows[p or add(pairs, pair_key(u, i))]
            user["active"] = pair["active"] = totals["n_rows"]
            _count_pair(pair, user, item, time)
            votes = influence / pair["lately"]  # choosing it again and again says little more
            _count_item(item, i, time, votes, totals)
            _add_to_history(user, i, f4(votes), items.rows)
            if pair["count"] > 1:
                place = item["key"] % r.N_FAVOURITES
                holder = find(pairs, pair_key(u, int64(user["favourites"][place])))
                if pair["count"] >= pairs.rows[holder]["count"]:
                    user["favourites"][place] = i
            n_written = _write_buffer(writes, n_written, row, i, items.rows, totals["buffer"])
            totals["time"] = max(totals["time"], time) if totals["n_choices"] else time
            totals["n_choices"] += 1
        row += 1
    if basket["n_choices"]:
        clear(context, memory.nearness, memory.liking)
    return row, full
