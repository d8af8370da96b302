"""A model of sparse rows counts its features from 0, and its files may call them otherwise."""

import re
from collections import defaultdict
from collections.abc import Callable

from olp._base.wording import some
from olp._command.feed import Schema

_NUMBERED = re.compile(r"\b([Ff]eature) (\d+)")


def renamer(schema: Schema | None) -> Callable[[str], str]:
    """Puts the files' own name for each "feature 7" in a text."""
    if schema is None or schema.n_features is None:
        return str
    first = int(not (schema.zero_based or schema.hashed))
    known: defaultdict[int, list[str]] = defaultdict(list)
    for index, name in schema.hashed_names:
        known[index].append(name)

    def own_name(match: re.Match[str]) -> str:
        return some(known.get(int(match[2]), [])) or f"{match[1]} {int(match[2]) + first}"

    return lambda text: _NUMBERED.sub(own_name, text)
