"""Files in which each row is a pair, with some columns for each side and the rest for both."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from olp._base.types import Array
from olp._base.wording import some
from olp._command.feed import (
    Feed,
    FileRows,
    Schema,
    column_named,
    label_names,
    located,
    refuse_cells,
)
from olp._readers.base import Chunk, Reader
from olp._tables.arrays import Column
from olp._tables.sources import Pairs, Source
from olp._tables.values import ANSWERS, canonical

_TIE = re.compile(r"(ties?|tied|draw|drawn|0\.5)\b")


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


def one_sided(pairs: list[list[str]], names: Sequence[str]) -> list[str]:
    """The shared columns that are named after a side, as winner_rank is beside winner and loser."""

    def words(name: str) -> set[str]:
        return {word.casefold() for word in re.findall(r"[A-Z]?[a-z]+|\d+|[^\W\d_]+", name)}

    marks = {word for _, first, second in pairs for word in words(first) ^ words(second)}
    paired = {pair[0] for pair in pairs}
    return [name for name in names if name not in paired and words(name) & marks]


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

    def _file_kinds(self) -> dict[str, str]:
        if self._columns is None:
            raise ValueError("This model takes no table of pairs. Use predict_preference on it.")
        sides = {name: columns for name, *columns in self.schema.pairs}
        if unknown := [name for name in sides if name not in self._all_names]:
            raise ValueError(
                f"--pair names {some(unknown)}, but the model's columns are "
                f"{some(self._columns.names)}."
            )
        kinds = super()._file_kinds().items()
        return {column: kind for name, kind in kinds for column in sides.get(name, [name])}

    @property
    def _all_names(self) -> list[str]:
        assert self._columns is not None
        return [field.name for field in self._columns.fields]

    def _takes_floats(self, name: str) -> bool:
        if name in self.ids or name in self._roles.values():
            return super()._takes_floats(name)
        assert self._columns is not None
        return not self._columns.wants_text(feature_names(self.schema.pairs, [name])[0])

    @staticmethod
    def _label_names(column: Column) -> tuple[Array, list[str]]:
        """A tie counts as having no label."""
        codes, names = label_names(column)
        return codes, ["" if _TIE.match(name) else name for name in names]

    _no_label = "the label is missing, or is a tie"

    def rows(self, chunk: Chunk, *, learn: bool = False) -> FileRows:
        assert self._columns is not None
        if "target" in self._roles:
            chunk = self._labelled_rows(chunk)
        both = in_turns(self.schema.pairs, chunk.cells, self._columns.names)
        rows = FileRows(both, chunk.place)
        with located(chunk.place):
            first_won = self._first_won(chunk.cells)
            self._add_weights(rows, chunk.cells)
        starts = 2 * np.arange(len(first_won))
        rows.X, rows.other = both.take(starts + first_won), both.take(starts + 1 - first_won)
        if self._as_array:
            rows.X, rows.other = (self._read(side, self._columns) for side in _sides(rows))
        return rows

    def check(self, rows: FileRows) -> None:
        for side in _sides(rows):
            super().check(side)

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


def _sides(rows: FileRows) -> tuple[FileRows, FileRows]:
    return rows, replace(rows, X=rows.other)


def feed_type(schema: Schema) -> type[Feed]:
    return PairFeed if schema.pairs else Feed
