"""One pass over files, with checkpoints that a later run can go on from."""

import contextlib
import importlib
import os
import shlex
import time
from collections.abc import Callable, Iterator
from dataclasses import astuple, replace
from typing import Any, NamedTuple

import numpy as np

import olp
from olp._base.wording import some
from olp._command.feed import FileRows, layout_of, read_options
from olp._command.flags import CHECKPOINT_EVERY, Flags
from olp._command.pairs import feed_type
from olp._command.plan import bad_rows, checkpoint_path, plan_path
from olp._command.record import Input, Record
from olp._command.run_progress import Progress, live_figures, live_rounds, live_tracker
from olp._command.signals import Interrupted, Signals
from olp._command.survey import FileSurvey
from olp._command.watching import DriftWatch, SuspectWatch
from olp._readers.base import Chunk, Expected, Mark, Reader
from olp._readers.opening import name_of, open_reader

_MAX_STEP = 2**16  # rows between two looks at the signals
_PATIENCE = 2.0  # seconds that a slow pipe gets to bring the first rows
_PIPE_CHECKPOINTS = 60.0  # seconds between them


class Audience(NamedTuple):
    """Who follows a run. By default, nobody."""

    say: Callable[..., None] = lambda *lines: None
    watch: type[Progress] = Progress
    signals: Signals = Signals()


def train(flags: Flags, audience: Audience) -> tuple[Any, Record]:
    """The model after all its files. ``save_finished`` then puts it in its place."""
    path = flags["model"]
    saved = next((file for file in (checkpoint_path(path), path) if os.path.exists(file)), None)
    cluster = importlib.import_module("olp._command.cluster") if "scheduler" in flags else None
    if cluster:
        cluster.check_flags(flags, is_resuming=bool(flags["resume"] and saved))
    if flags["resume"] and saved:
        return _resume(saved, flags, audience)
    if "files" not in flags:
        lack = f"There is no {path} to resume. " if flags["resume"] else ""
        raise ValueError(f"{lack}Name the files to train on, or - for standard input.")
    if flags["resume"]:
        audience.say(f"There is no {path} yet, so this run starts at the first row.")
    roles = [flags[role] for role in ("target", "qid", "weight") if role in flags]
    expected = Expected(roles, patience=_PATIENCE)
    with open_reader(flags["files"][0], read_options(flags), expected) as reader:
        survey = FileSurvey(reader, flags)
        model = survey.model
        audience.say(*survey.lines)
        record = Record.start(survey.schema, flags)
        if cluster:
            model = cluster.learn(model, record, flags["scheduler"], audience.watch)
            SuspectWatch(model, record).check(is_last=True)
            return model, record
        # A model that is already there stays as it is until the new one is finished.
        checkpoint = checkpoint_path(path) if saved else path
        with bad_rows(lambda: record.n_rows):  # a wrong flag shows in the first rows
            Training(model, record, path, checkpoint, audience).run(reader)
    return model, record


def _resume(saved: str, flags: Flags, audience: Audience) -> tuple[Any, Record]:
    path, model = flags["model"], olp.load(saved)
    record = Record.of(model)
    if record is None:
        raise ValueError(f"{saved} was not made by olp train. Carry on in Python, by partial_fit.")
    checkpoint = checkpoint_path(path) if record.finished else saved
    record.take_flags(flags)
    record.take_files(flags.get("files", []), flags.get("fresh_input", False))
    if record.finished:
        audience.say(
            f"{saved} has already learned {'these' if 'files' in flags else 'all its'} files."
        )
    else:
        audience.say(f"Resuming {saved} after {record.n_rows:,} rows.")
    training = Training(model, record, path, checkpoint, audience)
    training.checkpointed = checkpoint == saved
    training.run(None)
    return model, record


