"""Talking to the terminal. Nothing heavy is imported here."""

import contextlib
import os
import sys

from olp._base.wording import printable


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
