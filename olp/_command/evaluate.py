"""``olp evaluate``: how well a model ranks labelled rows, or which of two ranks them better."""

import json
import math
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy.stats import kendalltau
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

from olp._base.checks import check_size
from olp._base.files import PAGE, check_output
from olp._base.types import Array
from olp._base.wording import note
from olp._command.arguments import Flags, UsageError
from olp._command.console import say
from olp._command.feed import FileRows
from olp._command.inspect import write_page
from olp._command.reorder import better_order, in_order
from olp._command.scoring import Scoring
from olp._command.tasks import ChoiceTask, ClassTask, EmbedTask, Facts, PairTask, RankTask, Task
from olp._explain import page
from olp._explain.charts import Scored
from olp._readers.base import Chunk
from olp._readers.opening import is_pipe, name_of
from olp.metrics import auc_interval, compare_auc, grouped_ndcg
from olp.trackers import LiveHitRate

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
    "baskets": ("baskets", "{baskets:,}, each scored before it was learned"),
    "hit_rate_at_10": ("hit rate@10", "{hit_rate_at_10:.4f}"),
    "kendall_tau": ("Kendall's tau", "{kendall_tau:.4f}"),
    "neighbour_accuracy": ("1-NN accuracy", "{neighbour_accuracy:.4f} among {sample_rows:,} rows"),
}


def run(flags: Flags) -> None:
    paths = flags["model"]
    if len(paths) > 2:
        raise UsageError(f"--model was given {len(paths)} times. Give one, or two to compare.")
    if len(paths) == 2:
        _compare(flags, paths)
        return
    if "report" in flags:
        check_output(flags["report"], PAGE, [flags["file"], *paths])
    scoring = Scoring(flags | {"model": paths[0]}, labelled=True)
    measures, scored = _evaluate(scoring)
    say(*[json.dumps(measures)] if flags.get("json") else _lines(measures))
    if "report" in flags:
        parts = [page.table(_in_words(measures))]
        parts += [] if scored is None else [page.side_by_side(page.curves(scored))]
        title = f"{os.path.basename(paths[0])} on {os.path.basename(flags['file'])}"
        write_page(flags["report"], title, parts, scoring.task, scoring.record)


def _compare(flags: Flags, paths: list[str]) -> None:
    if "report" in flags:
        raise UsageError("--report describes one model. Leave it out, or give --model once.")
    if flags["file"] != "-":
        os.stat(flags["file"])
    if is_pipe(flags["file"]):
        raise ValueError("Each of two models reads the rows, so save the pipe to a file first.")
    scorings = [Scoring(flags | {"model": path}, labelled=True) for path in paths]
    for path, scoring in zip(paths, scorings, strict=True):
        if not hasattr(scoring.model, "alerts"):
            raise ValueError(
                f"Only models of two classes can be compared, and {path} is a "
                f"{type(scoring.model).__name__}. Evaluate each model on its own."
            )
    (first, a), (second, b) = map(_evaluate, scorings)
    assert a is not None
    assert b is not None
    if not np.array_equal(a.positive, b.positive):
        aims = [
            f"{path} looks for {_positive_label(scoring)} in {scoring.feed.schema.target!r}"
            for path, scoring in zip(paths, scorings, strict=True)
        ]
        mend = "Train both for one label" if "target" in flags else "Pass --target"
        raise ValueError(
            f"The models do not have the same positive rows: {', and '.join(aims)}. {mend}, "
            "or evaluate each model on its own."
        )
    difference, low, high = compare_auc(a.positive, a.score, b.score, sample_weight=a.weight)
    if flags.get("json"):
        models = [{"model": paths[0], **first}, {"model": paths[1], **second}]
        ends = {"auc_difference_low": low, "auc_difference_high": high}
        say(json.dumps({"models": models, "auc_difference": difference, **ends}))
        return
    for path, measures in zip(paths, (first, second), strict=True):
        say(path, *(f"  {line}" for line in _lines(measures)))
    say(
        f"AUC of {paths[0]} less {paths[1]}: {difference:+.4f} "
        f"(95% interval {low:+.4f} to {high:+.4f})",
        "These rows do not show which is better."
        if low <= 0 <= high
        else f"{paths[high < 0]} ranks better.",
    )


def _lines(measures: Measures) -> list[str]:
    return [f"{title:<19}{text}" for title, text in _in_words(measures)]


def _in_words(measures: Measures) -> Facts:
    return [
        (title, "not defined for these rows" if measures[name] is None else form.format(**measures))
        for name, (title, form) in _LINES.items()
        if name in measures
    ]


