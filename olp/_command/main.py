"""The ``olp`` command: run a subcommand, and turn whatever goes wrong into one line."""

import argparse
import errno
import functools
import gc
import importlib
import io
import sys
import warnings
from types import ModuleType

from olp._command.arguments import UsageError, given_flags, parse
from olp._command.console import drop_stdout, warn
from olp._command.plan import planned
from olp._command.signals import Interrupted, Signals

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
    try:
        with Signals().installed() as signals, warnings.catch_warnings():
            once = functools.cache(warn)
            warnings.showwarning = lambda message, *_, **__: once(f"olp: note: {message}")
            _run(parse(sys.argv[1:] if argv is None else argv), signals)
            sys.stdout.flush()
    except Interrupted as interruption:
        warn(f"olp: {interruption.message}")
        return 128 + interruption.number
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


def _run(arguments: argparse.Namespace, signals: Signals) -> None:
    if arguments.command == "train":
        # The plan is on disk before the slow imports, so that even the first second can resume.
        with planned(given_flags(arguments)) as given:
            _import("train").run(given, signals)
    elif arguments.command == "demo":
        _import("demo").run()
    else:
        _import(arguments.command).run(arguments)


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
