"""Sharing a model between threads, and stopping it: both happen between two slices of rows."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_MAKING = threading.Lock()


class ModelLock:
    """Held for one read, or for learning one slice. ``learner`` is held for a whole learning call.

    A plain lock lets a busy thread take it again at once, for ever. So the next thread in line
    holds ``queue`` while it waits, and the last holder must go behind it.
    """

    def __init__(self) -> None:
        self.learner, self.held, self.queue = threading.RLock(), threading.RLock(), threading.Lock()
        self.owner: int | None = None

    @property
    def is_wanted(self) -> bool:
        return self.queue.locked()


class HasLock:
    """The lock stands outside ``__dict__``, so that no copy, pickle or comparison meets it."""

    __slots__ = ("_own_lock",)
    _own_lock: ModelLock

    @property
    def _lock(self) -> ModelLock:
        """Made on first use: scikit-learn's constructors only store, and unpickling calls none."""
        try:
            return self._own_lock
        except AttributeError:
            with _MAKING:
                self._own_lock = getattr(self, "_own_lock", None) or ModelLock()
            return self._own_lock


def locked(function: Method) -> Method:
    """Hold the lock of the first argument, if it has one, and so see one whole model."""

    @functools.wraps(function)
    def holding(model: Any, /, *arguments: Any, **options: Any) -> Any:
        lock, me = getattr(model, "_lock", None), threading.get_ident()
        if type(lock) is not ModelLock or lock.owner == me:
            return function(model, *arguments, **options)
        try:
            with lock.queue:
                lock.held.acquire()
            lock.owner = me
            return function(model, *arguments, **options)
        finally:
            if lock.owner == me:
                lock.owner = None
            try:  # noqa: SIM105 (a call to `suppress` would give Ctrl-C a gap)
                lock.held.release()
            except RuntimeError:  # Ctrl-C came while it waited
                pass

    return cast(Method, holding)


class DeferredInterrupt:
    """Holds back Ctrl-C until the end of the ``with`` block. Only the main thread ever gets one."""

    __slots__ = ("_arrived", "_handler")

    def __enter__(self) -> None:
        self._arrived, self._handler = False, None
        if callable(signal.getsignal(signal.SIGINT)):
            with contextlib.suppress(ValueError):  # in any other thread
                self._handler = signal.signal(signal.SIGINT, self)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        self._arrived = True

    def __exit__(self, *exception: object) -> None:
        if callable(self._handler):
            signal.signal(signal.SIGINT, self._handler)
            if self._arrived:
                self._handler(signal.SIGINT, None)
