"""The parts of a live report's page that no other page has."""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np
import pandas as pd

from olp._base.types import Array
from olp._base.wording import printable
from olp._explain import charts, page
from olp._live.scoreboard import CHANCES, MIDDLES

STYLE = """<style>
.tiles { display: grid; grid-template-columns: repeat(auto-fit, minmax(170px, 1fr)); gap: .8rem;
  margin: 1.2rem 0 }
.tiles div { border: 1px solid var(--rule); border-radius: 8px; padding: .6rem .9rem }
.tiles b { font-size: 1.9rem; font-weight: 600 } .tiles p { margin: 0; line-height: 1.35 }
.wide { overflow-x: auto; margin: .5rem 0 }
.wide table { width: 100%; font-size: 14px; font-variant-numeric: tabular-nums }
.wide th { white-space: normal; vertical-align: bottom; overflow-wrap: normal }
.wide td { border-top: 1px solid var(--rule); white-space: nowrap }
.wide tr > * { text-align: right; padding: .15rem 0 .15rem .7rem }
.wide tr > :first-child { text-align: left; padding-left: 0 }
.other { stroke: var(--down); stroke-width: 2; stroke-linejoin: round }
</style>"""
_HEIGHT = 260


def _text(text: str) -> str:
    return escape(printable(text))


def tiles(figures: Iterable[tuple[str, str]]) -> str:
    """Large figures, each above what it means."""
    each = (f"<div><b>{_text(figure)}</b>{page.paragraph(text)}</div>" for figure, text in figures)
    return f'<div class="tiles">{"".join(each)}</div>'


def grid(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["".join(f"<th>{_text(head)}</th>" for head in heads)]
    lines += ["".join(f"<td>{_text(cell)}</td>" for cell in row) for row in rows]
    return f'<div class="wide"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _by_week(
    weeks: pd.DataFrame, title: str, heights: Sequence[float]
) -> tuple[charts.Plot, Array]:
    """An empty chart, and each week's place on it."""
    mondays = pd.to_datetime(weeks.index)
    places = np.asarray((mondays - mondays[0]).days // 7)
    step = -(-places[-1] // 4)
    form = "%d %b" if places[-1] < 52 else "%b %Y"

    def label(week: float) -> str:
        return str((mondays[0] + pd.Timedelta(weeks=week)).strftime(form)).lstrip("0")

    ticks = range(0, places[-1] + step, step)
    return charts.Plot("Week of the event", title, ticks, heights, label, _HEIGHT), places


def weekly_charts(weeks: pd.DataFrame, budget: int) -> list[str]:
    figures = []
    if len(own := weeks.dropna(subset=["precision", "recall"])) > 1:
        plot, places = _by_week(own, "Percent", [0, 25, 50, 75, 100])
        plot.line(places, 100 * own["precision"], "curve")
        plot.line(places, 100 * own["recall"], "other")
        caption = "Blue: the share of them that were positive. Orange: the share of all positives "
        figures.append(page.figure(f"The top {budget:,} a day", f"{caption}caught.", plot.svg()))
    if len(own := weeks.dropna(subset="auc_low")) > 1:
        heights = np.linspace(0.5 * (own["auc"].min() >= 0.5), 1, 6).round(2).tolist()
        plot, places = _by_week(own, "AUC", heights)
        band = np.r_[own["auc_low"], own["auc_high"][::-1]]
        plot.line(np.r_[places, places[::-1]], band, "band")
        plot.line(places, own["auc"], "curve")
        figures.append(page.figure("AUC", "The band is each week's 95% interval.", plot.svg()))
    return figures


def curves(histogram: Array) -> list[str]:
    labels, bins = np.nonzero(histogram)
    scored = charts.Scored(labels == 1, MIDDLES[bins], CHANCES[bins], histogram[labels, bins])
    trade = "Flagging more catches more, but less precisely. The dashed line is chance."
    diagonal = "Probabilities are right where the dots lie on the dashed line."
    return [
        page.figure("Precision against recall", trade, charts.precision_recall(scored)),
        page.figure("Calibration", diagonal, charts.calibration(scored)),
    ]
