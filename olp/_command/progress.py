"""Progress on stderr: a bar on a terminal, and a few plain lines in a log."""

import os
import sys
import time
from collections.abc import Callable

from tqdm import tqdm

from olp._base.wording import printable
from olp._command.console import warn
from olp._command.run_progress import Progress

_FIRST_LOG_SECONDS, _LOG_SECONDS, _BAR_SECONDS = 5.0, 60.0, 0.2


class Bar(Progress):
    def __init__(self, path: str, status: Callable[[], str]) -> None:
        self._name, self._status = printable(os.path.basename(path)), status
        self._bar = None
        if sys.stderr.isatty():
            self._bar = tqdm(total=1.0, bar_format="{desc}", leave=False, file=sys.stderr)
        self._due = time.monotonic() + (_FIRST_LOG_SECONDS if self._bar is None else 0)

    def show(self, share: float) -> None:
        if time.monotonic() < self._due:
            return
        if self._bar is None:
            warn(f"{self._name}: {f'{share:.0%}, ' if share else ''}{self._status()}")
        else:
            self._bar.bar_format = "{percentage:3.0f}%|{bar}| {remaining} left, " * bool(share)
            self._bar.bar_format += "{desc}"
            self._bar.set_description_str(self._status(), refresh=False)
            self._bar.n = share
            self._bar.refresh()
        self._due = time.monotonic() + (_LOG_SECONDS if self._bar is None else _BAR_SECONDS)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
