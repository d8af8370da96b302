"""All that a recommender remembers, as records that kernels read and write.

A *basket* is a run of one user's choices at one time. The *tick* is a second clock, which counts
choices by their influence. Records name each other by their slots in the tables.
"""

from typing import Any, NamedTuple

import numpy as np

from olp._base.types import Array
from olp._models.choices.keyed import Keyed

N_FACTORS = 32
N_NEIGHBOURS = 32
N_WAYS = 8  # among another's neighbours, an item has one set of this many places to stand in
N_RECENT = 64
N_CONTEXT = 16  # the recent items whose neighbours, words and factors speak for a user
N_FAVOURITES = 32
N_POPULAR = 2048
N_WORDS, N_WORD_KEYS, N_COLUMNS = 12, 2**16, 16
BUFFER_SIZE = 20_000
BLOCK = 16  # items are scored so many at a time, by vector instructions
MAX_RIVALS = 4 * BLOCK - 1
MAX_BASKET = 64  # a longer one counts as several
N_ENTRIES = MAX_RIVALS + 1 + MAX_BASKET

HOUR, DAY = 3600.0, 86_400.0
# The age at which a choice counts 1/e towards popularity: three in seconds, and two in ticks.
HORIZONS, N_TIMED = (HOUR, DAY, 14 * DAY, 2e3, 3e5), 3
N_HORIZONS = len(HORIZONS)
# Each item of the context counts so much of the one after it. The first span is the last item
# alone, and in place of its links it takes how often each neighbour came right after it.
SPANS = (0.0, 0.35, 0.8, 0.97)
N_SPANS = len(SPANS)
TASTE_SPAN = 2  # the one for factors and words

# Most features are ln(1 + x) of what is said here. The first of a run has the name.
COUNT = 0  # [horizon]: the item's choices
AGE = 5  # ticks since its first choice
AGE_GAP = 6  # how far that is from the age of the context's items
FAME_GAP = 7  # the same for its *fame*, which is its last COUNT feature
FAME_SQUARED = 8
OWN = 9  # the user has chosen it; the features up to NEAR are 0 otherwise
OWN_COUNT = 10
OWN_LATELY = 11  # that count, fading with each of the user's baskets
IN_BASKET = 12  # [2]: it was in the last basket; in the one before
BASKETS_SINCE = 14
MINUTES_SINCE = 15
USERS_ITEMS = 16
USERS_BASKETS = 17
REPEAT_RATE = 18  # the share of all the item's choices that were repeats
OWN_FAME = 19
OWN_NEAR = 20
NEAR = 21  # [span]: the item's share of the links of the context's items
LIFT = 25  # [span, less the first]: that, divided by all its own links
IS_NEAR = 28
NEAR_SQUARED = 29
LIKED = 30  # the share of its words that the context has, rare words counting most
DOT = 31  # its factors times the user's taste
N_FEATURES = 32

PARTS = {
    "popularity": slice(COUNT, OWN),
    "repeats": slice(OWN, NEAR),
    "neighbours": slice(NEAR, LIKED),
    "words": slice(LIKED, DOT),
    "factors": slice(DOT, N_FEATURES),
}
# A feature's weight is a shared one, plus one for the user's situation. See `score.situation_of`.
N_SITUATIONS = SHARED = 8
# A stranger's weights stand alone. They are for counts only, and stay positive.
STRANGER = 0


def _record(**fields: Any) -> Any:
    return np.dtype(list(fields.items()), align=True)


ITEM = _record(
    key="i8",
    active="i8",  # the number of the last row that had it
    time="f8",  # `counts` are as of this time and tick
    tick="f8",
    first_tick="f8",
    counts=("f4", N_HORIZONS),
    n_choices="f4",
    n_repeats="f4",
    n_buffered="i4",
    linked="f4",  # the sum of all its links, those that lost their places too
    squares=("f4", 2),  # AdaGrad's sums for its factors: as a candidate, and in a context
    words=("u2", N_WORDS),
    factors=("f4", N_FACTORS),
    neighbours=("u4", N_NEIGHBOURS),
    links=("f4", N_NEIGHBOURS),
    follows=("f4", N_NEIGHBOURS),  # how often each was the very next choice
    cells=("u2", N_COLUMNS),  # a hash of the last value that it had in each other column
    description="i4",  # a hash of the cells that `words` are from
)
USER = _record(
    key="i8",
    active="i8",
    time="f8",
    activity="f8",  # a fading count of their choices
    n_baskets="i8",
    n_items="i4",
    n_recent="i4",
    recent=("u4", N_RECENT),  # distinct items, the latest first
    favourites=("u4", N_FAVOURITES),  # some that they chose most
)
PAIR = _record(key="i8", active="i8", time="f8", basket="i8", count="f4", lately="f4")

