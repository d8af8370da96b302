"""Files in which each row is a pair, with some columns for each side and the rest for both."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from olp._base.types import Array
from olp._base.wording import some
from olp._command.feed import Feed, FileRows, column_named, label_names, refuse_cells
from olp._readers.base import Reader
from olp._tables.arrays import Column
from olp._tables.sources import Pairs, Source
from olp._tables.values import ANSWERS, canonical

_TIE = re.compile(r"(ties?|tied|draw|drawn|0\.5)\b")
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+")


def find_pairs(given: Sequence[Sequence[str]], reader: Reader) -> list[list[str]]:
    """From the values of --pair: each feature's name, and its column on either side."""
    if reader.is_sparse:
        raise ValueError(f"--pair is for tables, and {reader.name} is {reader.description}.")
    pairs = [
        [name, *(column_named(side, "pair", reader) for side in sides)]
        for words in given
        for name, *sides in _expanded(words, reader.columns)
    ]
    names, sides = [pair[0] for pair in pairs], [side for pair in pairs for side in pair[1:]]
    if len(set(sides)) < len(sides) or len(set(names)) < len(names):
        raise ValueError("--pair names a column or a feature twice.")
    if taken := [name for name in names if name in reader.columns and name not in sides]:
        raise ValueError(f"{reader.name} already has a column {some(taken)}. Pair by another name.")
    return pairs


def _expanded(words: Sequence[str], columns: Sequence[str]) -> list[list[str]]:
    if words[1] in columns or "*" not in words[1]:
        return [list(words)]
    if any(word.count("*") != 1 for word in words):
        raise ValueError("With a * in --pair, give one in each word: --pair '*' 'a_*' 'b_*'.")
    pattern = re.compile("(.+)".join(map(re.escape, words[1].split("*"))), re.IGNORECASE)
    found = [match[1] for match in map(pattern.fullmatch, columns) if match]
    if not found:
        raise ValueError(f"No column matches {words[1]!r} for --pair. They are {some(columns)}.")
    return [[word.replace("*", part) for word in words] for part in found]


def feature_names(pairs: list[list[str]], columns: Sequence[str]) -> list[str]:
    """What the model calls these columns, each once."""
    names = {side: name for name, *sides in pairs for side in sides}
    return list(dict.fromkeys(names.get(column, column) for column in columns))


def _words(name: str) -> list[str]:
    return [word.casefold() for word in _WORD.findall(name)]


def _marks(pairs: list[list[str]]) -> list[tuple[str, str]]:
    """The words that tell the sides apart, such as winner and loser."""
    sides = [zip(_words(first), _words(second), strict=False) for _, first, second in pairs]
    return list(dict.fromkeys((a, b) for words in sides for a, b in words if a != b))


def with_twins(pairs: list[list[str]], columns: Sequence[str]) -> list[list[str]]:
    """Also winner_rank and loser_rank, or w_rank and l_rank, if winner and loser are a pair.

    Left as columns of both sides, they would give the winner away.
    """
    marks, pairs = _marks(pairs), list(pairs)
    marks += [(a[0], b[0]) for a, b in marks if a[0] != b[0]]
    paired = {side for pair in pairs for side in pair[1:]}
    free = {tuple(_words(name)): name for name in columns if name not in paired}
    for mark, other in marks:
        for words in [words for words in free if mark in words]:
            twin = tuple(other if word == mark else word for word in words)
            if twin in free and words in free:
                sides = [free.pop(words), free.pop(twin)]
                name = "_".join(word for word in words if word != mark)
                is_taken = not name or name in columns or any(name == pair[0] for pair in pairs)
                pairs.append(["/".join(sides) if is_taken else name, *sides])
    return pairs


def one_sided(pairs: list[list[str]], names: Sequence[str]) -> list[str]:
    """The shared columns that are named after a side, as winner_rank is beside winner and loser."""
    marks, paired = {word for mark in _marks(pairs) for word in mark}, {pair[0] for pair in pairs}
    return [name for name in names if name not in paired and marks.intersection(_words(name))]


def in_turns(pairs: list[list[str]], cells: pa.Table, names: Sequence[str]) -> pa.Table:
    """Two rows for each pair: the second side, and then the first."""
    sides = {name: columns for name, *columns in pairs}
    first, second = (
        Source(cells.select([sides.get(n, [n, n])[k] for n in names]).rename_columns(list(names)))
        for k in (0, 1)
    )
    return Pairs(first, second).table(0, 2 * len(cells))


class PairFeed(Feed):
    """Its rows have the preferred side as ``X``, or without labels the first."""

    def _kinds(self) -> dict[str, str]:
        kinds, sides = super()._kinds(), {name: columns for name, *columns in self.schema.pairs}
        if not kinds:
            raise ValueError("This model takes no table of pairs. Use predict_preference on it.")
        known = [field.name for field in self._columns.fields] if self._columns else kinds
        if unknown := [name for name in sides if name not in known]:
            raise ValueError(
                f"--pair names {some(unknown)}, but the model's columns are {some(list(kinds))}."
            )
        return {column: kind for name, kind in kinds.items() for column in sides.get(name, [name])}

    def _feature_name(self, column: str) -> str:
        return feature_names(self.schema.pairs, [column])[0]

    @staticmethod
    def _label_names(column: Column) -> tuple[Array, list[str]]:
        """A tie counts as having no label."""
        codes, names = label_names(column)
        return codes, ["" if _TIE.match(name) else name for name in names]

    _no_label = "the label is missing, or is a tie"

    def _fill(self, rows: FileRows, cells: pa.Table) -> None:
        both = in_turns(self.schema.pairs, cells, list(super()._kinds()))
        first_won, starts = self._first_won(cells), 2 * np.arange(len(cells))
        rows.X, rows.other = both.take(starts + first_won), both.take(starts + 1 - first_won)

    def _first_won(self, cells: pa.Table) -> Array:
        if "target" not in self._roles:
            return np.ones(len(cells), np.int64)
        target, (_, first, second) = self._roles["target"], self.schema.pairs[0]
        sides = {canonical(first): 1, canonical(second): 0}
        if any(side.isdecimal() and ANSWERS.get(side, won) != won for side, won in sides.items()):
            raise ValueError(
                f"With sides named {first} and {second}, a 0 or 1 in {target!r} could mean either. "
                "Give the columns other names."
            )
        answers = ANSWERS | sides
        codes, names = label_names(cells[target])
        won = np.array([answers.get(name, -1) for name in names], np.int64)[codes]
        problem = f"does not say who won; write 1, yes or {first}, and 0, no or {second}"
        refuse_cells(cells, target, won < 0, problem)
        return np.asarray(won)
