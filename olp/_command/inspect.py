"""A model in words: for ``olp inspect``, for the end of ``olp train``, and for the reports."""

import os
import re
from typing import Any, NamedTuple

import numpy as np

from olp._base.files import writing_text
from olp._base.state import State
from olp._base.types import Array
from olp._base.wording import some
from olp._command.arguments import Flags
from olp._command.console import say
from olp._command.record import Record, Schema
from olp._command.scoring import load_with_record
from olp._command.tasks import ChoiceTask, Facts, Task, task_name, task_type
from olp._explain import charts, page
from olp._explain.overview import spread
from olp._tables.columns import Encoded
from olp.trackers import LiveAUC

SORTED = (
    "the rows come sorted by label, or in long runs of one, so live figures mislead; use olp "
    "evaluate on other rows"
)
_N_FILES, _N_EXAMPLES, _N_FEATURES, _N_EFFECTS = 8, 3, 20, 30
_N_POINTS = 16  # at which a metric with landmarks is measured
_NOBODY = "\0"  # a user whom no recommender knows
_SLOT = re.compile(r"=\((words|other|unused) \d+\)$")


def run(flags: Flags) -> None:
    model, record = load_with_record(flags["model"])
    schema = record.schema if record else Schema(task_name(model))
    task = task_type(schema)(model, schema)
    lines = facts(task, record)
    if hasattr(model, "features_"):
        lines.append(("model", model.features_))
    kinds = model.kinds_ if model.columns_ else {}
    for kind in dict.fromkeys(kinds.values()):
        lines.append((kind, some([name for name in kinds if kinds[name] == kind], 30)))
    say(type(model).__name__, *(f"  {topic:<14}{text}" for topic, text in lines))
    say("Settings", *(f"  {name:<14}{value}" for name, value in _settings(model)))
    if isinstance(task, ChoiceTask):
        top = model.recommend(_NOBODY, flags["top"]) if flags["top"] else {"item": [], "score": []}
        say("Popular now", *map("  {1:>10.4g}  {0}".format, top["item"], top["score"]))
        return
    meaning, terms, effects = weightiest(task, record, flags["top"])
    bars = {one["name"]: one for one in effects if one["form"] == "values"}
    say(f"Weightiest features. {meaning}")
    for name, size in terms:
        say(f"  {size:>10.4g}  {_examples(bars[name]) if name in bars else name}")


def _examples(effect: State) -> str:
    """A term's name, with the values that matter most."""
    listed = map("{} ({:+.2g})".format, effect["labels"][:_N_EXAMPLES], effect["shares"])
    return f"{effect['name']}={', '.join(listed)}"


def _settings(model: Any) -> Facts:
    return [(name, str(value)) for name, value in model.get_params(deep=False).items()]


def facts(task: Task, record: Record | None) -> Facts:
    model = task.model
    if record is None:
        lines = [
            ("rows seen", f"{model.n_samples_seen_:,}"),
            ("features", f"{model.n_features_in_:,}" if hasattr(model, "n_features_in_") else ""),
            ("labels", some([str(label) for label in getattr(model, "classes_", ())])),
        ]
    else:
        lines = _run_facts(model, record)
    if (columns := model.columns_) and columns.slots:
        blocks = columns.slots.blocks.items()
        if full := [columns.names[j] for j, block in blocks if len(block.keys) == block.n_named]:
            lines.append(("hashed", f"later values of {some(full)} share features; see --slots"))
    lines.append(("history", some(list(dict.fromkeys(getattr(model, "history_", ()))))))
    if isinstance(task, ChoiceTask):
        lines += [("users", f"{model.n_users_:,}"), ("items", f"{len(model.items_):,}")]
        lines.append(("words from", some(model.described_by_)))
    lines += task.live_figures()
    if record and len(record.inputs) > 1:
        measured = [entry for entry in record.inputs if entry.live_auc is not None]
        latest = [f"{os.path.basename(one.path)} {one.live_auc:.4f}" for one in measured]
        lines.append(("by file", ", ".join(["…"] * (len(latest) > _N_FILES) + latest[-_N_FILES:])))
    return [(topic, text) for topic, text in lines if text]


def _run_facts(model: Any, record: Record) -> Facts:
    schema, n_learned = record.schema, record.n_rows - record.n_weightless
    # A model saved for serving does not count its unfinished block; one may also learn in Python.
    seen = ("rows seen", f"{max(model.n_samples_seen_, n_learned):,}")
    counts = {
        "empty": record.n_blank,
        "repeating the header": record.n_headers,
        "without a label": record.n_unlabelled,
        "of weight zero": record.n_weightless,
    }
    lines = [
        ("pairs seen", f"{n_learned:,}") if schema.pairs else seen,
        ("passed over", ", ".join(f"{n:,} {why}" for why, n in counts.items() if n > 0)),
        ("files", some([os.path.basename(entry.path) for entry in record.inputs])),
        ("target", schema.target or ""),
    ]
    if (positive := schema.positive) is not None:
        share = record.n_positive / max(1, record.n_rows)
        others = [
            f"{schema.shown(name) if name else 'unreported'} ({n:,})"
            for name, n in record.labels
            if name != positive
        ]
        lines.append(
            ("positive", f"{schema.shown(positive)} ({record.n_positive:,}, or {share:.2%})")
        )
        lines.append(("negative", some(others)))
    return lines


