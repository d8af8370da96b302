"""What the two hash tables share: they start small, and double as they fill, up to a cap.

An entry keeps only a tag, and not its whole key. So the key's upper bits choose among the buckets
that the table had at first, and each doubling splits those by one more bit of the tag.
"""

import math
from typing import Any, ClassVar, Generic, NamedTuple, Self, TypeVar

import numpy as np

from olp._base.jit import helper, int64
from olp._base.state import State, Stateful

Entries = TypeVar("Entries", bound=tuple[Any, ...])  # named arrays, with an element for each entry

MAX_DOUBLINGS = 14  # a cell's tag has 16 bits of its key
_MOST_LOAD = 0.85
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
    tag_words: ClassVar[slice]  # a bucket's tags, each 0 while its place is unused
    # A full bucket loses an entry, and some buckets fill long before the table does. So a table is
    # kept emptier while that is cheap: the share in use may rise with the root of its size.
    load_at_a_megabyte: ClassVar[float]

    def __init__(self, n_first: int, max_bytes: float) -> None:
        self.max_bytes = max_bytes
        self._allocate(Shape(n_first, 0))

    def used(self) -> Entries:
        """A copy of the entries in use."""
        raise NotImplementedError

    def _insert(self, entries: Entries) -> None:
        raise NotImplementedError

    def copy_from(self, other: Self) -> None:
        self._allocate(other.shape)
        self.words[:] = other.words

    def add(self, entries: Entries) -> None:
        """Take in the entries of a table that began at the same size."""
        self.grow(len(entries[0]))
        self._insert(entries)
        self.grow()

    def grow(self, n_entries: int = 0) -> bool:
        """Double until the entries in use, or this many, have room. True if the table grew."""
        tags = self.words.reshape(-1, self.bucket_words)[:, self.tag_words]
        sample = tags[:_N_SAMPLED]
        load = max(np.count_nonzero(sample) / sample.size, n_entries / tags.size)
        n_bytes, mask = self.n_bytes, self.shape.tag_mask
        while (
            load > min(self.load_at_a_megabyte * math.sqrt(n_bytes / 2**20), _MOST_LOAD)
            and 2 * n_bytes <= self.max_bytes
            and mask.bit_length() < MAX_DOUBLINGS
        ):
            load, n_bytes, mask = load / 2, 2 * n_bytes, 2 * mask + 1
        if mask == self.shape.tag_mask:
            return False
        entries = self.used()
        self._allocate(Shape(self.shape.n_first, mask))
        self._insert(entries)
        return True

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
        return {"n_doublings": self.shape.tag_mask.bit_length(), **entries._asdict()}

    def _set_state(self, state: State) -> None:
        """A subclass then puts each entry back in its very place."""
        n_doublings = state["n_doublings"]
        first_bytes = self.n_bytes // (self.shape.tag_mask + 1)
        if n_doublings not in range(MAX_DOUBLINGS + 1) or (
            n_doublings and first_bytes << n_doublings > self.max_bytes
        ):
            raise ValueError("the saved table is larger than its settings allow")
        self._allocate(Shape(self.shape.n_first, 2**n_doublings - 1))
