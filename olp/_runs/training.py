"""One pass over files, with checkpoints that a later run can go on from."""

import contextlib
import importlib
import os
import shlex
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

import olp
from olp._core.files import beside
from olp._core.wording import flag, note, some
from olp._runs.feed import Feed, Rows, read_options
from olp._runs.flags import CHECKPOINT_EVERY, PARAMETERS, TASKS, Flags, parameter_value
from olp._runs.plan import plan_path
from olp._runs.progress import Progress, live_auc_text
from olp._runs.record import Input, Record
from olp._runs.signals import Interrupted, Signals
from olp._runs.survey import Survey
from olp._tables.libsvm import LibsvmTable
from olp._tables.opening import open_table
from olp._tables.table import Chunk, Mark, Table
from olp.trackers import LiveAUC

_MAX_STEP = 2**14  # rows between two looks at the signals


class Audience(NamedTuple):
    """Who follows a run. By default, nobody."""

    say: Callable[..., None] = lambda *lines: None
    watch: type[Progress] = Progress
    signals: Signals = Signals()


def train(flags: Flags, audience: Audience) -> tuple[Any, Record]:
    """The model after all its files. ``save_finished`` then puts it in its place."""
    path = flags["model"]
    saved = next((file for file in (checkpoint_path(path), path) if os.path.exists(file)), None)
    cluster = importlib.import_module("olp._runs.cluster") if "scheduler" in flags else None
    if cluster:
        cluster.check_flags(flags, is_resuming=bool(flags["resume"] and saved))
    if flags["resume"] and saved:
        return _resume(saved, flags, audience)
    if "files" not in flags:
        lack = f"There is no {path} to resume. " if flags["resume"] else ""
        raise ValueError(f"{lack}Name the files to train on, or - for standard input.")
    if flags["resume"]:
        audience.say(f"There is no {path} yet, so this run starts at the first row.")
    expected = [flags[role] for role in ("target", "qid", "weight") if role in flags]
    with open_table(flags["files"][0], read_options(flags), expected) as table:
        survey = Survey(table, flags)
        model = new_model(survey, flags)
        audience.say(*survey.lines)
        record = Record.start(survey.schema, flags)
        if cluster:
            return cluster.learn(model, record, flags["scheduler"], audience.watch), record
        # A model that is already there stays as it is until the new one is finished.
        checkpoint = checkpoint_path(path) if saved else path
        Training(model, record, path, checkpoint, audience).run(table)
    return model, record


def checkpoint_path(model: str) -> str:
    return os.fspath(beside(model, ".checkpoint"))


def new_model(survey: Survey, flags: Flags) -> Any:
    task = survey.schema.task
    model = getattr(olp, TASKS[task])(random_state=flags.get("seed", 0))
    chosen = {name: parameter_value(flags[name]) for name in PARAMETERS if name in flags}
    for name in chosen:
        if name not in model.get_params():
            raise ValueError(f"{flag(name)} does not apply to --task {task}. Leave it out.")
    model.set_params(**chosen)
    if task == "auc":
        model.set_params(trackers=[LiveAUC()])
    model._encoder = survey.encoder
    return model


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
        self._feed = Feed(record.schema, model._encoder, record.flags, labelled=True)
        self._every = record.flags.get("checkpoint_every", CHECKPOINT_EVERY)
        self._sampling = "report" in record.flags and record.schema.task == "auc"
        self.checkpointed = False

    def run(self, first: Table | None) -> None:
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

    def _learn_file(self, entry: Input, opened: Table | None) -> None:
        record = self._record
        start, n_skipped = Mark(*entry.mark) if entry.mark else None, entry.n_learned
        with contextlib.ExitStack() as stack:
            with self._signals.allowed():
                table, chunks = stack.enter_context(self._feed.open(entry.path, start, opened))
            progress = stack.enter_context(
                contextlib.closing(self._watch(entry.path, self._status))
            )
            while (chunk := self._next(chunks)) is not None:
                rows = self._feed.rows(chunk, learn=not record.on_cluster)
                if n_skipped and n_skipped >= len(rows):
                    n_skipped -= len(rows)
                    continue
                if not n_skipped and chunk.mark != start:
                    record.n_blank += chunk.n_blank
                    record.n_unlabelled += len(chunk.frame) - len(rows)
                self._learn_chunk(entry, chunk, rows, n_skipped)
                n_skipped = 0
                progress.show(chunk.progress)
        if isinstance(table, LibsvmTable) and table.n_dropped:
            note(f"{table.name} has features past the model's last; they were left out")
        entry.done, entry.mark, entry.n_learned = True, None, 0

    def _next(self, chunks: Iterator[Chunk]) -> Chunk | None:
        with self._signals.allowed():
            return next(chunks, None)

    def _learn_chunk(self, entry: Input, chunk: Chunk, rows: Rows, start: int) -> None:
        for part in self._parts(start, len(rows)):
            self._learn(rows[part])
            entry.mark, entry.n_learned = [chunk.mark.start, chunk.mark.checksum], part.stop
            if self._record.n_rows % self._every == 0:
                self._save_checkpoint()
            self._signals.check()

    def _parts(self, start: int, stop: int) -> Iterator[slice]:
        while start < stop:
            n_rows = self._record.n_rows
            # For the report, rows are scored before they are learned, by a model not too stale.
            step = min(_MAX_STEP, max(32, n_rows // 16)) if self._sampling else _MAX_STEP
            step = min(step if n_rows else 1, self._every - n_rows % self._every, stop - start)
            yield slice(start, start + step)
            start += step

    def _learn(self, rows: Rows) -> None:
        record, schema, options = self._record, self._record.schema, rows.fit_options()
        if schema.dense and not record.n_rows:  # a model keeps the layout of its first row
            rows = replace(rows, X=rows.X.toarray())
        if schema.task == "auc":
            options["classes"] = np.array(schema.classes)
        if self._sampling and 0 < record.n_positive < record.n_rows:
            for label, sample in zip(schema.classes, record.samples, strict=True):
                sample.add(self._model, rows, np.flatnonzero(rows.y == label))
        self._model.partial_fit(rows.X, rows.y, **options)
        record.count(rows)

    def _status(self) -> str:
        auc = live_auc_text(self._model)
        return f"{self._record.n_rows:,} rows" + (f", live AUC {auc}" if auc else "")

    def _save_checkpoint(self) -> None:
        self._record.attach(self._model)
        self._model.save(self._checkpoint)
        plan_path(self._path).unlink(missing_ok=True)
        self.checkpointed = True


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
    record.attach(model)
    model.save(path, buffers=not record.flags.get("no_buffers"))
    with contextlib.suppress(FileNotFoundError):
        os.remove(checkpoint_path(path))
    plan_path(path).unlink(missing_ok=True)
