"""How well a model ranks labelled rows."""

import math
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import kendalltau
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

from olp._base.checks import check_size
from olp._base.types import Array
from olp._base.wording import note
from olp._command.feed import FileRows, located
from olp._command.flags import Flags
from olp._command.run_progress import Progress
from olp._command.run_scoring import Scoring, is_auc, outputs
from olp._estimators.serving import preference_log_odds
from olp._explain.charts import Scored
from olp._readers.opening import is_pipe
from olp.metrics import AUCDifference, auc_interval, compare_auc, grouped_ndcg
from olp.trackers._live_ranking import preference_figures

Measures = dict[str, float | int | None]

_MAX_FPR = 0.05
_BYTES_A_ROW = 112  # at the peak, while sorting
_NEIGHBOUR_ROWS = 5000
_LINES = {
    "rows": ("rows", "{rows:,}"),
    "positives": ("positives", "{positives:,}"),
    "auc": ("AUC", "{auc:.4f} (95% interval {auc_low:.4f} to {auc_high:.4f})"),
    "partial_auc": ("partial AUC", "{partial_auc:.4f} up to {max_fpr:.3g} false positive rate"),
    "average_precision": ("average precision", "{average_precision:.4f}"),
    "precision_top_1_percent": ("precision, top 1%", "{precision_top_1_percent:.4f}"),
    "accuracy": ("accuracy", "{accuracy:.4f}"),
    "log_loss": ("log loss", "{log_loss:.4f}"),
    "queries": ("queries", "{queries:,}, and {skipped_queries:,} with nothing to rank"),
    "ndcg": ("NDCG", "{ndcg:.4f}"),
    "ndcg_at_10": ("NDCG@10", "{ndcg_at_10:.4f}"),
    "kendall_tau": ("Kendall's tau", "{kendall_tau:.4f}"),
    "neighbour_accuracy": ("1-NN accuracy", "{neighbour_accuracy:.4f} among {sample_rows:,} rows"),
}


def evaluate(scoring: Scoring, keep_scores: bool = False) -> tuple[Measures, Scored | None]:
    """The measures that suit the model, and a classifier's scores.

    Those have their probabilities, which its curves need, only with ``keep_scores``.
    """
    scored = None
    scoring.note_if_learned()
    with scoring.reading() as chunks:
        rows, schema = (rows for _, rows in chunks), scoring.feed.schema
        if schema.task == "auc":
            scored = _scored(scoring, rows, keep_scores)
            if scoring.record is None and 3 * scored.positive.sum() > 2 * len(scored.positive):
                note(f"the model's positive label is {scoring.positive_label}, the commoner one")
            measures = _auc(scored, getattr(scoring.model, "max_fpr", None) or _MAX_FPR)
        elif schema.weight is not None:
            raise ValueError("--weight is for models of two classes. Leave it out for this one.")
        elif schema.pairs:
            measures = _preferences(scoring, rows)
        elif schema.task == "rank":
            measures = _ndcg(scoring, rows)
        else:
            measures = _neighbours(scoring, rows)
    return {
        name: None if value is None or math.isnan(value) else value
        for name, value in {"rows": scoring.n_rows, **measures}.items()
    }, scored


def compare(
    flags: Flags, paths: list[str], watch: type[Progress] = Progress
) -> tuple[list[Measures], AUCDifference]:
    """Two classifiers' measures on one file, and the first's AUC less the second's."""
    if flags["file"] != "-":
        os.stat(flags["file"])
    if is_pipe(flags["file"]):
        raise ValueError("Each of two models reads the rows, so save the pipe to a file first.")
    scorings = [Scoring(flags | {"model": path}, labelled=True, watch=watch) for path in paths]
    for path, scoring in zip(paths, scorings, strict=True):
        if not is_auc(scoring.model):
            raise ValueError(
                f"Only models of two classes can be compared, and {path} is a "
                f"{type(scoring.model).__name__}. Evaluate each model on its own."
            )
    (first, a), (second, b) = map(evaluate, scorings)
    assert a is not None
    assert b is not None
    if not np.array_equal(a.positive, b.positive):
        aims = [
            f"{path} looks for {scoring.positive_label} in {scoring.feed.schema.target!r}"
            for path, scoring in zip(paths, scorings, strict=True)
        ]
        mend = "Train both for one label" if "target" in flags else "Pass --target"
        raise ValueError(
            f"The models do not have the same positive rows: {', and '.join(aims)}. {mend}, "
            "or evaluate each model on its own."
        )
    return [first, second], compare_auc(a.positive, a.score, b.score, sample_weight=a.weight)


def in_words(measures: Measures) -> list[tuple[str, str]]:
    return [
        (title, "not defined for these rows" if measures[name] is None else form.format(**measures))
        for name, (title, form) in _LINES.items()
        if name in measures
    ]


