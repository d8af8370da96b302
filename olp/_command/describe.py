"""A model in words, for the terminal and the report."""

import os
from typing import Any

import numpy as np

from olp._base.types import Array
from olp._base.wording import some
from olp._command.record import Record
from olp._command.run_progress import live_figures, live_tracker

_N_FILES = 8
SORTED = (
    "the rows come sorted by label, or in long runs of one, so live figures mislead; "
    "use olp evaluate on other rows"
)


def facts(model: Any, record: Record | None) -> list[tuple[str, str]]:
    # A model saved for serving does not count its unfinished block; one may also learn in Python.
    n_rows = max(model.n_samples_seen_, record.n_rows - record.n_weightless if record else 0)
    lines = [("rows seen", f"{n_rows:,}")]
    if record and record.schema.pairs:
        lines = [("pairs seen", f"{record.n_rows - record.n_weightless:,}")]
    if record is None:
        lines.append(("features", f"{model.n_features_in_:,}"))
        if hasattr(model, "classes_"):
            lines.append(("labels", some([str(label) for label in model.classes_])))
    else:
        lines += _run_facts(record)
    if full := _full_categories(model):
        lines.append(("hashed", f"later values of {some(full)} share features; see --slots"))
    lines += live_figures(model)
    measured = [entry for entry in (record.inputs if record else ()) if entry.live_auc is not None]
    if record and measured and len(record.inputs) > 1:
        latest = [
            f"{os.path.basename(one.path)} {one.live_auc:.4f}" for one in measured[-_N_FILES:]
        ]
        lines.append(("by file", ", ".join(["…"] * (len(measured) > _N_FILES) + latest)))
    return lines


def _full_categories(model: Any) -> list[str]:
    blocks = {} if model._fitted.encoder is None else model._fitted.encoder._categories
    if (columns := model._fitted.columns) and columns.slots:
        blocks = {columns.names[j]: block for j, block in columns.slots.blocks.items()}
    return [name for name, block in blocks.items() if len(block.names) == block.n_named]


def _run_facts(record: Record) -> list[tuple[str, str]]:
    schema = record.schema
    counts = {
        "empty": record.n_blank,
        "repeating the header": record.n_headers,
        "without a label": record.n_unlabelled,
        "of weight zero": record.n_weightless,
    }
    lines = [
        ("passed over", ", ".join(f"{n:,} {why}" for why, n in counts.items() if n > 0)),
        ("files", some([os.path.basename(entry.path) for entry in record.inputs])),
        ("target", schema.target or ""),
    ]
    if schema.task == "auc":
        share = record.n_positive / max(1, record.n_rows)
        others = [
            f"{schema.shown(name)} ({n:,})" for name, n in record.labels if name != schema.positive
        ]
        lines.append(
            ("positive", f"{schema.shown(schema.positive)} ({record.n_positive:,}, or {share:.2%})")
        )
        lines.append(("negative", some(others)))
    return [(topic, text) for topic, text in lines if text]


def settings(model: Any) -> list[tuple[str, str]]:
    return [(name, str(value)) for name, value in model.get_params(deep=False).items()]


def live_history(model: Any) -> Array | None:
    """Four rows: the rows learned, the live AUC, and its interval's ends."""
    tracker = live_tracker(model)
    reports = [] if tracker is None else [*tracker.history, tracker.report()]
    points = [(one.n_samples, one.auc, one.low, one.high) for one in reports if one.n_rounds]
    return np.array(points).T if len(points) > 1 else None
