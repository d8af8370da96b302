"""How many rows to learn in one piece, so that no read waits long for it."""

import time

_SECONDS = 0.02
_FEWEST, _MOST = 64, 2**16


class Pace:
    """Follows the time that pieces take. How a stream is cut makes no difference to the model."""

    def __init__(self, n_rows: int) -> None:
        self.n_rows = n_rows

    def start(self) -> None:
        self._began = time.perf_counter()

    def stop(self, n_rows: int) -> None:
        seconds = time.perf_counter() - self._began
        if seconds > _SECONDS:
            self.n_rows = max(self.n_rows // 2, _FEWEST)
        elif n_rows >= self.n_rows and seconds < _SECONDS / 2:
            self.n_rows = min(self.n_rows * (4 if seconds < _SECONDS / 4 else 2), _MOST)
