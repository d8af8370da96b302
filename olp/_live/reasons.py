"""A live score as a sum: the first stage's terms, and what each id's history adds, in words."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from olp._base.types import Array, Matrix
from olp._explain.overview import spread
from olp._explain.readout import Readout
from olp._explain.terms import BASELINE, MISSING, Explainer, top_reasons, value_text
from olp._live.clock import DAY
from olp._live.engine import Engine
from olp._live.history import AMOUNT, LABELS, N_GROUPS, PACE
from olp._live.inputs import reordered
from olp._live.play import FIRST, SCORE, SLOT, TIME, Incoming
from olp._live.tracks import DAY_PARTS, Track
from olp._models import shares
from olp._models.shares import Shares, Term, numbered, summed
from olp._tables.keys import shortened
from olp._tables.sources import Source

_TIMES_OF_DAY = dict(
    zip(
        DAY_PARTS,
        ("", " at this hour", " at this quarter hour", " at this time of day"),
        strict=True,
    )
)
_MOST_NAMED = 3  # columns of a track
_HIGH = 0.15  # of a record's `excess`: about one of its last few amounts was twice the usual


class Group(NamedTuple):
    """Some features of one track."""

    place: int  # the track's
    track: Track
    kind: int  # PACE, LABELS, or AMOUNT and up
    column: int  # of an amount


def _groups(engine: Engine) -> Iterator[tuple[int, Group]]:
    for track, k in engine.tracks.in_use().items():
        for kind, j in enumerate([0, 0, *engine.tracks.history.amounts[k].tolist()]):
            if j >= 0:
                yield k * N_GROUPS + kind, Group(k, track, kind, j)


def track_name(track: Track, names: list[str], values: list[str] | None = None) -> str:
    parts = [names[j] for j in track.columns]
    parts = parts if values is None else [f"{a}={b}" for a, b in zip(parts, values, strict=True)]
    name = "identical events" if len(parts) > _MOST_NAMED else " × ".join(parts) or "all events"
    return name + _TIMES_OF_DAY[track.day_parts]


def _group_name(group: Group, names: list[str]) -> str:
    whose = track_name(group.track, names)
    if group.kind >= AMOUNT:
        return f"{names[group.column]}, against the usual for {whose}"
    return f"{'pace' if group.kind == PACE else 'known labels'} of {whose}"


def duration_text(seconds: float) -> str:
    units = ((DAY, "day"), (3600.0, "hour"), (60.0, "minute"), (1.0, "second"))
    fitting = (u for u in units if seconds >= 2 * u[0] or (seconds and seconds % u[0] == 0))
    size, unit = next(fitting, units[-1])
    return f"{seconds / size:,.0f} {unit}{'s' * (round(seconds / size) != 1)}"


def _labels_text(record: np.void, time: float, whose: str) -> str:
    n_known, n_positive = int(record["n_recent"]), int(record["recent"]).bit_count()
    if n_known < 2:
        one = f"{whose} only known event was {'positive' if n_positive else 'negative'}"
        return one if n_known else "no label is known yet"
    text = f"{n_positive or 'none'} of {whose} last {n_known} known events "
    text += "was positive" if n_positive < 2 else "were positive"
    age = max(time - record["labelled_at"], 0.0) + record["since_positive"]
    return f"{text}, the latest reported {duration_text(age)} ago" if n_positive else text


def _pace_text(record: np.void, time: float, unit: float) -> str:
    if not record["key"]:
        return "not seen before"
    gap = max(time - record["seen_at"], 0.0)
    count = round(record["counts"][1] * math.exp(-gap / unit))
    span = duration_text(unit).removeprefix("1 ")
    lately = f"about {count:,} events in the last {span}, the latest" if count > 1 else "last seen"
    return f"{lately} {duration_text(gap)} ago"


def _amount_text(group: Group, record: np.void, amount: float, names: list[str]) -> str:
    a, name, whose = group.kind - AMOUNT, names[group.column], track_name(group.track, names)
    is_one_id = len(group.track.columns) == 1 and not group.track.day_parts
    usual_of = f"this {whose}'s usual" if is_one_id else f"the usual for {whose}"
    usual = float(record["usual"][a])
    if math.isnan(amount):
        return f"{name}={MISSING}"
    if not record["n_amounts"][a]:
        return f"{name} is the first for {'this ' * is_one_id}{whose}"
    if usual > 0 and amount >= 0:
        text = f"{name} is {float(f'{amount / usual:.2g}'):,g} times {usual_of}"
    else:
        text = f"{name} is {amount:g}, against {usual_of} of {usual:.3g}"
    is_high = is_one_id and record["excess"][a] > _HIGH
    return f"{text}, after other high ones" if is_high else text


@dataclass
class _Adjusted(Explainer):
    """Gives shares that were worked out beforehand."""

    found: Shares | None = None

    def shares(self, X: Matrix, as_of_now: bool = False) -> Shares:
        assert self.found is not None
        return self.found


class Reasons:
    """Of one piece of a table: as it was just ``scored``, or as if each row came next."""

    def __init__(self, engine: Engine, rows: Readout, scored: Incoming | None = None) -> None:
        self._engine, self._rows, first = engine, rows, engine.first
        scored = scored or engine.peek(first.piece_of(rows.matrix), in_detail=True)
        self._cells, _, self._facts, z, self._records = scored
        self._names = first.columns.names
        of_groups, of_own, factors = engine.second.shares(z)
        # An event that is sent again gets its first score, whose reasons are gone.
        is_ranked = ~np.isnan(self._facts[:, [FIRST]]) & (self._facts[:, [SLOT]] != -1)
        places, self._groups = zip(*_groups(engine), strict=True)
        self._of_history = of_groups[:, places] * is_ranked

        # The second stage reads the hour, numbers and common values too, which adds to their terms.
        explainer = first.explainer()
        found = explainer.shares(rows.matrix)
        factors = factors * np.nan_to_num(first.slope) * is_ranked[:, 0]
        network, hour = engine.second.network, ((first.columns.clock, shares.HOUR),)
        read = [*range(len(self._names)), *network.mark_columns.tolist()]
        own: list[Term] = [hour, hour, *(((j, shares.VALUE),) for j in read)]
        used = np.flatnonzero(np.r_[True, True, network.is_number, ~np.isnan(network.mark_values)])
        terms, joined = numbered([*(found.terms or ()), *(own[k] for k in used)])
        of_own = of_own[:, used] * is_ranked
        values = summed(np.hstack([found.values * factors[:, None], of_own]), joined, len(terms))
        words = {j: w._replace(values=w.values * factors[w.rows]) for j, w in found.words.items()}
        baseline = self._facts[:, SCORE] - values.sum(axis=1) - self._of_history.sum(axis=1)
        adjusted = Shares(values, baseline, terms, None, words)
        self._explainer = _Adjusted(**vars(explainer), found=adjusted)

    def by_name(self) -> dict[str, Array]:
        table = self._explainer.by_name(self._rows.matrix)
        for group, column in zip(self._groups, self._of_history.T, strict=True):
            name = _group_name(group, self._names)
            table[name] = table.get(name, 0.0) + column
        return {BASELINE: table.pop(BASELINE)} | table

    def top(self, n: int) -> dict[str, Array]:
        own = top_reasons(self._explainer, self._rows, n)
        values = np.column_stack([*(own[f"share_{k + 1}"] for k in range(n)), self._of_history])
        chosen = np.argsort(-np.abs(values), axis=1, kind="stable")[:, :n]
        largest, table = np.take_along_axis(values, chosen, axis=1), {}
        for k in range(n):
            reasons = np.full(len(values), "", object)
            for c in np.unique(chosen[:, k]).tolist():
                at = np.flatnonzero((chosen[:, k] == c) & (largest[:, k] != 0))
                is_own = c < n
                reasons[at] = own[f"reason_{c + 1}"][at] if is_own else self._texts(c - n, at)
            table[f"reason_{k + 1}"], table[f"share_{k + 1}"] = reasons, largest[:, k]
        return table | {"rest": self._facts[:, SCORE] - largest.sum(axis=1)}

    def _texts(self, g: int, at: Array) -> list[str]:
        group, unit = self._groups[g], self._engine.tracks.history.scales[1]
        records, times = self._records[at, group.place], self._facts[at, TIME].tolist()
        if group.kind >= AMOUNT:
            pairs = zip(records, self._cells[at, group.column].tolist(), strict=True)
            return [_amount_text(group, *pair, self._names) for pair in pairs]
        cells = [self._spelled(j, at) for j in group.track.columns]
        texts = (
            _labels_text(one, time, "its" if cells else "the")
            if group.kind == LABELS
            else _pace_text(one, time, unit)
            for one, time in zip(records, times, strict=True)
        )
        return [
            f"{track_name(group.track, self._names, [column[i] for column in cells])}: {text}"
            for i, text in enumerate(texts)
        ]

    def _spelled(self, j: int, at: Array) -> list[str]:
        if self._explainer.kind(j) == "category":
            return [shortened(name) or MISSING for name in self._rows.names(j, at)]
        return [value_text(x, "number", shares.VALUE) for x in self._cells[at, j].tolist()]


def of_played(engine: Engine, source: Source, played: range, scored: Incoming) -> Iterator[Reasons]:
    start = 0
    for rows in engine.first.readouts(reordered(source, np.array(played))):
        own = slice(start, start := start + rows.n_rows)
        yield Reasons(engine, rows, Incoming._make(part[own] for part in scored))


def of_no_rows(n: int) -> pd.DataFrame:
    parts = {"reason": np.empty(0, object), "share": np.empty(0)}
    table = {f"{name}_{k + 1}": part for k in range(n) for name, part in parts.items()}
    return as_frame([table | {"rest": np.empty(0)}])


def as_frame(parts: list[dict[str, Array]]) -> pd.DataFrame:
    return pd.DataFrame({name: np.concatenate([part[name] for part in parts]) for name in parts[0]})


def importances(engine: Engine) -> tuple[dict[str, float], float]:
    """The spread of each group's share over recent rows, and the first stage's mean factor."""
    z, weights = engine.second.sample(2048)
    if not len(z) or math.isnan(engine.first.slope):
        return {}, 0.0
    of_groups, _, factors = engine.second.shares(z)
    spreads, names = spread(of_groups, weights), engine.first.columns.names
    sizes = {_group_name(group, names): float(spreads[g]) for g, group in _groups(engine)}
    return sizes, abs(float(np.average(factors, weights=weights)) * engine.first.slope)