class Weightiest(NamedTuple):
    meaning: str  # of the figures
    terms: list[tuple[str, float]]  # the largest first
    effects: list[State]  # the main effects, if the model explains itself


def weightiest(task: Task, record: Record | None, n: int) -> Weightiest:
    """A raw coefficient would only show which feature has the smallest unit."""
    model, rename = task.model, task.schema.renamed
    if record is not None and record.importance is not None:
        meaning, terms = record.importance
        return Weightiest(meaning, [(name, abs(size)) for name, size in terms[:n]], [])
    try:
        found = _overview(model)
    except ValueError as error:  # such as a model that holds no rows to measure them on
        return Weightiest(str(error), [], [])
    terms = zip(found["names"][:n], found["sizes"][:n].tolist(), strict=True)
    return Weightiest(
        found.get("meaning", "The standard deviation of each term's share of the score."),
        [(rename(name), size) for name, size in terms if size],
        [effect | {"name": rename(effect["name"])} for effect in found.get("effects", ())],
    )


def _overview(model: Any) -> State:
    if hasattr(model, "overview"):
        return dict(model.overview())
    if hasattr(model, "importances"):
        sizes = model.importances()
        return {"names": sizes.index.tolist(), "sizes": sizes.to_numpy()}
    return _moves(model)


def _moves(model: Any) -> State:
    """For a model with no terms: what one standard deviation of each feature does to its output."""
    meaning = "The distance that one standard deviation of the feature makes."
    if hasattr(model, "landmarks_"):
        points, steps = model.landmarks_[:_N_POINTS], np.diag(np.nan_to_num(model.scale_, posinf=0))
        before = model.transform(Encoded(points))
        moves = [model.transform(Encoded(points + step)) - before for step in steps]
        sizes = np.sqrt(np.square(moves).sum(axis=2).mean(axis=1))
    elif hasattr(model, "components_"):
        sizes = np.linalg.norm(model.components_, axis=0) * _deviations(model)
    elif hasattr(model, "coef_"):
        meaning = "How far one standard deviation of the feature moves the score."
        sizes = np.abs(np.ravel(model.coef_)) * _deviations(model)
    else:
        raise ValueError(f"A {type(model).__name__} has no weight for each feature.")
    names = getattr(model, "feature_names_in_", [f"feature {k}" for k in range(len(sizes))])
    names = model.columns_.feature_names() if model.columns_ else names
    order = np.argsort(-sizes, kind="stable")
    listed = [_SLOT.sub("=(other values)", str(names[k])) for k in order]
    return {"meaning": meaning, "names": listed, "sizes": sizes[order]}


def _deviations(model: Any) -> Array:
    if len((held := model.buffer_).weights) < 2:
        raise ValueError("The model holds no training rows to measure them on.")
    return spread(held.rows, held.weights)


def write_training_page(path: str, task: Task, record: Record) -> None:
    title = f"Training of {os.path.basename(path)}"
    if task.plays_in_time:
        with writing_text(record.flags["report"]) as file:
            file.write(task.model.report().to_html(title))
        return
    parts, figures = [page.table(facts(task, record))], []
    if record.sorted_by_label:
        parts.append(page.paragraph(f"{SORTED.capitalize()}.", stands_out=True))
    if tracker := task.tracker(LiveAUC):
        reports = [one for one in (*tracker.history, tracker.report()) if one.n_rounds]
        if len(points := np.array([(r.n_samples, r.auc, r.low, r.high) for r in reports])) > 1:
            caption = "Of all rows so far. The band is a 95% interval that holds at every moment."
            figures.append(page.figure("Live AUC", caption, charts.live_auc(*points.T)))
    if (scored := _sampled(record)) is not None:
        figures += page.curves(scored)
        caveat = (
            f"The curves are from {len(scored.score):,} rows, each scored before the model "
            "learned it. They include its early mistakes, but assume that each label comes at "
            "once. On a stream that changes, a model that stops learning can do much worse, so "
            "use olp evaluate on later rows."
        )
        parts.append(page.paragraph(caveat))
    elif record.schema.task == "auc":
        parts.append(page.paragraph("Too few rows of one class were scored to draw curves from."))
    write_page(record.flags["report"], title, [*parts, page.side_by_side(figures)], task, record)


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


def write_page(path: str, title: str, parts: list[str], task: Task, record: Record | None) -> None:
    """These parts, and then what the model has learned."""
    meaning, terms, effects = weightiest(task, record, _N_FEATURES)
    parts = [*parts, page.top_features(meaning, terms), page.main_effects(effects[:_N_EFFECTS])]
    parts += [page.heading("Settings"), page.table(_settings(task.model))]
    with writing_text(path) as file:
        file.write(page.page(title, parts))
