"""Small parts of messages. Nothing heavy is imported here."""

import warnings
from collections.abc import Sequence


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
    warnings.warn(text, stacklevel=2)