# A user at one moment. It is a copy, so a basket's items are scored as they stood before it.
CONTEXT = _record(
    user="i8",
    time="f8",
    tick="f8",
    is_timed="f4",
    situation="i8",
    n_baskets="i8",
    n_items="i8",
    length="i8",
    fame="f4",
    age="f4",
    log_described="f4",
    items=("u4", N_CONTEXT),
    shares=("f8", (N_CONTEXT, N_SPANS)),
    neighbours=("u4", (N_CONTEXT, N_NEIGHBOURS)),
    links=("f4", (N_CONTEXT, N_NEIGHBOURS)),
    follows=("f4", N_NEIGHBOURS),
    words=("u2", (N_CONTEXT, N_WORDS)),
    taste=("f4", N_FACTORS),
    weights=("f4", N_FEATURES),
)
# Items that are being scored. Their features are raw until `score.finish` has run.
SCORED = _record(
    features=("f4", (N_FEATURES, BLOCK)),
    idle=("f4", (2, BLOCK)),  # seconds and ticks since the last choice
    linked=("f4", BLOCK),
    scores=("f4", BLOCK),
)
# The basket that is still open. Its entries are the rivals, and then the chosen items.
BASKET = _record(
    n_choices="i8",
    n_rivals="i8",
    n_entries="i8",
    recent=("u4", N_RECENT),  # the user's, when the rivals were drawn
    draws=("f4", 3),  # for each place of the recent items, of the buffer and of the catalogue
    items=("u4", N_ENTRIES),
    expected=("f4", N_ENTRIES),  # how often the item is drawn as a rival, on average
    influences=("f4", N_ENTRIES),
    slopes=("f4", N_ENTRIES),  # the loss's gradient in the scores,
    gradient=("f4", N_FEATURES),  # in the weights,
    pull=("f4", N_FACTORS),  # and in the taste
)
TOTALS = _record(
    seed="i8",
    limits=("i8", 3),  # of users, items and pairs
    is_timed="f4",
    n_rows="i8",
    n_choices="i8",
    n_described="i8",
    time="f8",
    tick="f8",
    basket_size="f8",  # a fading mean
    log_activity="f8",  # the sum over users of ln(1 + activity)
    weights=("f4", (N_SITUATIONS + 1, N_FEATURES)),
    squares=("f4", (N_SITUATIONS + 1, N_FEATURES)),
    n_compared=("i8", N_COLUMNS),  # how often an item came again with a value in the column,
    n_changed=("i8", N_COLUMNS),  # and how often that was another
    popular=("u4", N_POPULAR),
    standings=("f8", N_POPULAR),
    buffer=("u4", BUFFER_SIZE),
    word_counts=("i4", N_WORD_KEYS),  # of the items that have the word
    word_logs=("f4", N_WORD_KEYS),  # ln(1 + that)
)


class Memory(NamedTuple):
    """What kernels are handed. ``totals``, ``context`` and ``basket`` have one record each."""

    users: Keyed
    items: Keyed
    pairs: Keyed
    totals: Array
    context: Array
    basket: Array
    scored: Array  # the basket's entries
    nearness: Array  # [item, span]: a context's links. All zeros between calls.
    liking: Array  # [word]: its words, likewise


class Choices(NamedTuple):
    """Rows as kernels take them. A row of weight 0 is no choice, and only describes its item."""

    users: Array  # keys
    items: Array
    times: Array  # seconds
    weights: Array
    codes: Array  # [row, column]: a row of `cells`, of which the first is for a missing cell
    cells: Array  # a hash of the cell, and then the keys of its words

    def take(self, rows: slice | Array) -> "Choices":
        return Choices._make([*(part[rows] for part in self[:-1]), self.cells])
