"""Fits a classifier's intercept, probabilities and thresholds, which a pair loss cannot see.

It needs to know how new rows of each class will score, and has two witnesses. The histogram holds
the scores that rows had before they were learned: honest, but from earlier models. The buffered
rows are scored by the present model, but it has fitted them. Each counts for what it is worth.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

import numpy as np

from olp._base.rows import ROWS, WEIGHT
from olp._base.state import State, Stateful, stored
from olp._base.types import Array
from olp._models.base import Model, ScoreEvidence, scored_buffer
from olp._models.calibration import Calibration, fit_sigmoid
from olp._models.histogram import MIDDLES, WIDTHS

_LEAST_SLOPE, _SMALL_SLOPE = 1e-3, 0.05  # log-odds for each standard deviation of the scores
_LEAST_SLOPE_A_UNIT = 0.3  # of the scores, which most models learn as log-odds
_CORRUPT = 1e4  # interquartile ranges from the median, past which a score says nothing
_TIE_ROWS, _TIE_SHARE = 4, 1 / 256  # the least distinct rows, and share of a class, in a tie
_SORTED = 0.1  # a class with under this share of the other's fresh scores a row came long ago
_MOST_OF_GAP = 0.8  # between the classes, that may be put down to the fit
_BLANK = Calibration(1.0, 0.0, np.zeros(1), np.zeros(1), np.array([[1.0], [0.0]]))


class Calibrator(Stateful):
    """Works the calibration out when it is first read after a step."""

    _fields = stored("least_slope", "n_relearned")

    def __init__(self) -> None:
        self.frozen: Calibration | None = None  # it holds until the next row is learned
        self.least_slope = _LEAST_SLOPE_A_UNIT
        self.n_relearned = 0  # rows that were learned once more, in later passes
        self._fitted, self._n_learned = _BLANK, 0

    def updated(self, model: Model) -> Calibration:
        """Quick enough for every prediction. For thresholds, see ``for_alerts``."""
        if self.frozen is None and self._n_learned != model.n_learned:
            evidence, n_passes = model.score_evidence(), 1.0
            if model.histogram is not None and (n_passes := model.histogram.n_passes) > 1:
                # The first pass's scores have faded, though no newer ones have come.
                evidence = evidence._replace(histogram=model.histogram.rows * n_passes**4)
            if self.n_relearned:
                n_passes *= model.n_seen / (model.n_seen - self.n_relearned)
            if n_passes > 1:
                optimism = min(evidence.optimism * n_passes, 1.0)
                evidence = evidence._replace(totals=evidence.totals / n_passes, optimism=optimism)
            self._fitted, self._n_learned = _fit(evidence, self.least_slope), model.n_learned
        return self.frozen or self._fitted

    def for_alerts(self, model: Model) -> Calibration:
        """The same slope and intercept, and the scores at which many rows tie."""
        fitted = self.updated(model)
        return fitted if self.frozen or not fitted.widths.any() else _tied(fitted, model)

    @contextmanager
    def relearning(self, model: Model) -> Iterator[None]:
        """About later passes, whose scores say nothing of new rows. The first pass's are kept."""
        n_seen, first = model.n_seen, _without_sightings(model)
        yield
        self.n_relearned = model.n_seen - n_seen
        if model.histogram is not None and first.histogram is not None:
            last, stretch = _without_sightings(model), 1.0
            # Where the unit does not follow the weights, the buffer shows how far scores have
            # grown. About half of that growth is fit, which new rows will not share.
            if last.unit == first.unit and _spread(first) and _spread(last):
                stretch = math.sqrt(_spread(last) / _spread(first))
            model.histogram.refill(first.histogram, stretch, model.class_totals())

    def freeze(self, model: Model) -> None:
        self.frozen = self.for_alerts(model)

    def _get_state(self) -> State:
        return super()._get_state() | {"frozen": self.frozen and self.frozen._asdict()}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self.frozen = state["frozen"] and Calibration(**state["frozen"])
        self._fitted, self._n_learned = _BLANK, 0


class _Sample(NamedTuple):
    """Of one class. Its masses add up to the number of rows that it is worth."""

    scores: Array
    widths: Array
    masses: Array


_NO_SAMPLE = _Sample(*np.empty((3, 0)))


def _without_sightings(model: Model) -> ScoreEvidence:
    """Passes that were asked for need not be found."""
    if model.histogram is not None:
        model.histogram.sightings = None
    return model.score_evidence()


def _spread(evidence: ScoreEvidence) -> float:
    """Of the buffered rows' scores."""
    rows = evidence.buffer
    if rows is None or not len(rows.y):
        return 0.0
    return _moments(_Sample(rows.scores, np.zeros(len(rows.y)), rows.weight))[1]


