"""Being interrupted at a safe moment. Nothing heavy is imported here."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM."""

    def __init__(self, number: int) -> None:
        self.number, self.message = number, "stopped."


class Signals:
    """Turns Ctrl-C and SIGTERM into ``Interrupted``, at moments when it is safe to stop."""

    def __init__(self) -> None:
        self._held = False
        self._pending: int | None = None

    @contextlib.contextmanager
    def installed(self) -> Iterator["Signals"]:
        in_main = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            with self._unmasked():
                yield self
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def hold(self) -> None:
        """From now on, a signal waits for ``check`` or ``allowed``."""
        self._held = True

    def check(self) -> None:
        if self._pending is not None:
            raise Interrupted(self._pending)

    @contextlib.contextmanager
    def allowed(self) -> Iterator[None]:
        """Let signals through while input is awaited, since a pipe may never deliver."""
        self._held = False
        try:
            self.check()
            with self._unmasked():
                yield
        finally:
            self._held = True

    @contextlib.contextmanager
    def _unmasked(self) -> Iterator[None]:
        """A library, or an import in progress, may turn an interruption into its own error."""
        try:
            yield
        except Exception:
            self.check()
            raise

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._pending = number
        if not self._held:
            self._held = True  # a second Ctrl-C must not cut the saving short
            raise Interrupted(number)