class Training:
    def __init__(
        self, model: Any, record: Record, path: str, checkpoint: str, audience: Audience
    ) -> None:
        self._model, self._record, self._signals, self._watch = (
            model,
            record,
            audience.signals,
            audience.watch,
        )
        self._path, self._checkpoint = path, checkpoint
        self._feed = feed_type(record.schema)(
            record.schema, layout_of(model), record.flags, labelled=True
        )
        self._every = record.flags.get("checkpoint_every", CHECKPOINT_EVERY)
        self._sampling = "report" in record.flags and record.schema.task == "auc"
        self.checkpointed, self._saved_at = False, time.monotonic()
        self._say, self._is_resumed = audience.say, record.n_rows > 0
        self._suspects = SuspectWatch(model, record)

    def run(self, first: Reader | None) -> None:
        """Learn the files that are not done. The first may be open already: it may be a pipe."""
        record, n_before = self._record, self._record.n_rows
        self._signals.hold()
        for entry in [entry for entry in record.inputs if not entry.done]:
            try:
                self._learn_file(entry, first)
            except Interrupted as interruption:
                if record.n_rows > n_before:
                    self._save_checkpoint()
                interruption.message = (
                    f"stopped after {record.n_rows:,} rows. Carry on with: "
                    f"olp train --model {shlex.quote(self._path)} --resume"
                )
                raise
            except ValueError:
                if self.checkpointed and record.n_rows > n_before:
                    entry.faulty = True
                    self._save_checkpoint()
                raise
            first = None
        self._suspects.check(is_last=True)

    def _learn_file(self, entry: Input, opened: Reader | None) -> None:
        record = self._record
        start, n_skipped = Mark(*entry.mark) if entry.mark else None, entry.n_learned
        name, drift = os.path.basename(name_of(entry.path)), None
        if start is None:
            entry.rounds_before = live_rounds(self._model)
        if start is None and self._is_resumed:
            drift = DriftWatch(self._model, record.schema, name, not entry.fingerprint)
        with contextlib.ExitStack() as stack:
            with self._signals.allowed():
                chunks = stack.enter_context(self._feed.open(entry.path, start, opened))
            progress = stack.enter_context(
                contextlib.closing(self._watch(entry.path, self._status))
            )
            while (chunk := self._next(chunks)) is not None:
                rows = self._feed.rows(chunk, learn=not record.on_cluster)
                if n_skipped and n_skipped >= len(rows):
                    n_skipped -= len(rows)
                    continue
                if not n_skipped and chunk.mark != start:
                    record.count_passed_over(chunk, rows)
                self._learn_chunk(entry, chunk, rows, n_skipped)
                if drift:
                    drift.add(rows)
                n_skipped = 0
                progress.show(chunk.progress)
        entry.done, entry.mark, entry.n_learned = True, None, 0
        if tracker := live_tracker(self._model):
            tracker._play_lot()  # or else this file's last rows would count for the next
        entry.measure_live_auc(live_rounds(self._model))
        if entry.live_auc is not None and len(record.inputs) > 1:
            self._say(f"{name}: live AUC {entry.live_auc:.4f} on its own rows")
        if drift:
            drift.tell()

    def _next(self, chunks: Iterator[Chunk]) -> Chunk | None:
        with self._signals.allowed():
            return next(chunks, None)

    def _learn_chunk(self, entry: Input, chunk: Chunk, rows: FileRows, start: int) -> None:
        for part in self._parts(start, len(rows)):
            if part.start == start and part.stop < len(rows):
                # A mark vouches for its whole chunk, in which no cell could then be mended.
                self._feed.check(rows)
            self._learn(rows[part])
            entry.mark, entry.n_learned = list(astuple(chunk.mark)), part.stop
            is_late = time.monotonic() > self._saved_at + _PIPE_CHECKPOINTS
            if self._record.n_rows % self._every == 0 or (is_late and entry.fingerprint is None):
                self._save_checkpoint()
            self._signals.check()

    def _parts(self, start: int, stop: int) -> Iterator[slice]:
        while start < stop:
            n_rows = self._record.n_rows
            # For the report, rows are scored before they are learned, by a model not too stale.
            step = min(_MAX_STEP, max(32, n_rows // 16)) if self._sampling else _MAX_STEP
            step = 1 if self._record.schema.dense and not n_rows else step
            step = min(step, self._every - n_rows % self._every, stop - start)
            yield slice(start, start + step)
            start += step

    def _learn(self, rows: FileRows) -> None:
        record, schema = self._record, self._record.schema
        if schema.dense and not record.n_rows:  # a model keeps the layout of its first row
            rows = replace(rows, X=rows.X.toarray())
        if self._sampling and 0 < record.n_positive < record.n_rows:
            for label, sample in zip(schema.classes, record.samples, strict=True):
                sample.add(self._model, rows, np.flatnonzero(rows.y == label))
        rows.give_to(self._model, schema)
        self._suspects.check()
        record.count(rows)

    def _status(self) -> str:
        figures = (f", {topic} {text}" for topic, text in live_figures(self._model))
        return f"{self._record.n_rows:,} rows{''.join(figures)}"

    def _save_checkpoint(self) -> None:
        self._record.attach(self._model)
        self._model.save(self._checkpoint)
        plan_path(self._path).unlink(missing_ok=True)
        self.checkpointed, self._saved_at = True, time.monotonic()


def save_finished(model: Any, record: Record, path: str) -> None:
    schema = record.schema
    if record.n_rows < 2:
        raise ValueError(f"Only {record.n_rows} rows could be read. Training needs at least two.")
    if schema.task == "auc" and record.n_positive in (0, record.n_rows):
        labels = some([schema.shown(label) for label, _ in record.labels])
        raise ValueError(
            f"{'Every' if record.n_positive else 'No'} row has the positive label "
            f"{schema.shown(schema.positive)}; the labels are {labels}. "
            "Check --positive and --target."
        )
    if schema.task == "rank":
        model._check_learned(model._fitted)
    record.attach(model)
    model.save(path, buffers=not record.flags.get("no_buffers"))
    with contextlib.suppress(FileNotFoundError):
        os.remove(checkpoint_path(path))
    plan_path(path).unlink(missing_ok=True)
