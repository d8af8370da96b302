"""A saved model, ready to score files."""

import contextlib
import warnings
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import olp
from olp._base.types import Array
from olp._base.wording import flag, note
from olp._command.feed import FileRows, Schema, column_named, layout_of, located, read_options
from olp._command.flags import ALERT_GOALS, TASKS, Flags
from olp._command.naming import renamer
from olp._command.pairs import feature_names, feed_type, find_pairs
from olp._command.record import Record
from olp._command.run_progress import Progress
from olp._command.watching import DriftWatch
from olp._estimators.reading import encoded_rows
from olp._estimators.serving import explanation
from olp._readers.base import Chunk, Expected, Reader
from olp._readers.opening import fingerprint, is_pipe, name_of, open_reader
from olp._readers.sparse import LABEL, QUERY, LibsvmReader
from olp._tables.columns import Encoded, plain_columns
from olp._tables.values import canonical

_FILE_FLAGS = ("skip", "delimiter", "quoting", "encoding")


def load_with_record(path: str) -> tuple[Any, Record | None]:
    model = olp.load(path)
    record = Record.of(model)
    if record is not None and not record.finished:
        note(f"{path} is a checkpoint at row {record.n_rows:,}; --resume finishes it")
    return model, record


def outputs(model: Any, rows: FileRows, probability: bool = False) -> list[Array]:
    """The scores and, if asked for, a classifier's probabilities; or else a metric's components."""
    with located(rows.place):
        if not hasattr(model, "predict"):
            return list(np.asarray(model.transform(rows.X)).T)
        if rows.other is not None:
            return [model.predict_preference(rows.X, rows.other)]
        if not is_auc(model):
            return [model.predict(rows.X)]
        if not probability:
            return [model.decision_function(rows.X)]
        X = (
            Encoded(encoded_rows(model._fitted, rows.X)) if model._fitted.columns else rows.X
        )  # read once
        return [model.decision_function(X), model.predict_proba(X)[:, 1]]


def alert_rule(model: Any, flags: Flags) -> Callable[[Array], Array] | None:
    """If the flags set a goal for alerts: from scores to 1 for a row to flag, and otherwise 0."""
    goal = {name: flags[name] for name in ALERT_GOALS if name in flags}
    if not goal:
        return None
    if not is_auc(model):
        raise ValueError(
            f"{flag(*goal)} is for models of two classes, and this is a {type(model).__name__}. "
            "Leave it out."
        )
    tail, cut = model._cut(*map(goal.get, ALERT_GOALS))
    return lambda scores: (tail * scores > cut).astype(np.int8)


def is_auc(model: Any) -> bool:
    return type(model).__name__ == TASKS["auc"]


