"""``olp predict``: a CSV row for each row of a file."""

import argparse
import csv
from itertools import chain
from typing import Any

from olp._cli.arguments import given_flags
from olp._cli.progress import Bar
from olp._core.files import check_output, writing_text
from olp._core.types import Array, Matrix
from olp._runs.scoring import Scoring, is_auc, scores, transformed
from olp._tables.cells import PLAIN_NUMBER, Column, canonical


def run(arguments: argparse.Namespace) -> None:
    if arguments.output not in (None, "-"):
        check_output(arguments.output, [arguments.file, arguments.model])
    scoring = Scoring(given_flags(arguments), labelled=False, watch=Bar)
    model = scoring.model
    with scoring.reading() as chunks, writing_text(arguments.output) as file:
        writer, ids = csv.writer(file, lineterminator="\n"), scoring.feed.ids
        first = next(chunks, None)  # so that a fault in the first rows comes before any output
        results = _names(model, first[1].X if first else None)
        kept = [f"input_{name}" if name in results else name for name in ids]
        writer.writerow([*map(_as_text, kept), *results])
        for chunk, rows in chain([first] if first else [], chunks):
            copied = [_cells(chunk.frame[name]) for name in ids]
            computed = [column.tolist() for column in _results(model, rows.X)]
            writer.writerows(zip(*copied, *computed, strict=True))


def _names(model: Any, X: Matrix | None) -> list[str]:
    if hasattr(model, "predict"):
        return ["score", "probability"] if is_auc(model) else ["score"]
    if not hasattr(model, "transform"):
        raise ValueError(f"A {type(model).__name__} does not score single rows. Use it in Python.")
    width = 0 if X is None else model.transform(X[:1]).shape[1]
    return [f"component_{index}" for index in range(width)]


def _results(model: Any, X: Matrix) -> list[Array]:
    if not hasattr(model, "predict"):
        return list(transformed(model, X).T)
    return [scores(model, X), *([model.predict_proba(X)[:, 1]] if is_auc(model) else [])]


def _cells(column: Column) -> list[str]:
    if column.dtype.kind in "if":  # LIBSVM's labels and query ids
        return [canonical(value) for value in column.tolist()]
    return [_as_text(str(cell)) for cell in column.fillna("").tolist()]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula; after an apostrophe it won't."""
    formula = cell[:1] in ("\t", "\r") or cell.lstrip()[:1] in ("=", "+", "-", "@")
    return f"'{cell}" if formula and not PLAIN_NUMBER.fullmatch(cell.strip()) else cell
