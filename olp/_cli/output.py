"""Text files that appear whole or not at all."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TextIO


@contextlib.contextmanager
def writing(path: str | None) -> Iterator[TextIO]:
    """UTF-8 text to ``path``, or to stdout for None and "-"."""
    if path is None or path == "-":
        yield sys.stdout
    elif os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe
        with open(path, "w", encoding="utf-8", newline="") as file:
            yield file
    else:
        path = os.path.realpath(path)
        partial = f"{path}.{os.getpid()}.partial"
        try:
            with open(partial, "w", encoding="utf-8", newline="") as file:
                yield file
            os.replace(partial, path)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.remove(partial)
