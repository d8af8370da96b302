"""What the two hash tables share: they start small, and double as they fill, up to a cap.

An entry keeps only a tag, and not its whole key. So the key's upper bits choose among the buckets
that the table had at first, and each doubling splits those by one more bit of the tag.
"""

import math
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from olp._base.jit import helper, int64
from olp._base.state import State, Stateful

Entries = TypeVar("Entries", bound=tuple[Any, ...])  # named arrays, with an element for each entry

MAX_DOUBLINGS = 14  # a cell's tag has 16 bits of its key
# A small table doubles twice at once, since moving its entries takes time. A large one grows only
# for entries that have come again, so that an id which is new in every row does not swell it.
_LARGE_BYTES, _RECURRING_LOAD = 20 * 2**20, 0.08
_MOST_LOAD = 0.95
_N_SAMPLED = 512  # buckets, which show how full all are


class Shape(NamedTuple):
    n_first: int  # buckets, before any doubling
    tag_mask: int  # one bit for each doubling


@helper(lean=True)
def first_bucket(shape: Shape, key: Any) -> int:
    return int64(((key >> np.uint64(32)) * np.uint64(shape.n_first)) >> np.uint64(32))


@helper(lean=True)
def bucket_of(shape: Shape, first: int, tag: Any) -> int:
    return first + shape.n_first * (int64(tag) & shape.tag_mask)


class GrowingTable(Stateful, Generic[Entries]):
    bucket_words: ClassVar[int]  # of 32 bits
    bucket_places: ClassVar[int]  # by which the entries' places rise from one bucket to the next
    weight_words: ClassVar[slice]  # a float32 for each entry of a bucket: 0 if unused
    weight_of_one: ClassVar[float]  # the most that a single row gives
    # A full bucket loses an entry, and some buckets fill long before the table does. So a small one
    # is kept sparse: the share in use may rise with the root of its size.
    load_at_a_megabyte: ClassVar[float]

    def __init__(self, n_first: int, max_bytes: float) -> None:
        self.max_bytes = max_bytes
        self._allocate(Shape(n_first, 0))
        self._most_doublings = int(np.clip(math.log2(max_bytes / self.n_bytes), 0, MAX_DOUBLINGS))

    def used(self) -> Entries:
        """A copy of the entries in use."""
        raise NotImplementedError

    def _insert(self, entries: Entries) -> None:
        raise NotImplementedError

    def add(self, entries: Entries) -> None:
        """Take in the entries of a table that began at the same size, and may have grown more."""
        last_bucket = int(entries[0].max(initial=0)) // self.bucket_places
        self.resize((last_bucket // self.shape.n_first).bit_length())
        self._insert(entries)
        self.grow()

    def grow(self) -> bool:
        """Make room, if the table is crowded and below its cap. True if it grew."""
        buckets = self.words.view(np.float32).reshape(-1, self.bucket_words)
        weights = buckets[:_N_SAMPLED, self.weight_words]
        allowed = min(self.load_at_a_megabyte * math.sqrt(self.n_bytes / 2**20), _MOST_LOAD)
        if np.count_nonzero(weights) <= allowed * weights.size:
            return False
        if self.n_bytes < _LARGE_BYTES:
            return self.resize(self.n_doublings + (2 if 2 * self.n_bytes < _LARGE_BYTES else 1))
        recurs = np.count_nonzero(weights > self.weight_of_one) > _RECURRING_LOAD * weights.size
        return bool(recurs) and self.resize(self.n_doublings + 1)

    def resize(self, n_doublings: int) -> bool:
        """Grow to this size, or as near as the cap allows. True if the table grew."""
        n_doublings = min(n_doublings, self._most_doublings)
        if n_doublings <= self.n_doublings:
            return False
        entries = self.used()
        self._allocate(Shape(self.shape.n_first, 2**n_doublings - 1))
        self._insert(entries)
        return True

    @property
    def n_doublings(self) -> int:
        return self.shape.tag_mask.bit_length()

    @property
    def n_bytes(self) -> int:
        return int(self.words.nbytes)

    def _allocate(self, shape: Shape) -> None:
        """Empty, and aligned so that no bucket lies across more cache lines than it must."""
        n_words = shape.n_first * (shape.tag_mask + 1) * self.bucket_words
        words = np.zeros(n_words + 32, np.uint32)
        start = -words.ctypes.data % 128 // 4
        self.words, self.shape = words[start : start + n_words], shape

    def _get_state(self) -> State:
        entries: Any = self.used()
        return {"n_doublings": self.n_doublings, **entries._asdict()}

    def _set_state(self, state: State) -> None:
        """A subclass then puts each entry back in its very place."""
        if (n_doublings := state["n_doublings"]) not in range(self._most_doublings + 1):
            raise ValueError("the saved table is larger than its settings allow")
        self._allocate(Shape(self.shape.n_first, 2**n_doublings - 1))
