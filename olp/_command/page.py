"""The report: one page with no scripts and no links, in which all that came from data is text."""

import os
from collections.abc import Sequence
from html import escape
from typing import Any

import numpy as np

import olp
from olp._base.files import writing_text
from olp._base.state import State
from olp._base.wording import printable
from olp._command.describe import SORTED, facts, live_history, settings
from olp._command.flags import Flags
from olp._command.importance import weightiest
from olp._command.record import Record
from olp._explain import charts

Pairs = Sequence[tuple[str, str]]

_N_FEATURES, _N_EFFECTS = 20, 30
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


def write_training(path: str, model_path: str, model: Any, record: Record) -> None:
    parts = [_table(facts(model, record))]
    if record.sorted_by_label:
        parts.append(f'<p class="note">{escape(SORTED.capitalize())}.</p>')
    if record.schema.task == "auc":
        figures, scored = [], _sampled(record)
        if (history := live_history(model)) is not None:
            caption = "Of all rows so far. The band is a 95% interval that holds at every moment."
            figures.append(_figure("Live AUC", caption, charts.live_auc(*history)))
        if scored is None:
            parts.append("<p>Too few rows of one class were scored to draw curves from.</p>")
        else:
            figures += _curves(scored)
            parts.append(
                f"<p>The curves are from {len(scored.score):,} rows, each scored before the model "
                "learned it. They include its early mistakes, but assume that each label comes at "
                "once. On a stream that changes, a model that stops learning can do much worse, so "
                "use olp evaluate on later rows.</p>"
            )
        parts.append(f'<div class="charts">{"".join(figures)}</div>')
    _write(path, f"Training of {os.path.basename(model_path)}", parts, model, record)


def write_evaluation(
    flags: Flags,
    model: Any,
    record: Record | None,
    measures: Pairs,
    scored: charts.Scored | None,
) -> None:
    parts = [_table(measures)]
    if scored is not None:
        parts.append(f'<div class="charts">{"".join(_curves(scored))}</div>')
    title = f"{os.path.basename(flags['model'])} on {os.path.basename(flags['file'])}"
    _write(flags["report"], title, parts, model, record)


def _write(path: str, title: str, parts: list[str], model: Any, record: Record | None) -> None:
    body = [f"<h1>{_text(title)}</h1>", *parts, _features(model, record)]
    body += ["<h2>Settings</h2>", _table(settings(model))]
    with writing_text(path) as file:
        file.write(
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
            f"<title>{_text(title)}</title><style>{_STYLE}</style></head><body>\n"
        )
        file.write("\n".join(body))
        file.write(f"\n<footer>olp {olp.__version__}</footer></body></html>\n")


def _sampled(record: Record) -> charts.Scored | None:
    samples = record.samples
    sizes = [len(sample.scores) for sample in samples]
    if min(sizes) < 2:
        return None
    return charts.Scored(
        np.repeat([False, True], sizes),
        np.concatenate([sample.scores for sample in samples]),
        np.concatenate([sample.probabilities for sample in samples]),
        np.repeat([sample.n_seen / len(sample.scores) for sample in samples], sizes),
    )


def _curves(scored: charts.Scored) -> list[str]:
    each = scored.weight[~scored.positive].max()
    rough = f" A sampled negative stands for {each:,.0f} rows, so the left end is rough." * bool(
        each > 2
    )
    return [
        _figure("ROC curve", "The dashed line is chance.", charts.roc(scored)),
        _figure(
            "Precision-recall curve",
            f"The dashed line is the share of positives.{rough}",
            charts.precision_recall(scored),
        ),
        _figure(
            "Calibration",
            "Probabilities are right where the dots lie on the dashed line.",
            charts.calibration(scored),
        ),
    ]


def _figure(title: str, caption: str, svg: str) -> str:
    return f"<section><h2>{title}</h2>{svg}<p>{caption}</p></section>"


def _features(model: Any, record: Record | None) -> str:
    found = weightiest(model, record, _N_FEATURES)
    largest = max((abs(effect) for _, effect in found.terms), default=1.0)
    rows = "".join(
        f"<tr><td><bdi>{_text(name)}</bdi></td><td>{effect:.3g}</td><td>"
        f'<div class="{"up" if effect > 0 else "down"}" '
        f'style="width: {abs(effect) / largest:.1%}"></div></td></tr>'
        for name, effect in found.terms
    )
    table = f'<p>{escape(found.meaning)}</p><table class="features">{rows}</table>'
    return f"<h2>Top features</h2>{table}{_main_effects(found.effects[:_N_EFFECTS])}"


def _main_effects(effects: list[State]) -> str:
    if not effects:
        return ""
    figures = "".join(
        f"<section><h3><bdi>{_text(effect['name'])}</bdi></h3>{charts.main_effect(effect)}</section>"
        for effect in effects
    )
    return (
        "<h2>Main effects</h2><p>What each column adds to the score by itself, the weightiest "
        "first. Each has a scale of its own. Bars show the frequent values and words that matter "
        f'most.</p><div class="charts effects">{figures}</div>'
    )


def _table(pairs: Pairs) -> str:
    rows = "".join(f"<tr><th>{_text(name)}</th><td>{_text(text)}</td></tr>" for name, text in pairs)
    return f"<table>{rows}</table>"


def _text(text: str) -> str:
    return escape(printable(text))
