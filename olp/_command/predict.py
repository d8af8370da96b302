"""``olp predict``: a CSV row for each row of a file."""

import argparse
import re
from collections.abc import Iterable

import numpy as np

from olp._base.files import check_output, writing_text
from olp._base.wording import note
from olp._command.arguments import given_flags
from olp._command.progress import Bar
from olp._command.run_scoring import Scoring, alert_rule, is_auc, outputs
from olp._tables.arrays import Column, distinct
from olp._tables.values import PLAIN_NUMBER, canonical, written

_MANY_ALERTS = 30  # so that chance seldom halves or doubles their number
_NEEDS_QUOTES = re.compile(r'[",\r\n]')


def run(arguments: argparse.Namespace) -> None:
    if arguments.output not in (None, "-"):
        check_output(arguments.output, [arguments.file, arguments.model])
    scoring = Scoring(given_flags(arguments), labelled=False, watch=Bar)
    model = scoring.model
    if not hasattr(model, "predict") and not hasattr(model, "transform"):
        raise ValueError(f"A {type(model).__name__} does not score single rows. Use it in Python.")
    alerts = alert_rule(model, given_flags(arguments))
    n_reasons = arguments.reasons or 0
    if n_reasons and not hasattr(model, "explain"):
        raise ValueError(f"A {type(model).__name__} has no score to give reasons for.")
    extras = ["alert"] * bool(alerts)
    extras += [f"{part}_{k + 1}" for k in range(n_reasons) for part in ("reason", "share")]
    with scoring.reading() as chunks, writing_text(arguments.output) as file:
        ids, has_header, n_alerts = scoring.feed.ids, False, 0
        for chunk, rows in chunks:
            results = outputs(model, rows, probability=True)
            if alerts:
                results.append(alerts(results[0]))
                n_alerts += int(results[-1].sum())
            if not has_header:  # only now, so that a fault in the first rows precedes any output
                has_header = bool(file.write(_header(scoring, len(results), extras)))
            copied = [_cells(chunk.cells[name], chunk.features is not None) for name in ids]
            computed: list[Iterable[str]] = [map(repr, column.tolist()) for column in results]
            for names, shares in scoring.reasons(rows, n_reasons):
                computed += [map(_as_text, names), map("{:.4g}".format, shares.tolist())]
            file.write("\n".join(map(",".join, zip(*copied, *computed, strict=True))) + "\n")
            file.flush()
        if not has_header:
            file.write(_header(scoring, 0, extras))
    if is_auc(model) and model._fitted.flags_low_scores:
        note(f"scores and probabilities are those of {model.classes_[1]}, so a low one is an alert")
    if arguments.alert_rate:
        _check_alert_rate(arguments.alert_rate, n_alerts, scoring.n_rows)


def _check_alert_rate(goal: float, n_alerts: int, n_rows: int) -> None:
    expected = goal * n_rows
    if max(expected, n_alerts) >= _MANY_ALERTS and not expected / 2 <= n_alerts <= 2 * expected:
        note(
            f"{n_alerts:,} of {n_rows:,} rows are flagged, where --alert-rate asked for about "
            f"{expected:,.0f}. They score unlike the last training rows. For an exact share, take "
            "the highest scores"
        )


def _header(scoring: Scoring, n_results: int, extras: list[str]) -> str:
    model, ids = scoring.model, scoring.feed.ids
    results = [f"component_{index}" for index in range(n_results)]
    if hasattr(model, "predict"):
        results = ["score", "probability"] if is_auc(model) else ["score"]
    results = ["preference"] if scoring.feed.schema.pairs else results
    results += extras
    kept = [f"input_{name}" if name in results else name for name in ids]
    return ",".join([*map(_as_text, kept), *results]) + "\n"


def _cells(column: Column, is_sparse: bool) -> Iterable[str]:
    codes, values = distinct(column)
    spell = canonical if is_sparse and column.type == "double" else _written  # LIBSVM's labels
    return np.array([_as_text(spell(value)) for value in values], dtype=object)[codes]


def _written(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else written(value)


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; after an apostrophe it won't."""
    formula = cell[:1] in ("\t", "\r") or cell.lstrip()[:1] in ("=", "+", "-", "@")
    cell = f"'{cell}" if formula and not PLAIN_NUMBER.fullmatch(cell.strip()) else cell
    return '"' + cell.replace('"', '""') + '"' if _NEEDS_QUOTES.search(cell) else cell
