"""Small parts of messages. Nothing heavy is imported here."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_KEPT: ContextVar[list[str | Warning] | None] = ContextVar("kept_notes", default=None)


def printable(text: object) -> str:
    """Text from a user's file, with the characters that would steer a terminal spelled out."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def some(names: Sequence[str], limit: int = 12) -> str:
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(name[:60] for name in names[:limit]) + rest


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class ColumnWarning(UserWarning):
    """Of suspect columns. The text ends in ``columns=kinds``, for which the command has flags."""

    def __init__(self, text: str, kinds: dict[str, str] | None = None) -> None:
        super().__init__(text)
        self.kinds = kinds or {}


def note(text: str | Warning) -> None:
    """A warning about the input. The command prints it as a note."""
    if (kept := _KEPT.get()) is None:
        warnings.warn(text, stacklevel=2)
    else:
        kept.append(text)


@contextmanager
def notes_kept() -> Iterator[list[str | Warning]]:
    """This thread's notes, unshown, for a worker to send to whoever sees the output."""
    token = _KEPT.set(kept := list[str | Warning]())
    try:
        yield kept
    finally:
        _KEPT.reset(token)