def _gathered(parts: Iterator[list[Any]]) -> list[Array]:
    kept, n_rows = [], 0
    for part in parts:
        kept.append(part)
        n_rows += len(part[0])
        check_size(_BYTES_A_ROW * n_rows, "Ranking these rows", "Evaluate on a part of them.")
    _need_rows(n_rows)
    return [np.concatenate(column) for column in zip(*kept, strict=True)]


def _need_rows(n_rows: int) -> None:
    if n_rows < 2:
        raise ValueError(f"The file has {n_rows} labelled rows. Evaluating needs at least two.")


def _scored(scoring: Scoring, chunks: Iterator[FileRows], with_probability: bool) -> Scored:
    """The rows that have a weight."""
    model, schema = scoring.model, scoring.feed.schema
    columns = _gathered(
        [
            rows.y == schema.classes[1],
            np.ones(len(rows)) if rows.weight is None else rows.weight,
            *outputs(model, rows, probability=with_probability),
        ]
        for rows in chunks
    )
    if not columns[1].all():
        columns = [column[columns[1] > 0] for column in columns]
    positive, weight, score, *probability = columns
    if model._fitted.flags_low_scores:
        positive, score, probability = ~positive, -score, [1 - p for p in probability]
    if positive.all() or not positive.any():
        row = "row" if len(score) == scoring.n_rows else "row of a weight above 0"
        raise ValueError(
            f"{'Every' if positive.any() else 'No'} {row} has the positive label "
            f"{scoring.positive_label}. An AUC needs a file with both classes."
        )
    return Scored(positive, score, probability[0] if probability else np.empty(0), weight)


def _auc(scored: Scored, max_fpr: float) -> Measures:
    rows, weights = (scored.positive, scored.score), {"sample_weight": scored.weight}
    auc, low, high = auc_interval(*rows, sample_weight=scored.weight)
    return {
        "positives": int(scored.positive.sum()),
        "auc": auc,
        "auc_low": low,
        "auc_high": high,
        "partial_auc": float(roc_auc_score(*rows, max_fpr=max_fpr, **weights)),
        "max_fpr": max_fpr,
        "average_precision": float(average_precision_score(*rows, **weights)),
        "precision_top_1_percent": _top_precision(scored),
    }


def _top_precision(scored: Scored) -> float:
    """Rows that tie at the cut share the places left, so that their order does not matter."""
    ranks, weight = np.unique(-scored.score, return_inverse=True)[1], scored.weight
    flagged, hits = (np.bincount(ranks, w).cumsum() for w in (weight, weight * scored.positive))
    top = flagged[-1] * math.ceil(len(weight) / 100) / len(weight)
    return float(np.interp(top, np.append(0.0, flagged), np.append(0.0, hits)) / top)


def _preferences(scoring: Scoring, chunks: Iterator[FileRows]) -> Measures:
    sums = np.zeros(2)
    for rows in chunks:
        with located(rows.place):
            sums += preference_figures(
                preference_log_odds(scoring.model._fitted, rows.X, rows.other)
            ).sum(axis=0)
    _need_rows(scoring.n_rows)
    return dict(zip(("accuracy", "log_loss"), (sums / scoring.n_rows).tolist(), strict=True))


def _ndcg(scoring: Scoring, chunks: Iterator[FileRows]) -> Measures:
    relevance, score, *queries = _gathered(
        [np.asarray(rows.y), *outputs(scoring.model, rows)] + [rows.qid] * (rows.qid is not None)
        for rows in chunks
    )
    qid = queries[0] if queries else None
    whole = grouped_ndcg(relevance, score, qid, gain="exponential")
    measures: Measures = {
        "ndcg": float(whole),
        "ndcg_at_10": float(grouped_ndcg(relevance, score, qid, k=10, gain="exponential")),
    }
    if qid is None:
        return {**measures, "kendall_tau": float(kendalltau(relevance, score).statistic)}
    return {**measures, "queries": whole.n_queries, "skipped_queries": whole.n_skipped}


def _neighbours(scoring: Scoring, chunks: Iterator[FileRows]) -> Measures:
    """How often a row's nearest other row has its label, in a uniform sample of the file."""
    if not hasattr(scoring.model, "components_"):
        raise ValueError(f"Evaluate a {type(scoring.model).__name__} in Python.")
    generator = np.random.default_rng(0)
    sample: list[Any] = []
    for rows in chunks:
        points = np.column_stack(outputs(scoring.model, rows))
        new: list[Any] = [generator.random(len(rows)), points, rows.y]
        both = [np.concatenate(pair) for pair in zip(sample, new, strict=True)] if sample else new
        lowest = np.argsort(both[0])[:_NEIGHBOUR_ROWS]
        sample = [column[lowest] for column in both]
    _need_rows(scoring.n_rows)
    _, points, labels = sample
    nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors(return_distance=False)[:, 0]
    accuracy = float(np.mean(labels[nearest] == labels))
    return {"neighbour_accuracy": accuracy, "sample_rows": len(labels)}
