"""Logs of choices, for ``--user`` and ``--item``: their columns, and a new recommender for them."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

import olp
from olp._base.types import Array
from olp._base.wording import flag, some
from olp._command.arguments import PARAMETERS, Flags
from olp._command.feed import Feed, FileRows, column_named, located
from olp._command.record import Schema
from olp._models.choices.reading import read_ids
from olp._models.choices.records import N_COLUMNS
from olp._readers.base import Chunk, Reader
from olp._readers.dialect import UNNAMED
from olp._tables import arrays
from olp._tables.values import MISSING, Notation, canonical
from olp.trackers import LiveHitRate

CHOICE_FLAGS = ("user", "item", "max_users", "max_items")
_UNFIT = (PARAMETERS.keys() - {"buffer"}) | {
    *("target", "task", "positive", "qid", "pair", "wait", "known", "id", "slots"),
    *("number", "categorical", "text", "date", "n_features", "skip_unlabelled"),
}


class ChoiceFeed(Feed):
    """Only the user's column is needed to predict."""

    def __init__(self, model: Any, schema: Schema, flags: Flags, labelled: bool, *_: Any) -> None:
        refuse_unfit(flags, {"report", "no_buffers", "missing", "target", "qid", "known"})
        super().__init__(model, schema, flags, labelled)
        self._user, self._item, self._clock = str(model.user), str(model.item), model.clock_
        self._others = list(model.columns or model.described_by_)
        self.has_items = True

    def _kinds(self) -> dict[str, str]:
        names = [self._user, self._item, self._clock, *self._others]
        return dict.fromkeys(filter(None, names), "category")

    def _takes_floats(self, name: str) -> bool:
        return name == self.schema.weight and super()._takes_floats(name)

    def _may_lack(self, name: str) -> bool:
        return name in self._others or (name != self._user and not self._labelled)

    def _match(
        self, reader: Reader, wanted: list[str], headless: bool, piped: bool
    ) -> dict[str, str]:
        source = super()._match(reader, wanted, headless, piped)
        self.has_items = source.get(self._item) in reader.columns
        return source

    def _names_by_position(self, reader: Reader) -> list[str]:
        is_list = len(reader.columns) == 1 and not self._labelled
        return [self._user] if is_list else super()._names_by_position(reader)

    def refuse_late_keys(self, chunk: Chunk) -> None:
        """Most of a log's other keys say nothing of the item."""

    def _fill(self, rows: FileRows, cells: pa.Table) -> None:
        rows.X = _with_times(cells, self._clock, self.flags)


def _with_times(cells: pa.Table, clock: str | None, flags: Flags) -> pa.Table:
    """The model knows no ``--date-format``, so it is given the times as read."""
    if clock is None or "date_format" not in flags:
        return cells
    column, notation = arrays.whole(cells[clock]), Notation(date_format=flags["date_format"])
    micros = arrays.read_microseconds(column, notation)
    is_missing = np.isnan(arrays.checked(micros, "date", column, clock, notation))
    times = pa.array(np.nan_to_num(micros).astype("datetime64[us]"), mask=is_missing)
    return cells.set_column(cells.column_names.index(clock), clock, times)


def best_items(model: Any, flags: Flags, rows: FileRows) -> dict[str, Array]:
    """For each row's user, at its time if it has one. ``row`` says which row an item is for."""
    with located(rows.place):
        read_ids(rows.X[str(model.user)], str(model.user))
    users = arrays.values_of(rows.X[str(model.user)])
    times = arrays.values_of(rows.X[model.clock_]) if model.clock_ else [None] * len(rows)
    frames, start = [], 0
    for at, run in itertools.groupby(None if canonical(t) in MISSING else t for t in times):
        asked = users[start : start + len(list(run))]
        try:
            frames.append(
                model.recommend(asked, flags.get("top", 10), at=at, reasons="reasons" in flags)
            )
        except ValueError as error:
            raise ValueError(f"{rows.place(start)}: {error}") from None
        start += len(asked)
    top = pd.concat(frames).drop(columns="user")
    row, place = np.divmod(np.arange(len(top)), max(len(top) // len(rows), 1))
    return {"row": row, "rank": place + 1} | {name: top[name].to_numpy() for name in top}


def refuse_unfit(flags: Flags, names: set[str]) -> None:
    for name in sorted(flags.keys() & names):
        raise ValueError(f"{flag(name)} does not apply to a recommender. Leave it out.")


class ChoiceStart:
    """As ``Start``: a ``model`` that has learned nothing, its ``schema``, and ``lines``."""

    def __init__(self, reader: Reader, flags: Flags) -> None:
        refuse_unfit(flags, _UNFIT)
        if reader.is_sparse or not flags.keys() >= {"user", "item"}:
            raise ValueError("A recommender needs a table, with both --user and --item.")
        given: dict[str, str]
        given = {role: flags[role] for role in ("user", "item", "weight") if role in flags}
        given |= {"clock": flags["clock"][-1]} if "clock" in flags else {}
        roles = {role: column_named(name, role, reader) for role, name in given.items()}
        if len(set(roles.values())) < len(roles):
            raise ValueError(f"{some(list(map(flag, roles)))} must name different columns.")
        if not len((head := reader.head()).cells):
            raise ValueError(f"{reader.name} has no rows. Check the export that made it.")
        ignored = {
            column_named(name, "ignore", reader)
            for text in flags.get("ignore", [])
            for name in ([text] if text in reader.columns else text.split(","))
        }
        others = [name for name in reader.columns if name not in {*ignored, *roles.values()}]
        others = [name for name in others if not name.startswith((UNNAMED, "__index_level_"))]
        self.model = model = olp.Recommender(roles["user"], roles["item"], flags.get("seed", 0))
        own = {name: flags[name] for name in ("buffer", "max_users", "max_items") if name in flags}
        model.set_params(time=roles.get("clock", "auto"), trackers=[LiveHitRate()], **own)
        with located(head.place, settled=False):
            cells = head.cells.select([*(roles[r] for r in roles if r != "weight"), *others])
            clock = model.begin(cells).clock_
            others = [name for name in others if name != clock][:N_COLUMNS]
            model.set_params(time=clock, columns=others).begin(_with_times(cells, clock, flags))
        self.schema = Schema(
            "choices", reader.columns, weight=roles.get("weight"), header=flags.get("header")
        )
        told = roles | {"clock": clock or "none, so rows count in their order; see --clock"}
        self.lines = [f"Reading {reader.name}: {reader.description}"]
        self.lines += [f"  {role:<11} {name}" for role, name in told.items()]
