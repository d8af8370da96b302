"""Talking to the terminal, and being interrupted. Nothing heavy is imported here."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from types import FrameType


def printable(text: object) -> str:
    """Text from a user's file, with the characters that would steer a terminal spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def say(*lines: str) -> None:
    """Print to stdout. Work goes on if nobody reads any more."""
    try:
        print(*map(printable, lines), sep="\n", flush=True)
    except BrokenPipeError:
        drop_stdout()


def warn(line: str) -> None:
    with contextlib.suppress(BrokenPipeError):
        print(printable(line), file=sys.stderr, flush=True)


def drop_stdout() -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def some(names: Sequence[str], limit: int = 12) -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(name[:60] for name in names[:limit]) + rest


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_output(path: str, others: Iterable[str]) -> None:
    """Refuse, before any work, a path that cannot be written or that the command also uses."""
    folder = os.path.dirname(os.path.abspath(path))
    if os.path.isdir(path) or not os.path.basename(path):
        raise ValueError(f"{path!r} is a folder. Name a file to write.")
    if not os.path.isdir(folder):
        raise ValueError(f"The folder {folder} does not exist. Make it, or write elsewhere.")
    if not os.access(path if os.path.exists(path) else folder, os.W_OK):
        raise ValueError(f"{path} cannot be written. Check its permissions, or write elsewhere.")
    if os.path.realpath(path) in map(os.path.realpath, others):
        raise ValueError(f"{path} would be overwritten, but is needed. Write to another file.")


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
        """duckdb, and an import in progress, turn an interruption into an error of their own."""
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
