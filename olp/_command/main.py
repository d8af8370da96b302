"""The ``olp`` command: run a subcommand, and turn whatever goes wrong into one line.

A subcommand is a row of ``arguments.COMMANDS``, and the ``run`` of the module with its name.
"""

import contextlib
import errno
import functools
import gc
import importlib
import io
import signal
import sys
import threading
import warnings
from collections.abc import Iterator
from types import FrameType, ModuleType

from olp._command.arguments import Flags, UsageError, parse
from olp._command.console import drop_stdout, warn
from olp._command.plan import planned

_MENDS = {
    errno.ENOENT: "Check the path.",
    errno.EISDIR: "Name the files in it.",
    errno.EACCES: "Check its permissions.",
    errno.ENOSPC: "Free some space.",
}


def main(argv: list[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    signals: list[int] = []
    try:
        with _stopped_by(signals), warnings.catch_warnings():
            once = functools.cache(warn)
            warnings.showwarning = lambda message, *_, **__: once(f"olp: note: {message}")
            _run(*parse(sys.argv[1:] if argv is None else argv))
            sys.stdout.flush()
    except KeyboardInterrupt as interruption:
        warn(f"olp: {str(interruption) or 'stopped.'}")
        return 128 + (signals[0] if signals else signal.SIGINT)
    except BrokenPipeError:
        drop_stdout()
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cause = str(error.strerror or error).rstrip(".")
        return _fail(f"{place}{cause}. {_MENDS.get(error.errno or 0, '')}")
    except MemoryError:
        return _fail("Out of memory. Lower --buffer-size or --slots, or --ignore some columns.")
    except ValueError as error:
        return _fail(str(error)) + isinstance(error, UsageError)
    return 0


def _run(command: str, flags: Flags) -> None:
    # A run's plan is on disk before the slow imports, so that even its first second can resume.
    with planned(flags) if command == "train" else contextlib.nullcontext(flags) as flags:
        _import(command).run(flags)


@contextlib.contextmanager
def _stopped_by(signals: list[int]) -> Iterator[None]:
    """SIGTERM becomes a Ctrl-C, and so waits wherever that does. The list gets those that came."""

    def stop(number: int, frame: FrameType | None) -> None:
        signals.append(number)
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        signal.raise_signal(signal.SIGINT)

    in_main = threading.current_thread() is threading.main_thread()
    before = {n: signal.signal(n, stop) for n in (signal.SIGINT, signal.SIGTERM) if in_main}
    try:
        yield
    except Exception:
        if signals:  # a library, or an import in progress, made its own error of it
            raise KeyboardInterrupt from None
        raise
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _import(command: str) -> ModuleType:
    """Looking for garbage among the libraries' objects would add half a second to each run."""
    name = f"olp._command.{command}"
    if name not in sys.modules:
        gc.disable()
        try:
            importlib.import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


def _fail(message: str) -> int:
    warn(f"olp: error: {' '.join(message.strip().splitlines())}")
    return 1


if __name__ == "__main__":
    sys.exit(main())
