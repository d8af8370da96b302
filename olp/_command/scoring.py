"""A saved model and a file, as ``predict`` and ``evaluate`` need them."""

import contextlib
import copy
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

import olp
from olp._base.types import Array
from olp._base.wording import note
from olp._command.arguments import Flags
from olp._command.console import progress
from olp._command.feed import FileRows, column_named, read_options
from olp._command.pairs import feature_names, find_pairs
from olp._command.record import Record, Schema, label_name
from olp._command.reorder import better_order, in_order, times_in
from olp._command.tasks import Results, Task, task_name, task_type
from olp._readers.base import Chunk, Expected, Reader
from olp._readers.opening import fingerprint, is_pipe, name_of, open_reader
from olp._readers.sparse import LABEL, QUERY, LibsvmReader
from olp._tables.pieces import cut, joined

_FILE_FLAGS = ("skip", "delimiter", "quoting", "encoding")
_DRIFT_ROWS = 4096  # in the sample, and between two verdicts on a pipe, which may never end
_MAX_NOTES = 5


def load_with_record(path: str) -> tuple[Any, Record | None]:
    model = olp.load(path)
    record = Record.of(model)
    if record is not None and not record.finished:
        note(f"{path} is a checkpoint at row {record.n_rows:,}; --resume finishes it")
    return model, record


