"""How new rows differ from the training rows, column by column.

A change is plain if it goes well beyond those between the stretches of the training stream itself.
So a year, a counter or a population that always turned over raises no alarm.
"""

import math
from dataclasses import asdict, dataclass

import numpy as np

from olp._base.state import State
from olp._base.types import Array
from olp._explain.readout import Readout, Sample
from olp._tables.columns import Columns
from olp._tables.keys import N_SEEN
from olp._tables.slots import MAX_SLOTS

SCORE = -1  # in place of a column's number
MISSING, UNSEEN, SHIFT, EXTREME = range(4)
_N_QUANTILES, _N_KEYS, _N_STRETCHES = 32, 24, 8
_MAX_SPARSE_COLUMNS = 256
# Of the way from the largest change within training to a complete one.
_PLAIN = np.array([0.2, 0.4, 0.35, 1.0])
_NOISE = np.array([2.0, 2.0, 2.5, 0.6])  # times 1/√rows; generous, as neighbouring rows are alike
# A number that was steady in training is held to more: this shift, or share of extreme values, and
# so many times what it moved then beyond chance.
_STEADY, _TIMES_MOVED = np.array([0.05, 0.03]), 3.0
_TAIL = 1 / 128  # of the training rows at each end. Values beyond are extreme.
_WILD = 3.0  # times the range between the tails, beyond them. No season goes so far.
# Of a category's values within training. After some, only a complete change is plain.
_SOME_TURNOVER, _FULL_TURNOVER = 0.1, 0.5
_MOST_FILLED = 0.95  # of the bits of seen keys, past which they cannot tell a new one


@dataclass
class Profile:
    """One column's training values, in bins. The last is for the missing ones."""

    column: int
    is_ordered: bool
    marks: Array  # the cuts between bins of numbers, or the keys that have a bin of their own
    masses: Array
    limits: Array  # [MISSING, UNSEEN, SHIFT or EXTREME]: beyond these, a change is plain

    def count(self, values: Array, weights: Array | None = None) -> Array:
        return np.bincount(self.bins(values), weights, len(self.marks) + 2)

    def bins(self, values: Array) -> Array:
        bins = self.marks.searchsorted(values)
        if not self.is_ordered:
            bins[np.append(self.marks, np.nan)[bins] != values] = len(self.marks)
        return np.where(np.isnan(values), len(self.marks) + 1, bins)

    def shift(self, before: Array, after: Array) -> float:
        """Of the values present: the Kolmogorov distance, or for keys the total variation."""
        if not before[:-1].any() or not after[:-1].any():
            return math.nan
        gaps = before[:-1] / before[:-1].sum() - after[:-1] / after[:-1].sum()
        return float(np.abs(gaps.cumsum()).max() if self.is_ordered else np.abs(gaps).sum() / 2)

    def extreme(self, counts: Array) -> float:
        """Of the values present, the share in the training values' tail, at the fuller end."""
        if not (self.is_ordered and self.masses[:-1].any() and counts[:-1].any()):
            return math.nan
        usual, new = (part[:-1] / part[:-1].sum() for part in (self.masses, counts))
        return max(float(new[::way] @ (usual[::way].cumsum() <= _TAIL)) for way in (1, -1))


def profiles(sample: Sample, scores: Array) -> list[State]:
    """Of each column or, where sparse rows have very many, of the commonest."""
    chosen = np.arange(sample.n_columns)
    if sample.columns is None and sample.is_sparse and len(chosen) > _MAX_SPARSE_COLUMNS:
        used, counts = np.unique(sample.matrix.indices, return_counts=True)
        chosen = np.sort(used[np.argsort(-counts, kind="stable")[:_MAX_SPARSE_COLUMNS]])
    found = [_profile(j, sample.column(j), sample) for j in chosen.tolist()]
    return list(map(asdict, [*found, _profile(SCORE, scores, sample)]))


def _profile(j: int, values: Array, sample: Sample) -> Profile:
    kind = sample.columns.kinds[j] if sample.columns and j != SCORE else "number"
    weights, is_known = sample.weights, ~np.isnan(values)
    unique, codes = np.unique(values[is_known], return_inverse=True)
    masses = np.bincount(codes, weights[is_known])
    if kind == "category":
        order = np.argsort(-masses, kind="stable")
        is_own = (unique > MAX_SLOTS) & (np.bincount(codes) > 1)  # no shared slot, no single row
        marks = np.sort(unique[order[is_own[order]][:_N_KEYS]])
    else:
        levels = masses.sum() * np.r_[np.linspace(0, 1, _N_QUANTILES + 1), _TAIL, 1 - _TAIL]
        places = masses.cumsum().searchsorted(levels).clip(max=len(unique) - 1)
        quantiles = unique[places] if len(unique) else unique
        if len(unique):
            low, high = quantiles[-2:]
            quantiles = np.r_[quantiles, low - _WILD * (high - low), high + _WILD * (high - low)]
        # On either side, so that rounding to float32 moves no value across a cut.
        margins = 1e-6 * np.abs(quantiles) + 1e-30
        marks = np.unique([quantiles - margins, quantiles + margins])
    profile = Profile(j, kind != "category", marks, np.empty(0), np.empty(0))
    profile.masses = profile.count(values, weights)
    usual, moved = _usual_changes(profile, values, weights)
    only_rose = profile.is_ordered and len(unique) > 1 and (np.diff(codes) >= 0).all()
    if kind == "date" or only_rose:  # time moves on
        usual[SHIFT] = moved[:] = 1.0
    if kind == "category" and len(unique):
        # In a steady stream, values are new about as often as they come only once.
        once = masses[np.bincount(codes) == 1].sum() / masses.sum()
        excess = _latest_novelty(values, weights) - once - 2 / math.sqrt(len(codes))
        if excess > _SOME_TURNOVER * (1 - once):
            usual[UNSEEN:] = usual[UNSEEN:].clip(
                1 if excess > _FULL_TURNOVER * (1 - once) else 0.95
            )
    profile.limits = usual + _PLAIN * (1 - usual)
    if profile.is_ordered and len(unique):
        doubt = np.linalg.norm(weights[is_known]) / masses.sum()  # 1/√rows, for unequal ones
        steady = _STEADY + _TIMES_MOVED * moved + [1.5 * doubt, 6 * doubt**2 + moved[0]]
        profile.limits[SHIFT:] = np.minimum(profile.limits[SHIFT:], steady)
    return profile


