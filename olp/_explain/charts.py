"""Charts as inline SVG. Colours come from the page's style sheet."""

import math
from collections.abc import Callable, Sequence
from html import escape
from typing import NamedTuple

import numpy as np
from sklearn.metrics import precision_recall_curve, roc_curve

from olp._base.state import State
from olp._base.types import Array
from olp._base.wording import printable
from olp._tables.times import date_text

_WIDTH, _HEIGHT = 420, 330
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 22, 10, 44
_MAX_POINTS = 400
_N_BINS = 10
_QUARTERS = [0, 0.25, 0.5, 0.75, 1]
_EFFECT_HEIGHT, _N_TICKS = 230, 5
_CROWDED = 0.15  # of the axis: if most points lie within so little, they are spread evenly


class Scored(NamedTuple):
    """Rows with the model's verdicts. ``weight`` is how many rows each stands for."""

    positive: Array
    score: Array
    probability: Array
    weight: Array


class Plot:
    def __init__(
        self,
        x_title: str,
        y_title: str,
        x_ticks: Sequence[float] = _QUARTERS,
        y_ticks: Sequence[float] = _QUARTERS,
        x_label: Callable[[float], str] = "{:g}".format,
        height: int = _HEIGHT,
    ) -> None:
        self._height = height
        self._x_range, self._y_range = (x_ticks[0], x_ticks[-1]), (y_ticks[0], y_ticks[-1])
        self._title = f"{y_title} against {x_title.lower()}"
        self._parts: list[str] = []
        for tick in x_ticks:
            self.line([tick, tick], self._y_range, "grid")
            self._text(self._x(tick), self._height - _BOTTOM + 17, x_label(tick), "middle")
        for tick in y_ticks:
            self.line(self._x_range, [tick, tick], "grid")
            self._text(_LEFT - 7, self._y(tick) + 4, f"{tick:g}", "end")
        self._text((_LEFT + _WIDTH - _RIGHT) / 2, self._height - 6, x_title, "middle")
        self._text(-(_TOP + self._height - _BOTTOM) / 2, 13, y_title, "middle", turn=-90)

    def line(self, x: Sequence[float] | Array, y: Sequence[float] | Array, style: str) -> None:
        points = " ".join(f"{self._x(a):.1f},{self._y(b):.1f}" for a, b in zip(x, y, strict=True))
        self._parts.append(f'<polyline class="{style}" points="{points}"/>')

    def dots(self, x: Array, y: Array) -> None:
        for a, b in zip(x, y, strict=True):
            self._parts.append(f'<circle cx="{self._x(a):.1f}" cy="{self._y(b):.1f}" r="3.5"/>')

    def svg(self) -> str:
        return (
            f'<svg viewBox="0 0 {_WIDTH} {self._height}" role="img" '
            f'aria-label="{escape(self._title)}">{"".join(self._parts)}</svg>'
        )

    def _text(self, x: float, y: float, text: str, anchor: str, turn: int = 0) -> None:
        place = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" transform="rotate({turn})"'
        self._parts.append(f"<text {place}>{escape(text)}</text>")

    def _x(self, value: float) -> float:
        return float(np.interp(value, self._x_range, (_LEFT, _WIDTH - _RIGHT)))

    def _y(self, value: float) -> float:
        return float(np.interp(value, self._y_range, (self._height - _BOTTOM, _TOP)))


def live_auc(rows: Array, auc: Array, low: Array, high: Array) -> str:
    powers = np.log10(rows)
    first = int(powers[0])
    floor = 0.5 if auc.min() >= 0.5 else 0.0
    plot = Plot(
        "Rows learned",
        "AUC",
        range(first, max(first + 1, int(np.ceil(powers[-1]))) + 1),
        np.linspace(floor, 1, 6).round(2).tolist(),
        lambda power: f"{10 ** (int(power) % 3)}{['', 'k', 'M', 'G', 'T'][int(power) // 3]}",
    )
    plot.line(np.r_[powers, powers[::-1]], np.r_[low, high[::-1]], "band")
    plot.line(powers, auc, "curve")
    return plot.svg()


def roc(scored: Scored) -> str:
    false, true, _ = roc_curve(scored.positive, scored.score, sample_weight=scored.weight)
    plot = Plot("False positive rate", "True positive rate")
    plot.line([0, 1], [0, 1], "chance")
    plot.line(*_thinned(false, true, false + true), "curve")
    return plot.svg()


def precision_recall(scored: Scored) -> str:
    precision, recall, _ = precision_recall_curve(
        scored.positive, scored.score, sample_weight=scored.weight
    )
    plot = Plot("Recall", "Precision")
    plot.line([0, 1], [precision[0]] * 2, "chance")
    # The last point, precision 1 at no recall, is a convention and not a measurement.
    recall, precision = recall[-2::-1], precision[-2::-1]
    plot.line(*_thinned(recall, precision, recall), "curve")
    return plot.svg()


