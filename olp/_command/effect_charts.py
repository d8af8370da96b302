"""A main effect as a picture: a curve for a number or an hour, and bars for a category."""

import math
from collections.abc import Callable
from html import escape

import numpy as np

from olp._base.state import State
from olp._base.types import Array
from olp._base.wording import printable
from olp._command.charts import Plot
from olp._tables.times import date_text

_HEIGHT, _N_TICKS = 230, 5
_CROWDED = 0.15  # of the axis: if most points lie within so little, they are spread evenly


def drawn(effect: State) -> str:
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
    plot = Plot(title, "Share of the score", ticks, heights, label, _HEIGHT)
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