def _usual_changes(profile: Profile, values: Array, weights: Array) -> tuple[Array, Array]:
    """The most that a later stretch of the training rows differed from all before it.

    Also the most by which its shift, and its share of extreme values, went beyond chance.
    """
    stretches = (_N_STRETCHES * (weights.cumsum() - weights / 2)).astype(np.int64)
    n_bins = len(profile.masses)
    counts = np.bincount(stretches * n_bins + profile.bins(values), weights, _N_STRETCHES * n_bins)
    counts, usual, moved = counts.reshape(-1, n_bins), np.zeros(4), np.zeros(2)
    squares = np.bincount(stretches, weights**2 * ~np.isnan(values), _N_STRETCHES)
    doubts = np.sqrt(squares) / np.maximum(counts[:, :-1].sum(axis=1), 1e-300)  # 1/√rows
    for k in range(2, _N_STRETCHES):
        before, after, unseen = counts[:k].sum(axis=0), counts[k], 0.0
        if not before.any() or not after.any():
            return np.ones(4), np.ones(2)  # too few rows to tell
        if not profile.is_ordered and (own := (stretches == k) & ~np.isnan(values)).any():
            unseen = np.average(~np.isin(values[own], values[stretches < k]), weights=weights[own])
        missing = abs(after[-1] / after.sum() - before[-1] / before.sum())
        shift = profile.shift(before, after)
        usual = np.fmax(usual, [missing, unseen, shift, 0.0])
        chance = np.array([1.6 * doubts[k], _TAIL + 0.3 * doubts[k]])
        moved = np.fmax(moved, [shift, profile.extreme(after)] - chance)
    return usual, moved


def _latest_novelty(values: Array, weights: Array) -> float:
    """The share of the last quarter of the rows whose value did not come before."""
    is_late = weights.cumsum() > 0.75
    own = is_late & ~np.isnan(values)
    return float(weights[own] @ ~np.isin(values[own], values[~is_late]) / (weights[own].sum() or 1))


@dataclass
class Change:
    """One column's figures, as shares. It has ``changed`` if one is beyond its limit."""

    column: int
    missing: float
    missing_in_training: float
    unseen: float
    unseen_in_training: float
    shift: float
    extreme: float
    changed: bool


class Comparison:
    """Counts new rows in the training rows' bins, so any number of them takes the same memory."""

    def __init__(self, saved: list[State], columns: Columns | None, n_learned: int) -> None:
        self._profiles, self._n_learned = [Profile(**one) for one in saved], n_learned
        self._clock = columns.clock if columns else None
        names = columns.names if columns else []
        seen = columns.seen if columns else {}
        self._seen = {j: seen[name].copy() for j, name in enumerate(names) if name in seen}
        self.n_rows = 0
        self._counts = [np.zeros(len(profile.masses)) for profile in self._profiles]
        self._unseen = dict.fromkeys(self._seen, 0.0)

    def add(self, rows: Readout, scores: Array) -> None:
        self.n_rows += rows.n_rows
        for profile, counts in zip(self._profiles, self._counts, strict=True):
            j = profile.column
            values = scores if j == SCORE else rows.column(j)
            counts += profile.count(values)
            if j in self._seen:
                keys = values[values > 0].astype(np.int64)
                self._unseen[j] += np.count_nonzero(~self._seen[j][keys % N_SEEN])

    def changes(self) -> list[Change]:
        pairs = zip(self._profiles, self._counts, strict=True)
        return [self._change(profile, counts) for profile, counts in pairs if counts.any()]

    def _change(self, profile: Profile, counts: Array) -> Change:
        j, masses = profile.column, profile.masses
        missing, before = counts[-1] / counts.sum(), masses[-1] / masses.sum()
        unseen = unseen_before = math.nan
        if j in self._seen and missing < 1 and (filled := self._seen[j].mean()) < _MOST_FILLED:
            # A new key finds its bit set by another as often as bits are set.
            unseen = min(self._unseen[j] / counts[:-1].sum() / (1 - filled), 1.0)
            n_values = -N_SEEN * math.log1p(-filled)
            unseen_before = min(n_values / max(self._n_learned * (1 - before), 1), 1.0)
        shift, extreme = profile.shift(masses, counts), profile.extreme(counts)
        if j == self._clock:
            shift = extreme = math.nan
        n_rows = np.maximum(self.n_rows * np.array([1, *[1 - missing] * 3]), 1)
        noise = _NOISE / np.sqrt(n_rows) * np.sqrt(np.abs(1 - profile.limits))
        noise[EXTREME] += 1.5 / n_rows[EXTREME]  # one row or two say nothing
        figures = np.array([abs(missing - before), unseen, shift, extreme])
        changed = bool((figures > profile.limits + noise + 1e-9).any())
        if profile.limits[EXTREME] < 1 and extreme > 0:  # even where the tails come and go
            wild = max(counts[0], counts[-2]) / counts[:-1].sum()
            changed |= bool(wild > _STEADY[1] + noise[EXTREME])
        return Change(j, missing, before, unseen, unseen_before, shift, extreme, changed)