def calibration(scored: Scored) -> str:
    """Bins hold equal shares of the rows and of the expected positives, half and half."""
    order = np.argsort(scored.probability)
    probability, weight = scored.probability[order], scored.weight[order]
    mass = np.cumsum(weight * (probability + np.average(probability, weights=weight) + 1e-12))
    bins = np.minimum(_N_BINS * mass // mass[-1], _N_BINS - 1).astype(int)
    bins = bins[np.searchsorted(probability, probability)]  # ties stay together
    totals = np.bincount(bins, weight)
    predicted, observed = (
        np.bincount(bins, weight * values)[totals > 0] / totals[totals > 0]
        for values in (probability, scored.positive[order])
    )
    highest = max(predicted.max(), observed.max())
    top = min(limit for limit in (0.004, 0.02, 0.04, 0.2, 0.4, 1.0) if limit >= min(highest, 1))
    ticks = [round(top * quarter, 3) for quarter in _QUARTERS]
    plot = Plot("Predicted probability", "Share of positives", ticks, ticks)
    plot.line([0, top], [0, top], "chance")
    plot.line(predicted, observed, "curve")
    plot.dots(predicted, observed)
    return plot.svg()


def _thinned(x: Array, y: Array, along: Array) -> tuple[Array, Array]:
    """A few hundred of a curve's points, evenly spread over the rising ``along``."""
    at = np.searchsorted(along, np.linspace(along[0], along[-1], _MAX_POINTS))
    kept = np.unique(np.r_[at, np.maximum(at - 1, 0), len(x) - 1].clip(max=len(x) - 1))
    return x[kept], y[kept]


def main_effect(effect: State) -> str:
    """A curve for a number or an hour, and bars for a category."""
    return _curve(effect) if len(effect["places"]) else _bars(effect)


def _bars(effect: State) -> str:
    shares = effect["shares"]
    order = np.arange(len(shares)) if effect["form"] == "levels" else np.argsort(-shares)
    low = min(shares.min(), 0.0)
    width = max(shares.max(), 0.0) - low or 1.0
    rows = "".join(
        f"<tr><td><bdi>{escape(printable(effect['labels'][k]))}</bdi></td>"
        f'<td>{shares[k]:+z.2f}</td><td><div class="{"up" if shares[k] > 0 else "down"}" '
        f'style="margin-left: {(min(shares[k], 0) - low) / width:.1%}; '
        f'width: {abs(shares[k]) / width:.1%}"></div></td></tr>'
        for k in order
    )
    return f'<table class="bars">{rows}</table>'


def _curve(effect: State) -> str:
    places, shares = effect["places"], effect["shares"]
    title, along, ticks, label = _axis(places, effect["form"])
    heights = _round_ticks(min(shares.min(), 0.0), max(shares.max(), 0.0))
    plot = Plot(title, "Share of the score", ticks, heights, label, _EFFECT_HEIGHT)
    plot.line([ticks[0], ticks[-1]], [0, 0], "chance")
    plot.line(along, shares, "curve")
    if len(shares) < 12:
        plot.dots(along, shares)
    missing = effect["missing"]
    return plot.svg() + ("" if missing is None else f"<p>A missing value adds {missing:+z.2f}.</p>")


def _axis(places: Array, form: str) -> tuple[str, Array, list[float], Callable[[float], str]]:
    """The title, the points' positions, the ticks, and a tick's label."""
    if form == "hours":
        return "Hour", places + 0.5, [0, 6, 12, 18, 24], _number
    spell = _day if form == "dates" else _number
    low, high = np.quantile(places, [0.15, 0.85])
    if len(places) > _N_TICKS and high - low < _CROWDED * np.ptp(places):
        ticks = np.linspace(0, len(places) - 1, _N_TICKS).round().tolist()
        return (
            "Value, on an uneven scale",
            np.arange(len(places)),
            ticks,
            lambda k: spell(places[int(k)], 2),
        )
    if form == "dates":
        return "Date", places, np.linspace(places[0], places[-1] + 1, 4).tolist(), spell
    return "Value", places, _round_ticks(places[0], places[-1]), spell


def _round_ticks(low: float, high: float) -> list[float]:
    least = (high - low or abs(low) or 1.0) / _N_TICKS
    unit = 10.0 ** math.floor(math.log10(least))
    step = unit * next(factor for factor in (1, 2, 5, 10, 20) if unit * factor >= least)
    first = math.floor(low / step)
    return [k * step for k in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _number(value: float, digits: int = 6) -> str:
    value = float(f"{value:.{digits}g}")
    for size, letter in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if 10 * size <= abs(value) < 1e13:
            return f"{value / size:g}{letter}"
    return f"{value:g}"


def _day(seconds: float, digits: int = 0) -> str:
    return date_text(seconds * 1e6)[:10]
