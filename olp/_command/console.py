"""Talking to the terminal. Nothing heavy is imported here."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator

from olp._base.wording import printable

_FIRST_LOG_SECONDS, _LOG_SECONDS, _BAR_SECONDS = 5.0, 60.0, 0.2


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


@contextlib.contextmanager
def progress(path: str, status: Callable[[], str]) -> Iterator[Callable[[float], None]]:
    """A bar on a terminal, and a few plain lines in a log.

    Call what it gives with the share of the input that has been read, or 0 for a pipe.
    """
    bar = None
    if sys.stderr.isatty():
        from tqdm import tqdm

        bar = tqdm(total=1.0, bar_format="{desc}", leave=False, file=sys.stderr)
    due = time.monotonic() + (_FIRST_LOG_SECONDS if bar is None else 0)

    def show(share: float) -> None:
        nonlocal due
        if time.monotonic() < due:
            return
        if bar is None:
            warn(f"{os.path.basename(path)}: {f'{share:.0%}, ' if share else ''}{status()}")
        else:
            gauge = "{percentage:3.0f}%|{bar}| {remaining} left, " if share else ""
            bar.bar_format, bar.n = gauge + "{desc}", share
            bar.set_description_str(status())
        due = time.monotonic() + (_LOG_SECONDS if bar is None else _BAR_SECONDS)

    with contextlib.nullcontext() if bar is None else bar:
        yield show