def _evaluate(scoring: Scoring) -> tuple[Measures, Scored | None]:
    """The measures that suit the model, and a classifier's scores."""
    flags, scored = scoring.flags, None
    if scoring.has_learned_the_file:
        note(f"{flags['model']} has learned {name_of(flags['file'])}, so these figures flatter it")
    with scoring.reading() as chunks:
        task, rows = scoring.task, _rows(scoring, chunks)
        if isinstance(task, ClassTask):
            scored = _scored(scoring, task, rows)
            measures = _auc(scored, getattr(scoring.model, "max_fpr", None) or _MAX_FPR)
        elif isinstance(task, ChoiceTask):
            measures = _hits(scoring, task, chunks)
        elif "weight" in flags:
            raise ValueError("--weight is for models of two classes. Leave it out for this one.")
        else:
            measures = _MEASURES[type(task)](task, rows)
    return {
        name: None if value is None or math.isnan(value) else value
        for name, value in {"rows": scoring.n_rows, **measures}.items()
    }, scored


def _rows(scoring: Scoring, chunks: Iterator[Chunk]) -> Iterator[FileRows]:
    for rows in filter(len, map(scoring.feed.rows, chunks)):
        yield rows
        scoring.count(rows)
    if scoring.n_rows < 2:
        raise ValueError(f"Evaluating needs two labelled rows, and the file has {scoring.n_rows}.")


def _hits(scoring: Scoring, task: ChoiceTask, chunks: Iterator[Chunk]) -> Measures:
    """The model goes on learning, in time order, as it would in use. Nothing is saved."""
    feed, paths = scoring.feed, [scoring.flags["file"]]
    if not is_pipe(paths[0]) and (order := better_order(task, feed, paths)) is not None:
        chunks = in_order(feed, paths, order, lambda chunk: None, None)
    (tracker,) = task.model.watch(LiveHitRate(every=1)).trackers_
    for rows in _rows(scoring, chunks):
        task.learn(rows)
    found = tracker.report()
    return {"baskets": found.n_baskets, "hit_rate_at_10": found.hit_rate, "ndcg_at_10": found.ndcg}


def _gathered(parts: Iterator[list[Any]]) -> list[Array]:
    kept, n_rows = [], 0
    for part in parts:
        kept.append(part)
        n_rows += len(part[0])
        check_size(_BYTES_A_ROW * n_rows, "Ranking these rows", "Evaluate on a part of them.")
    return [np.concatenate(column) for column in zip(*kept, strict=True)]


def _positive_label(scoring: Scoring) -> str:
    return scoring.task.schema.shown(scoring.task.schema.positive)


def _scored(scoring: Scoring, task: ClassTask, chunks: Iterator[FileRows]) -> Scored:
    """The rows that have a weight. Only a report needs their probabilities."""
    in_full = "report" in scoring.flags or task.plays_in_time
    columns = _gathered(
        [
            rows.y == task.schema.classes[1],
            np.ones(len(rows)) if rows.weight is None else rows.weight,
            *(scoring.results(rows).values() if in_full else [task.scores(rows)]),
        ]
        for rows in chunks
    )
    if not columns[1].all():
        columns = [column[columns[1] > 0] for column in columns]
    positive, weight, score, *probability = columns
    if positive.all() or not positive.any():
        row = "row" if len(score) == scoring.n_rows else "row of a weight above 0"
        raise ValueError(
            f"{'Every' if positive.any() else 'No'} {row} has the positive label "
            f"{_positive_label(scoring)}. An AUC needs a file with both classes."
        )
    if scoring.record is None and 3 * positive.sum() > 2 * len(positive):
        note(f"the model's positive label is {_positive_label(scoring)}, the commoner one")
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


def _preferences(task: Task, chunks: Iterator[FileRows]) -> Measures:
    (chances,) = _gathered([task.results(rows)["preference"]] for rows in chunks)
    return {
        "accuracy": float(np.mean(np.sign(chances - 0.5) + 1) / 2),
        "log_loss": float(-np.log(chances.clip(min=1e-300)).mean()),
    }


def _ndcg(task: Task, chunks: Iterator[FileRows]) -> Measures:
    relevance, score, *queries = _gathered(
        [np.asarray(rows.y), task.results(rows)["score"]] + [rows.qid] * (rows.qid is not None)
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


def _neighbours(task: Task, chunks: Iterator[FileRows]) -> Measures:
    """How often a row's nearest other row has its label, in a uniform sample of the file."""
    if not hasattr(task.model, "components_"):
        raise ValueError(f"Evaluate a {type(task.model).__name__} in Python.")
    generator = np.random.default_rng(0)
    sample: list[Any] = []
    for rows in chunks:
        points = np.column_stack(list(task.results(rows).values()))
        new: list[Any] = [generator.random(len(rows)), points, rows.y]
        both = [np.concatenate(pair) for pair in zip(sample, new, strict=True)] if sample else new
        lowest = np.argsort(both[0])[:_NEIGHBOUR_ROWS]
        sample = [column[lowest] for column in both]
    _, points, labels = sample
    nearest = NearestNeighbors(n_neighbors=1).fit(points).kneighbors(return_distance=False)[:, 0]
    accuracy = float(np.mean(labels[nearest] == labels))
    return {"neighbour_accuracy": accuracy, "sample_rows": len(labels)}


_MEASURES: dict[type[Task], Callable[[Task, Iterator[FileRows]], Measures]] = {
    RankTask: _ndcg,
    PairTask: _preferences,
    EmbedTask: _neighbours,
}