def _fit(evidence: ScoreEvidence, least_slope: float) -> Calibration:
    totals, samples = evidence.totals, _class_samples(evidence)
    sizes = [len(sample.scores) for sample in samples]
    if not any(sizes) or (evidence.buffer is None and not all(sizes)):
        if not totals[WEIGHT].all():
            return _BLANK
        samples, sizes = [_Sample(np.zeros(1), np.zeros(1), np.ones(1))] * 2, [1, 1]
    scores, widths, masses = map(np.concatenate, zip(*samples, strict=True))
    labels = np.repeat([0, 1], sizes)
    masses *= totals[WEIGHT, labels] / np.bincount(labels, masses)[labels]
    masses /= masses.sum()
    slope, intercept = 1.0, 0.0
    if totals[WEIGHT].all():
        z, centre, spread = _standardise(scores, widths)
        # The intercept is the base rate's log-odds over the slope, so a slope of nearly 0 would
        # make it huge. One as small as its own standard error does the probabilities no harm.
        error = max(max(totals[ROWS].min(), 1.0) ** -0.5, _SMALL_SLOPE)
        least = max(min(least_slope * spread, error), _LEAST_SLOPE)
        if all(sizes):
            # Platt's targets: a class of n rows supports odds of only about n to 1.
            targets = np.array([1.0, totals[ROWS, 1] + 1]) / (totals[ROWS] + 2)
            slope, offset = fit_sigmoid(z, targets[labels], masses, least)
        else:  # a shared buffer that holds one class: only the prior is known
            slope, offset = least, math.log(totals[WEIGHT, 1] / totals[WEIGHT, 0])
        slope /= spread
        intercept = offset / slope - centre
    return Calibration(slope, intercept, scores, widths, masses * [1 - labels, labels])


def _class_samples(evidence: ScoreEvidence) -> list[_Sample]:
    fresh, held = ([read(evidence, label) for label in (0, 1)] for read in (_fresh, _held))
    if all(len(sample.scores) for sample in held) and any(len(sample.scores) for sample in fresh):
        for label in (0, 1):
            fresh[label] = _brought_up_to_date(fresh[label], held[label], evidence.optimism)
        coverage = [sample.masses.sum() for sample in fresh] / evidence.totals[ROWS]
        if coverage.min() < _SORTED * coverage.max():
            known = int(coverage.argmax())
            held[1 - known] = _less_optimism(held, fresh[known], known)
    both = zip(held, fresh, strict=True)
    return [_Sample(*map(np.concatenate, zip(*parts, strict=True))) for parts in both]


def _fresh(evidence: ScoreEvidence, label: int) -> _Sample:
    if evidence.histogram is None:
        return _NO_SAMPLE
    bins, unit = np.flatnonzero(evidence.histogram[label] > 1e-100), evidence.unit
    scores = evidence.centre + unit * MIDDLES[bins]
    return _Sample(scores, unit * WIDTHS[bins], evidence.histogram[label, bins])


def _held(evidence: ScoreEvidence, label: int) -> _Sample:
    """n rows with a bias of b standard deviations err as much as n/(1 + n·b²) without."""
    if (rows := evidence.buffer) is None:
        return _NO_SAMPLE
    members = rows.y == label
    scores, weights = np.fmin(np.fmax(rows.scores[members], -1e150), 1e150), rows.weight[members]
    worth = len(scores) / (1 + len(scores) * evidence.optimism**2)
    return _Sample(scores, np.zeros(len(scores)), weights / (weights.sum() or 1.0) * worth)


def _less_optimism(held: list[_Sample], fresh: _Sample, known: int) -> _Sample:
    """In a sorted stream one class has no fresh scores, and the other shows what that hides.

    Pairs push the two classes apart equally, so each row gains by its share of its class.
    """
    way, other = 1.0 if known else -1.0, held[1 - known]
    own_mean, (mean, spread) = _moments(held[known])[0], _moments(other)
    gain = max(way * (own_mean - _moments(fresh)[0]), 0.0)
    room = max(way * (own_mean - mean) - gain, 0.0)
    shift = min(gain * len(held[known].scores) / len(other.scores), _MOST_OF_GAP * room)
    # The rows that lay nearest the other class gained most, and the farthest nothing.
    nearness = np.clip(1 + way * (other.scores - mean) / (2 * spread or np.inf), 0, 2)
    return other._replace(scores=other.scores + way * shift * nearness)


def _brought_up_to_date(fresh: _Sample, held: _Sample, optimism: float) -> _Sample:
    """Shift and stretch the histogram to the buffer, as far as noise and fit cannot explain."""
    if not len(fresh.scores) or optimism == 1:
        return fresh
    (mean, spread), (held_mean, held_spread) = _moments(fresh), _moments(held)
    if not spread or not held_spread:
        return fresh
    doubt = 9 / len(held.scores) + optimism**2  # three standard errors, squared
    shift = held_spread * _beyond_doubt((held_mean - mean) / held_spread, doubt)
    stretch = math.exp(_beyond_doubt(math.log(held_spread / spread), doubt))
    scores = mean + shift + stretch * (fresh.scores - mean)
    return _Sample(scores, stretch * fresh.widths, fresh.masses)