class Scoring:
    """A model and a file. ``reading`` matches the columns, and gives each chunk with its rows."""

    def __init__(self, flags: Flags, labelled: bool, watch: type[Progress] = Progress) -> None:
        self.model, self.record = load_with_record(flags["model"])
        self._flags, self._labelled, self._watch = flags, labelled, watch
        self.n_rows = 0

    @contextlib.contextmanager
    def reading(self) -> Iterator[Iterator[tuple[Chunk, FileRows]]]:
        flags, path = self._flags, self._flags["file"]
        with contextlib.ExitStack() as stack:
            opened, known = None, {}
            if self.record is None:
                # The feed orders the columns, and hands the model rows without names.
                warnings.filterwarnings("ignore", "X does not have valid feature names")
                names = [*getattr(self.model, "feature_names_in_", []), flags.get("target", "")]
                expected = Expected(list(filter(None, names)))
                opened = stack.enter_context(open_reader(path, read_options(flags), expected))
                schema, layout = _guess_schema(self.model, opened, flags)
            else:
                roles = {role: flags[role] for role in ("target", "qid") if role in flags}
                schema, layout = replace(self.record.schema, **roles), layout_of(self.model)
                known, flags = self.record.flags, _as_in_training(self.record, path) | flags
            if "pair" in flags:
                if schema.task != "rank":
                    raise ValueError("--pair is for rankers. Leave it out for this model.")
                opened = opened or stack.enter_context(
                    open_reader(path, read_options(flags), Expected())
                )
                pairs = find_pairs(flags["pair"], opened)
                schema = replace(schema, pairs=pairs, target=flags.get("target"), qid=None)
            elif schema.pairs and (flags.get("single") or "qid" in flags):
                schema = replace(schema, pairs=[], target=flags.get("target"))
            if self._labelled and schema.target is None and not schema.pairs:
                raise ValueError(
                    f"{flags['model']} does not know its label's column. Pass --target."
                )
            schema = replace(schema, weight=flags.get("weight"))
            as_array = self.model._fitted.columns is None
            self.feed = feed_type(schema)(
                schema, layout, flags, labelled=self._labelled, as_array=as_array
            )
            chunks = stack.enter_context(self.feed.open(path, opened=opened, known=known))
            yield stack.enter_context(contextlib.closing(self._rows(name_of(path), chunks)))

    @property
    def positive_label(self) -> str:
        schema = self.feed.schema
        return schema.shown(
            schema.negative if self.model._fitted.flags_low_scores else schema.positive
        )

    def note_if_learned(self) -> None:
        model, path = self._flags["model"], self._flags["file"]
        if self.record is not None and _has_learned(self.record, path):
            note(f"{model} has learned {name_of(path)}, so these figures flatter it")

    def reasons(self, rows: FileRows, n: int) -> list[tuple[list[str], Array]]:
        """Each row's weightiest term with its share of the score, then its second, and so on."""
        if not n:
            return []
        if rows.other is not None:
            raise ValueError("--reasons explains single rows, not pairs. Leave it out.")
        with located(rows.place):
            table = explanation(self.model._fitted, rows.X, n)
        rename = renamer(self.feed.schema)
        return [
            (list(map(rename, table[f"reason_{k}"])), table[f"share_{k}"]) for k in range(1, n + 1)
        ]

    def _rows(
        self, name: str, chunks: Iterator[Chunk]
    ) -> Generator[tuple[Chunk, FileRows], None, None]:
        n_blank = n_headers = 0
        drift = DriftWatch(self.model, self.feed.schema, name, is_pipe(self._flags["file"]))
        if drift.is_on:  # which says the same, of the whole file
            warnings.filterwarnings("ignore", "Most values of the column")
        with contextlib.closing(self._watch(name, lambda: f"{self.n_rows:,} rows")) as progress:
            for chunk in chunks:
                rows = self.feed.rows(chunk)
                self.n_rows += len(rows)
                n_blank, n_headers = n_blank + chunk.n_blank, n_headers + chunk.n_headers
                if len(rows):
                    yield chunk, rows
                    drift.add(rows)
                progress.show(chunk.progress)
        drift.tell()
        if n_blank:
            note(f"passed over {n_blank:,} rows of {name} with every cell empty")
        if n_headers:
            note(f"passed over {n_headers:,} rows of {name} that repeat its header")


def _as_in_training(record: Record, path: str) -> Flags:
    """The flags that training needed, if this is one of its files."""
    flags = {name: record.flags[name] for name in _FILE_FLAGS if name in record.flags}
    return flags if flags and _has_learned(record, path) else {}


def _has_learned(record: Record, path: str) -> bool:
    return not is_pipe(path) and fingerprint(path) in {one.fingerprint for one in record.inputs}


def _guess_schema(model: Any, reader: Reader, flags: Flags) -> tuple[Schema, Any]:
    """For a model from Python: its columns by name if it has names, and otherwise in order."""
    task = "auc" if is_auc(model) else "rank" if hasattr(model, "predict") else "metric"
    roles = [column_named(flags[r], r, reader) if r in flags else None for r in ("target", "qid")]
    schema = Schema(task, reader.columns, roles[0], roles[1], header=flags.get("header"))
    if task == "auc":
        schema.negative, schema.positive = map(canonical, model.classes_)
    if (layout := layout_of(model)) is not None:
        return schema, layout
    if isinstance(reader, LibsvmReader):
        schema.target, schema.n_features = LABEL, model.n_features_in_
        schema.qid = QUERY if QUERY in reader.columns and task == "rank" else None
        schema.zero_based = flags.get("zero_based", False)
        reader.options = replace(
            reader.options, n_features=schema.n_features, zero_based=schema.zero_based
        )
    if reader.is_sparse:
        return schema, None
    weight = column_named(flags["weight"], "weight", reader) if "weight" in flags else None
    others = {schema.target, schema.qid, weight, *flags.get("id", [])}
    unnamed = [column for column in reader.columns if column not in others]
    if "pair" in flags:
        unnamed = feature_names(find_pairs(flags["pair"], reader), unnamed)
    names = list(getattr(model, "feature_names_in_", unnamed))
    if len(names) != model.n_features_in_:
        raise ValueError(
            f"{reader.name} has {len(names)} columns of features, but the model takes "
            f"{model.n_features_in_} and knows no names. Remove the others, or name them with --id."
        )
    return schema, plain_columns(list(map(str, names)))
