"""The interface that every buffer policy implements."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from olp._core.types import Array


class Plan(NamedTuple):
    """The writes that a run of rows causes, in row order.

    Attributes
    ----------
    rows : ndarray of int
        The row at which each write happens, counted from 0 within the run.
    slots : ndarray of int
        The slot that is written.
    sources : ndarray of int, optional
        -1 stores the arriving row. Any other value copies that slot, as it was before the row
        arrived. ``None`` means -1 throughout.
    """

    rows: Array
    slots: Array
    sources: Array | None = None


class BufferPolicy:
    """Decides which slots of a full buffer each new row overwrites.

    A buffer stores its first ``capacity`` rows in order, and asks its policy about every later
    one. A policy never sees the data: only a count and its own coins. Implement :meth:`choose`,
    or :meth:`plan` for speed. Each buffer works on its own deep copy of the policy.

    Attributes
    ----------
    state : dict of str to ndarray
        Whatever the policy remembers between rows. It is saved with the buffer, and starts as
        :meth:`initial_state`.

    Examples
    --------
    >>> class KeepHalf(BufferPolicy):
    ...     def choose(self, t, capacity, rng):
    ...         return [rng.integers(capacity)] if rng.random() < 0.5 else []
    """

    state: dict[str, Array]

    def initial_state(self, capacity: int) -> dict[str, Array]:
        """The named arrays that ``state`` holds before the first row."""
        return {}

    def choose(self, t: int, capacity: int, rng: np.random.Generator) -> Iterable[int]:
        """The slots that take the t-th row of the stream. t counts from 1, and t > capacity."""
        raise NotImplementedError(f"{type(self).__name__} must implement choose or plan.")

    def plan(self, n_seen: int, n_rows: int, capacity: int, rng: np.random.Generator) -> Plan:
        """The writes for the next ``n_rows`` rows, after ``n_seen`` ≥ ``capacity`` earlier ones.

        The result must not depend on where the stream is cut into runs.
        """
        chosen = [list(self.choose(n_seen + row + 1, capacity, rng)) for row in range(n_rows)]
        rows = np.repeat(np.arange(n_rows), [len(slots) for slots in chosen])
        return Plan(rows, np.array([slot for slots in chosen for slot in slots]))

    def merge(
        self, n_first: int, n_second: int, capacity: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Which slots of two buffers make one that saw both streams, if the policy can tell.

        Called when ``n_first + n_second > capacity``, on the policy of the new buffer, which
        should also set its ``state`` for that count. Returns ``capacity`` slots in all.
        ``n_second`` may be 0.
        """
        raise ValueError(f"Buffers with the {type(self).__name__} policy cannot be merged.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
