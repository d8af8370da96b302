"""How well a model ranks labelled rows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.stats import kendalltau
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

from olp._core.limits import check_size
from olp._core.types import Array
from olp._reports.charts import Scored
from olp._runs.feed import Rows
from olp._runs.scoring import Scoring, outputs
from olp.metrics import auc_interval, grouped_ndcg

Measures = dict[str, float | int | None]

_MAX_FPR = 0.05
_BYTES_A_ROW = 80  # at the peak, while sorting
_NEIGHBOUR_ROWS = 5000
_LINES = {
    "rows": ("rows", "{rows:,}"),
    "positives": ("positives", "{positives:,}"),
    "auc": ("AUC", "{auc:.4f} (95% interval {auc_low:.4f} to {auc_high:.4f})"),
    "partial_auc": ("partial AUC", "{partial_auc:.4f} up to {max_fpr:.3g} false positive rate"),
    "average_precision": ("average precision", "{average_precision:.4f}"),
    "precision_top_1_percent": ("precision, top 1%", "{precision_top_1_percent:.4f}"),
    "queries": ("queries", "{queries:,}, and {skipped_queries:,} with nothing to rank"),
    "ndcg": ("NDCG", "{ndcg:.4f}"),
    "ndcg_at_10": ("NDCG@10", "{ndcg_at_10:.4f}"),
    "kendall_tau": ("Kendall's tau", "{kendall_tau:.4f}"),
    "neighbour_accuracy": ("1-NN accuracy", "{neighbour_accuracy:.4f} among {sample_rows:,} rows"),
}


def evaluate(scoring: Scoring, keep_scores: bool = False) -> tuple[Measures, Scored | None]:
    """The measures that suit the model and, if asked for, a classifier's scores for its curves."""
    scored = None
    with scoring.reading() as chunks:
        rows = (rows for _, rows in chunks)
        if scoring.feed.schema.task == "auc":
            measures, scored = _auc(scoring, rows, keep_scores)
        elif scoring.feed.schema.task == "rank":
            measures = _ndcg(scoring, rows)
        else:
            measures = _neighbours(scoring, rows)
    return {
        name: None if value is None or math.isnan(value) else value
        for name, value in {"rows": scoring.n_rows, **measures}.items()
    }, scored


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


def _auc(scoring: Scoring, chunks: Iterator[Rows], keep: bool) -> tuple[Measures, Scored | None]:
    model, schema = scoring.model, scoring.feed.schema
    positive, score, *probability = _gathered(
        [rows.y == schema.classes[1], *outputs(model, rows, probability=keep)] for rows in chunks
    )
    if positive.all() or not positive.any():
        raise ValueError(
            f"{'Every' if positive.any() else 'No'} row has the positive label "
            f"{schema.shown(schema.positive)}. An AUC needs a file with both classes."
        )
    auc, low, high = auc_interval(positive, score)
    max_fpr = getattr(model, "max_fpr", None) or _MAX_FPR
    measures: Measures = {
        "positives": int(positive.sum()),
        "auc": auc,
        "auc_low": low,
        "auc_high": high,
        "partial_auc": float(roc_auc_score(positive, score, max_fpr=max_fpr)),
        "max_fpr": max_fpr,
        "average_precision": float(average_precision_score(positive, score)),
        "precision_top_1_percent": _precision_at(positive, score, math.ceil(len(score) / 100)),
    }
    return measures, Scored(positive, score, probability[0], np.ones(len(score))) if keep else None


def _precision_at(positive: Array, score: Array, k: int) -> float:
    """Rows that tie at the cut share the places left, so that their order does not matter."""
    cut = np.partition(score, -k)[-k]
    above = score > cut
    return float((positive[above].sum() + (k - above.sum()) * positive[score == cut].mean()) / k)


def _ndcg(scoring: Scoring, chunks: Iterator[Rows]) -> Measures:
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


def _neighbours(scoring: Scoring, chunks: Iterator[Rows]) -> Measures:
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
