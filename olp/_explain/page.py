"""A report: one HTML page with no scripts and no links, in which all that came from data is text.

Every function takes plain text and returns HTML. ``page`` and ``side_by_side`` put such parts
together.
"""

from collections.abc import Iterable, Sequence
from html import escape

import olp
from olp._base.state import State
from olp._base.wording import printable
from olp._explain import charts

_STYLE = """
:root { color-scheme: light dark; --ink: light-dark(#1c2430, #e4e8ee);
  --soft: light-dark(#566274, #a3adbb); --rule: light-dark(#dfe3e9, #39414d);
  --up: light-dark(#1f6fb5, #6cb2f0); --down: light-dark(#c25a14, #f0a060) }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); max-width: 920px;
  margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.1rem; margin: 1.8rem 0 .3rem }
p, footer { color: var(--soft); margin: .3rem 0 } footer { margin-top: 2rem }
.note { color: var(--ink); border-left: 3px solid var(--down); padding-left: .7rem }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(340px, 100%), 1fr));
  column-gap: 2.5rem }
table { border-collapse: collapse } th, td { text-align: left; padding: .1rem 1rem .1rem 0 }
th { font-weight: normal; color: var(--soft); vertical-align: top; white-space: nowrap }
.features { width: 100% } .features td { border-top: 1px solid var(--rule) }
.features td:nth-child(2) { text-align: right; white-space: nowrap;
  font-variant-numeric: tabular-nums }
.features td:last-child { width: 45%; padding-right: 0 }
.up, .down { height: .75rem; background: var(--up) } .down { background: var(--down) }
svg { width: 100%; max-width: 460px } svg text { font-size: 13px; fill: var(--soft) }
polyline { fill: none } circle { fill: var(--up) } .grid { stroke: var(--rule) }
.curve { stroke: var(--up); stroke-width: 2; stroke-linejoin: round }
.chance { stroke: var(--soft); stroke-dasharray: 4 4 } .band { fill: var(--up); opacity: .18 }
h3 { font-size: 1rem; margin: 1.2rem 0 .2rem } .effects svg { display: block }
.bars { width: 100%; max-width: 460px; table-layout: fixed; font-size: 13px }
.bars td { padding: .1rem 0 } .bars td:nth-child(1) { width: 34%; padding-right: .5rem }
.bars td:nth-child(2) { width: 3.2rem; text-align: right; padding-right: .7rem;
  font-variant-numeric: tabular-nums }
"""


def page(title: str, parts: Iterable[str]) -> str:
    body = "\n".join([f"<h1>{_text(title)}</h1>", *parts])
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        '<meta http-equiv="Content-Security-Policy" '
        "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>{_text(title)}</title><style>{_STYLE}</style></head><body>\n"
        f"{body}\n<footer>olp {olp.__version__}</footer></body></html>\n"
    )


def heading(text: str) -> str:
    return f"<h2>{_text(text)}</h2>"


def paragraph(text: str, stands_out: bool = False) -> str:
    return f'<p class="note">{_text(text)}</p>' if stands_out else f"<p>{_text(text)}</p>"


def table(lines: Iterable[tuple[str, str]]) -> str:
    rows = "".join(f"<tr><th>{_text(name)}</th><td>{_text(text)}</td></tr>" for name, text in lines)
    return f"<table>{rows}</table>"


def figure(title: str, caption: str, svg: str) -> str:
    return f"<section>{heading(title)}{svg}{paragraph(caption)}</section>"


def side_by_side(figures: Iterable[str]) -> str:
    return f'<div class="charts">{"".join(figures)}</div>'


def curves(scored: charts.Scored) -> list[str]:
    """The ROC, precision-recall and calibration figures."""
    share = "The dashed line is the share of positives."
    if (each := scored.weight[~scored.positive].max()) > 2:
        share += f" A sampled negative stands for {each:,.0f} rows, so the left end is rough."
    diagonal = "Probabilities are right where the dots lie on the dashed line."
    return [
        figure("ROC curve", "The dashed line is chance.", charts.roc(scored)),
        figure("Precision-recall curve", share, charts.precision_recall(scored)),
        figure("Calibration", diagonal, charts.calibration(scored)),
    ]


def top_features(meaning: str, terms: Sequence[tuple[str, float]]) -> str:
    largest = max((size for _, size in terms), default=1.0)
    rows = "".join(
        f"<tr><td><bdi>{_text(name)}</bdi></td><td>{size:.3g}</td>"
        f'<td><div class="up" style="width: {size / largest:.1%}"></div></td></tr>'
        for name, size in terms
    )
    return f'{heading("Top features")}{paragraph(meaning)}<table class="features">{rows}</table>'


def main_effects(effects: Sequence[State]) -> str:
    """Of the ``effects`` of an overview."""
    if not effects:
        return ""
    figures = "".join(
        f"<section><h3><bdi>{_text(one['name'])}</bdi></h3>{charts.main_effect(one)}</section>"
        for one in effects
    )
    caption = paragraph(
        "What each column adds to the score by itself, the weightiest first. Each has a scale of "
        "its own. Bars show the frequent values that matter most."
    )
    return f'{heading("Main effects")}{caption}<div class="charts effects">{figures}</div>'


def _text(text: str) -> str:
    return escape(printable(text))
