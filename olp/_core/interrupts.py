"""Ctrl-C between two pieces of a call, never in the middle of one."""

import ctypes
import os
import signal
import threading
from types import FrameType
from typing import Any

_sigaction = ctypes.PyDLL(None).sigaction if os.name == "posix" else lambda *arguments: 0
_SIGINT = int(signal.SIGINT)
_Action = ctypes.c_char * 256  # more than a struct sigaction takes anywhere


class DeferredInterrupt:
    """Holds back SIGINT until ``deliver`` or the end of the ``with`` block.

    ``signal.signal`` also replaces the process's C handler. A library such as polars may have put
    its own there, which calls Python's in turn, so that one is put back each time.
    """

    __slots__ = ("_action", "_arrived", "_handler")

    def __enter__(self) -> "DeferredInterrupt":
        self._arrived, is_main = False, threading.get_ident() == threading.main_thread().ident
        self._handler: Any = signal.getsignal(_SIGINT) if is_main else None  # others get none
        if callable(self._handler):
            self._action = _Action()
            _sigaction(_SIGINT, None, self._action)
            try:
                self._install(self)
            except ValueError:  # not the main interpreter
                self._handler = None
        return self

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._arrived = True

    def deliver(self) -> None:
        if self._arrived:
            self._arrived = False
            self._handler(_SIGINT, None)

    def __exit__(self, *exception: object) -> None:
        if callable(self._handler):
            self._install(self._handler)
            self.deliver()

    def _install(self, handler: Any) -> None:
        signal.signal(_SIGINT, handler)
        _sigaction(_SIGINT, self._action, None)
