"""How far each buffered row has moved its own score.

Trees fit the buffered rows better than they will fit new ones, so probabilities calibrated on
those rows would be overconfident. Taking away what a row's own gradients added to its leaves gives,
to first order, the score that it would have had if it had been left out.
"""

import numpy as np

from olp._core.state import State, Stateful, stored
from olp._core.types import Array


class SelfInfluence(Stateful):
    _fields = stored("positions", "moves")
    _growing = ("positions", "moves")

    def __init__(self) -> None:
        self.positions = np.empty(0, np.int64)  # in the stream, rising
        self.moves = np.empty(0)

    def __len__(self) -> int:
        return len(self.positions)

    def extend(self, positions: Array) -> None:
        self.positions = np.concatenate([self.positions, positions])
        self.moves = np.concatenate([self.moves, np.zeros(len(positions))])

    def keep(self, positions: Array) -> None:
        kept = self.positions.searchsorted(np.unique(positions))
        self.positions, self.moves = self.positions[kept], self.moves[kept]

    def add(self, positions: Array, moves: Array) -> None:
        np.add.at(self.moves, self.positions.searchsorted(positions), moves)

    def of(self, positions: Array) -> Array:
        return np.asarray(self.moves[self.positions.searchsorted(positions)])

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        if self.positions.shape != self.moves.shape:
            raise ValueError("the saved rows do not match their moves")
