"""Ctrl-C between two pieces of a call, never in the middle of one."""

# `signal` wraps these in conversions to enums, which cost more than learning a row.
import _signal as signal  # type: ignore[import-not-found]
from types import FrameType
from typing import Any


class DeferredInterrupt:
    """Holds back SIGINT until ``deliver`` or the end of the ``with`` block."""

    __slots__ = ("_arrived", "_handler")

    def __enter__(self) -> "DeferredInterrupt":
        self._arrived = False
        self._handler: Any = signal.getsignal(signal.SIGINT)
        if callable(self._handler):
            try:
                signal.signal(signal.SIGINT, self._note)
            except ValueError:  # not the main thread, which alone gets signals
                self._handler = None
        return self

    def _note(self, number: int, frame: FrameType | None) -> None:
        self._arrived = True

    def deliver(self) -> None:
        if self._arrived:
            self._arrived = False
            self._handler(signal.SIGINT, None)

    def __exit__(self, *exception: object) -> None:
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._handler)
            self.deliver()
