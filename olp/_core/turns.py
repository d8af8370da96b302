"""How threads share a model: any number read it at once, between the pieces that one learns.

A method that looks at what a model has learned takes ``@reads``. Other code that must see one
model across several such calls runs ``with reading(model)``.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import get_ident
from typing import Any, TypeVar, cast

Method = TypeVar("Method", bound=Callable[..., Any])

_PATIENCE = 0.01  # seconds, after which a read counts as long
_MAKING = threading.RLock()


class Turns:
    """``learner`` is held for a whole learning call, and ``with turns`` around each change in it.

    Each side says that it is there, and only then looks for the other. So no lock is taken unless
    they meet. Reads that wait for a change go before the next change.
    """

    __slots__ = ("_long", "_moved", "_waiting", "changer", "learner", "readers")

    def __init__(self) -> None:
        self.learner = threading.RLock()
        self.changer: int | None = None  # the thread that changes the model, or waits to
        self.readers: set[int] = set()
        self._waiting: set[int] = set()
        self._long: set[int] = set()  # readers that the changer waits for, with the door open
        self._moved = threading.Condition()

    def __enter__(self) -> None:
        self.changer = get_ident()
        if self.readers:
            try:
                self._wait_for_readers({self.changer})
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *exception: object) -> None:
        self.changer = None
        if self._waiting:
            self._let_in()

    def _wait_for_readers(self, own: set[int]) -> None:
        """New reads do not queue behind a long one, unless long ones never leave a gap."""
        patience = _PATIENCE
        with self._moved:
            while not self._moved.wait_for(lambda: self.readers <= own, patience):
                try:
                    self._long = self.readers - own
                    self._let_in()
                    self._moved.wait_for(lambda: not self._long)
                finally:
                    self._long = set()
                patience *= 2

    def _let_in(self) -> None:
        with self._moved:
            self.readers |= self._waiting
            self._waiting.clear()
            self._moved.notify_all()

    def wait_for_change(self, reader: int) -> None:
        with self._moved:
            try:
                self._waiting.add(reader)
                if self.changer is not None and not self._long:
                    self.readers.discard(reader)
                    self._moved.notify_all()
                    while not self._moved.wait_for(lambda: reader in self.readers, 1.0):
                        if self.learner.acquire(blocking=False):  # Ctrl-C cut its way out short
                            self.__exit__()
                            self.learner.release()
            finally:
                self._waiting.discard(reader)

    def tell_changer(self, reader: int) -> None:
        with self._moved:
            self._long.discard(reader)
            self._moved.notify_all()


class TakesTurns:
    """Its turns stand outside ``__dict__``, so that no copy, pickle or comparison meets them."""

    __slots__ = ("_own_turns",)
    _own_turns: Turns

    @property
    def _turns(self) -> Turns:
        """Made on first use: scikit-learn's constructors only store, and unpickling calls none."""
        try:
            return self._own_turns
        except AttributeError:
            with _MAKING:
                self._own_turns = getattr(self, "_own_turns", None) or Turns()
            return self._own_turns


def reads(method: Method) -> Method:
    """The method sees one whole model, whatever other threads are learning."""

    @functools.wraps(method)
    def read(self: Any, /, *arguments: Any, **options: Any) -> Any:
        turns, me = self._turns, get_ident()
        if me in turns.readers or turns.changer == me:
            return method(self, *arguments, **options)
        try:
            turns.readers.add(me)
            if turns.changer is not None:
                turns.wait_for_change(me)
            return method(self, *arguments, **options)
        finally:
            turns.readers.discard(me)
            if turns.changer is not None:
                turns.tell_changer(me)

    read.is_read = True  # type: ignore[attr-defined]
    return cast(Method, read)


@contextmanager
def reading(model: object) -> Iterator[None]:
    """``reads``, for a block. A model that is not olp's has no turns to take."""
    turns, me = model._turns if isinstance(model, TakesTurns) else Turns(), get_ident()
    if me in turns.readers or turns.changer == me:
        yield
        return
    try:
        turns.readers.add(me)
        turns.wait_for_change(me)
        yield
    finally:
        turns.readers.discard(me)
        turns.tell_changer(me)