class Scoring:
    """``reading`` matches the file's columns to the model's, and sets ``task`` and ``feed``."""

    def __init__(self, flags: Flags, labelled: bool) -> None:
        self.model, self.record = load_with_record(flags["model"])
        self.flags, self._labelled = flags, labelled
        self.n_rows = 0
        self._played: Results | None = None

    @property
    def has_learned_the_file(self) -> bool:
        if self.record is None or is_pipe(path := self.flags["file"]):
            return False
        return fingerprint(path) in {entry.fingerprint for entry in self.record.inputs}

    @contextlib.contextmanager
    def reading(self) -> Iterator[Iterator[Chunk]]:
        flags, path = self.flags, self.flags["file"]
        known = self.record.flags if self.record else {}
        if known.keys() & _FILE_FLAGS and self.has_learned_the_file:
            flags = {name: known[name] for name in _FILE_FLAGS if name in known} | flags
        with contextlib.ExitStack() as stack:
            reader = None
            if self.record is None or "pair" in flags:
                names = [*getattr(self.model, "feature_names_in_", []), flags.get("target", "")]
                is_lenient = is_pipe(path) and not self._labelled
                expected = Expected(list(filter(None, names)), lenient=is_lenient)
                reader = stack.enter_context(open_reader(path, read_options(flags), expected))
            schema, numbers = self._schema(reader), self._numbers(reader)
            self.task = task_type(schema)(self.model, schema)
            self.feed = self.task.feed(self.model, schema, flags, self._labelled, numbers)
            chunks = stack.enter_context(self.feed.open_to_score(path, reader, known))
            as_trained = copy.deepcopy(self.task) if self.task.plays_in_time else self.task
            self._drift = DriftWatch(as_trained, name_of(path), is_pipe(path))
            yield self._followed(name_of(path), chunks)

    def results(self, rows: FileRows) -> Results:
        """Of the file's next rows."""
        if self.task.plays_in_time and not self.n_rows:
            self._tell_if_past(rows)
            if not is_pipe(self.flags["file"]):
                self._played = self._play_in_time_order()
        if self._played is None:
            return self.task.results(rows, self.flags)
        return {name: its[self.n_rows :][: len(rows)] for name, its in self._played.items()}

    def _tell_if_past(self, rows: FileRows) -> None:
        now = self.model.report().overall["as_of"]
        if (
            now
            and np.mean(times_in(self.model, rows.X) < np.datetime64(now, "s").astype(int)) > 0.5
        ):
            note(
                f"{name_of(self.flags['file'])} starts before {now}, which {self.flags['model']} "
                "has reached, so its scores draw on later events. For a fair test, train on "
                "earlier rows only"
            )

    def _play_in_time_order(self) -> Results | None:
        """The results of all rows, unless the file can be played as it is read."""
        paths, feed = [self.flags["file"]], self.feed
        if (order := better_order(self.task, feed, paths)) is None:
            return None
        chunks = in_order(feed, paths, order, lambda chunk: self.task.check(feed.rows(chunk)), None)
        parts = [self.task.results(feed.rows(chunk), self.flags) for chunk in chunks]
        ranks = order.argsort()
        return {name: np.concatenate([part[name] for part in parts])[ranks] for name in parts[0]}

    def count(self, rows: FileRows) -> None:
        """Take note of rows that have been scored."""
        self.n_rows += len(rows)
        self._drift.add(rows)

    def _followed(self, name: str, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        n_blank = n_headers = 0
        with progress(name, lambda: f"{self.n_rows:,} rows") as show:
            for chunk in chunks:
                n_blank, n_headers = n_blank + chunk.n_blank, n_headers + chunk.n_headers
                yield chunk
                show(chunk.progress)
        self._drift.tell()
        if n_blank:
            note(f"passed over {n_blank:,} rows of {name} with every cell empty")
        if n_headers:
            note(f"passed over {n_headers:,} rows of {name} that repeat its header")

    def _schema(self, reader: Reader | None) -> Schema:
        """As in training, but for what the flags say of this file."""
        model, flags = self.model, self.flags
        roles = {role: flags[role] for role in ("target", "qid") if role in flags}
        if self.record is not None:
            schema = replace(self.record.schema, **roles)
        else:
            assert reader is not None
            schema = _schema_from_python(model, reader, flags)
        if "known" in flags:
            if schema.task != "live":
                raise ValueError(
                    "--known is for a model that was trained with --wait. Leave it out."
                )
            schema.late = schema.late | {"known": flags["known"]}
        is_refitted = schema.task == "auc" and model.classes_.tolist() != schema.classes
        if is_refitted or (self.record is None and schema.task in ("auc", "live")):
            # Its labels were given in Python.
            schema.positive = label_name(model.pos_label_)
            schema.negative = min(set(map(label_name, model.classes_)) - {schema.positive})
        if reader is not None and "pair" in flags:
            if schema.task != "rank":
                raise ValueError("--pair is for rankers. Leave it out for this model.")
            pairs = find_pairs(flags["pair"], reader)
            kept = [pair for pair in schema.pairs if all(pair[0] != new[0] for new in pairs)]
            pairs += [pair for pair in kept if set(pair[1:]) <= set(reader.columns)]
            schema = replace(schema, pairs=pairs, target=flags.get("target"), qid=None)
        elif schema.pairs and (flags.get("single") or "qid" in flags):
            schema = replace(schema, pairs=[], target=flags.get("target"))
        if (
            self._labelled
            and schema.target is None
            and not (schema.pairs or schema.task == "choices")
        ):
            raise ValueError(f"{flags['model']} does not know its label's column. Pass --target.")
        return replace(schema, weight=flags.get("weight"))

    def _numbers(self, reader: Reader | None) -> list[str]:
        """For a model of arrays: its columns by name if it has names, and otherwise in order."""
        model, flags = self.model, self.flags
        if self.record is not None or model.columns_ or reader is None or reader.is_sparse:
            return []
        if task_name(model) == "choices":
            return []
        # The feed orders the columns, and hands the model rows without names.
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        roles = [
            column_named(flags[r], r, reader) for r in ("target", "qid", "weight") if r in flags
        ]
        unnamed = [name for name in reader.columns if name not in (*roles, *flags.get("id", []))]
        if "pair" in flags:
            unnamed = feature_names(find_pairs(flags["pair"], reader), unnamed)
        names = list(map(str, getattr(model, "feature_names_in_", unnamed)))
        if len(names) != model.n_features_in_:
            raise ValueError(
                f"{reader.name} has {len(names)} columns of features, but the model takes "
                f"{model.n_features_in_} and knows no names. Remove the others, or name them "
                "with --id."
            )
        return names


def _schema_from_python(model: Any, reader: Reader, flags: Flags) -> Schema:
    schema = Schema(
        task_name(model), [] if reader.is_open_ended else reader.columns, header=flags.get("header")
    )
    for role in flags.keys() & {"target", "qid"}:
        setattr(schema, role, column_named(flags[role], role, reader))
    if schema.task == "live":
        schema.classes = [False, True]
        schema.late = {"wait": model.wait} if model.wait in model.kinds_ else {}
    if isinstance(reader, LibsvmReader) and model.columns_ is None:
        schema.target, schema.n_features = LABEL, model.n_features_in_
        schema.qid = QUERY if QUERY in reader.columns and schema.task == "rank" else None
        is_told = "zero_based" in flags
        schema.zero_based = flags["zero_based"] if is_told else _counts_from_zero(model, reader)
        reader.options = read_options(flags, schema)
    return schema


def _counts_from_zero(model: Any, reader: LibsvmReader) -> bool:
    """A LIBSVM file does not say, so its features are laid beside the model's in both ways."""
    width = model.n_features_in_
    reader.options = replace(reader.options, n_features=width + 1, zero_based=True)
    filled, learned = _share_filled(reader.head().features), _share_filled(model.buffer_.rows)
    if filled[0] or not filled.any():
        return True
    if len(learned) == width and learned.any():
        from_0, from_1 = (np.abs(filled - np.pad(learned, ends)).sum() for ends in ((0, 1), (1, 0)))
        if min(from_0, from_1) < max(from_0, from_1) / 2:
            return bool(from_0 < from_1)
    low, high = 1, width if filled[-1] else 0
    if not is_pipe(reader.name) and not high:
        with open_reader(reader.name, reader.options, Expected()) as whole:
            low, high = whole.index_range(whole=True)  # type: ignore[attr-defined]
    if low == 0 or high == width:
        return low == 0
    raise ValueError(
        f"{reader.name} does not show whether its features count from 0 or from 1, and the model "
        "was not trained on a file. Pass --zero-based or --no-zero-based."
    )


def _share_filled(X: Any) -> Array:
    return np.ravel((X != 0).sum(axis=0) / max(1, X.shape[0]))


class DriftWatch:
    """Notes the columns in which a sample of one input differs from the model's training rows."""

    def __init__(self, task: Task, name: str, is_endless: bool) -> None:
        self._task, self._name, self._is_endless = task, name, is_endless
        self._generator, self._n_rows = np.random.default_rng(0), 0
        self._parts: list[tuple[Array, Any]] = []  # rows, each with its lot
        self._told: set[str] = set()
        if hasattr(task.model, "drift"):  # which says the same, of the whole file
            warnings.filterwarnings("ignore", "Most values of the column")

    def add(self, rows: FileRows) -> None:
        if not hasattr(self._task.model, "drift") or not len(rows):
            return
        self._n_rows += len(rows)
        lots = self._generator.random(len(rows))
        kept = np.flatnonzero(lots < _DRIFT_ROWS / self._n_rows)
        sides = [side for side in (rows.X, rows.other) if side is not None]
        self._parts += [(lots[kept], cut(side, kept)) for side in sides if len(kept)]
        if self._is_endless and self._n_rows >= _DRIFT_ROWS:
            self.tell()

    def tell(self) -> None:
        if not self._parts:
            return
        lots, X = map(joined, zip(*self._parts, strict=True))
        X = cut(X, np.flatnonzero(lots < _DRIFT_ROWS / self._n_rows))
        self._parts, self._n_rows = [], 0
        try:
            table = self._task.model.drift(X).drop(index="(score)")
        except ValueError:  # the model holds no training rows to compare these with
            return
        new = table[table.changed & ~table.index.isin(self._told)]
        self._told.update(new.index)
        for column, change in new[:_MAX_NOTES].iterrows():
            note(f"in {self._name}, {_in_words(change, repr(self._task.schema.renamed(column)))}")
        if len(new) > _MAX_NOTES:
            note(f"in {self._name}, {len(new) - _MAX_NOTES:,} more columns have changed")


def _in_words(change: Any, column: str) -> str:
    if abs(change.missing - change.missing_in_training) > 0.2:
        return (
            f"{column} is missing in {change.missing:.0%} of the rows, against "
            f"{change.missing_in_training:.0%} in training"
        )
    if change.unseen > max(0.4, change.unseen_in_training):
        return (
            f"{change.unseen:.0%} of the values of {column} were never seen in training; check "
            "that they are written as they were then"
        )
    if change.extreme > 0.03 and change["shift"] < 0.35:
        return (
            f"{change.extreme:.0%} of the values of {column} lie beyond nearly all in training; "
            "check their unit and their source"
        )
    return (
        f"the values of {column} have shifted since training, by {change['shift']:.2f} on a scale "
        "from 0 to 1; check their unit and their source"
    )