def _beyond_doubt(gap: float, variance: float) -> float:
    return gap - variance / gap if gap * gap > variance else 0.0


def _moments(sample: _Sample) -> tuple[float, float]:
    """The mean and the standard deviation, with 3% at each end held at its edge."""
    order = sample.scores.argsort()
    scores, shares = sample.scores[order], sample.masses[order] / sample.masses.sum()
    scores = scores.clip(*scores[shares.cumsum().searchsorted([0.03, 0.97])])
    mean = float(np.sum(shares * scores))
    spread = math.sqrt(np.sum(shares * np.square(scores - mean)))
    return mean, spread if scores[-1] > scores[0] else 0.0


def _standardise(scores: Array, widths: Array) -> tuple[Array, float, float]:
    """Tame wild scores, which would flatten the slope, then centre and scale."""
    # Bins crowd about 0, so they say nothing of the usual range. Buffered rows do.
    usual = scores if widths.all() else scores[widths == 0]
    ordered, n = np.sort(usual), len(usual)
    first, median, third = ordered[[n // 4, n // 2, 3 * n // 4]]
    reach = _CORRUPT * max(third - first, 1.0)
    scores, ordered = (np.where(np.abs(s - median) > reach, median, s) for s in (scores, ordered))
    ordered.sort()
    low, high = ordered[n // 20], ordered[-1 - n // 20]
    if high > low:
        scores = np.minimum(np.maximum(scores, low - 2 * (high - low)), high + 2 * (high - low))
    centre = float(scores.sum()) / len(scores)
    deviations = scores - centre
    spread = math.sqrt(float(np.square(deviations).sum()) / len(scores)) or 1.0
    return deviations / spread, centre, spread


def _tied(fitted: Calibration, model: Model) -> Calibration:
    """Gather the rows that will tie, which earlier models scattered, lest a threshold split them.

    The buffer says at which scores, and between which quantiles of a class, they lie.
    """
    rows, scores, widths = scored_buffer(model), fitted.scores.copy(), fitted.widths.copy()
    for label, masses in enumerate(fitted.masses):
        members = np.flatnonzero(rows.y == label)
        bins = np.flatnonzero((masses > 0) & (widths > 0))
        if not len(members) or not len(bins):
            continue
        values, groups = np.unique(rows.scores[members], return_inverse=True)
        shares = np.bincount(groups, rows.weight[members]) / rows.weight[members].sum()
        distinct = np.unique(rows.position[members], return_index=True)[1]
        is_tie = (np.bincount(groups[distinct], None, len(values)) >= _TIE_ROWS) & (
            shares >= _TIE_SHARE
        )
        quantiles = (masses[bins].cumsum() - masses[bins] / 2) / masses[bins].sum()
        nearest = shares.cumsum()[:-1].searchsorted(quantiles)
        moved = is_tie[nearest]
        scores[bins[moved]], widths[bins[moved]] = values[nearest[moved]], 0.0
    return fitted._replace(scores=scores, widths=widths)


class Intercept(Stateful):
    """A regressor's, which a pair loss cannot see: the centre of the buffered rows' residuals."""

    _fields = stored("frozen", "value")

    def __init__(self, robust: bool) -> None:
        self.robust, self.frozen, self.value = robust, False, 0.0
        self._n_learned = 0

    def updated(self, model: Model) -> Self:
        if not self.frozen and self._n_learned != model.n_learned:
            rows = scored_buffer(model)
            self.value = self._centre(rows.y - rows.scores, rows.weight)
            self._n_learned = model.n_learned
        return self

    def freeze(self, model: Model) -> None:
        self.updated(model).frozen = True

    def _centre(self, residuals: Array, weights: Array) -> float:
        if not self.robust:
            return float(np.average(residuals, weights=weights))
        centre = _median(residuals, weights)
        # Outliers on one side shift even the median, so climb from it to the mode.
        bandwidth = 3 * _median(np.abs(residuals - centre), weights)
        for _ in range(5 if bandwidth else 0):
            gaps = np.clip((residuals - centre) / bandwidth, -30, 30)
            centre += bandwidth * np.average(gaps, weights=weights * np.exp(-gaps * gaps / 2))
        return centre

    def _get_state(self) -> State:
        return {"frozen": self.frozen, "value": float(self.value) if self.frozen else 0.0}

    def _set_state(self, state: State) -> None:
        super()._set_state(state)
        self._n_learned = 0


def _median(values: Array, weights: Array) -> float:
    return float(np.quantile(values, 0.5, method="inverted_cdf", weights=weights))
