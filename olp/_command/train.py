"""``olp train``: one pass over files, with checkpoints that a later run can go on from.

``start`` makes a model from the first rows, a ``Feed`` makes rows of each chunk, a ``Task`` hands
them to the model, and a ``Record`` in the model's file says how far the run has come.
"""

import contextlib
import copy
import importlib
import os
import shlex
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

import olp
from olp._base.threads import DeferredInterrupt
from olp._base.types import Array
from olp._base.wording import ColumnWarning, some
from olp._command.arguments import CHECKPOINT_EVERY, KIND_FLAGS, Flags
from olp._command.choices import CHOICE_FLAGS, ChoiceStart
from olp._command.console import progress, say, warn
from olp._command.feed import FileRows, read_options, spell_flag
from olp._command.inspect import SORTED, facts, weightiest, write_training_page
from olp._command.plan import bad_rows, checkpoint_path, keep_what_is_replaced, plan_path
from olp._command.record import Input, Record
from olp._command.reorder import better_order, in_order
from olp._command.scoring import DriftWatch
from olp._command.start import Start
from olp._command.tasks import ChoiceTask, ClassTask, Task, task_type
from olp._readers.base import Chunk, Expected, Mark, Reader
from olp._readers.opening import name_of, open_reader
from olp.trackers import LiveAUC

_MAX_STEP = 2**16  # rows between two chances for Ctrl-C
_PATIENCE = 2.0  # seconds that a slow pipe gets to bring the first rows
_PIPE_CHECKPOINTS = 60.0  # seconds between them
_N_KEPT_FEATURES = 200
_MOST_POSITIVE = 0.6  # of the rows, for a label that was taken for the rarer


def run(flags: Flags) -> None:
    path, (task, record) = flags["model"], train(flags)
    for topic, text in task.live_figures():
        warn(f"{record.n_rows:,} rows, {topic} {text}")
    say("Learned", *(f"  {topic:<12}{text}" for topic, text in facts(task, record)))
    if record.sorted_by_label:
        say(f"  {'note':<12}{SORTED}")
    if task.plays_in_time:
        say("", *str(task.model.report()).splitlines(), "")
    say(f"Saved {path}")
    if "report" in record.flags:
        write_training_page(path, task, record)
        say(f"Saved {record.flags['report']}")


def train(flags: Flags, tell: Callable[..., None] = say) -> tuple[Task, Record]:
    """Learn all the files, and save the model."""
    path = flags["model"]
    saved = next((file for file in (checkpoint_path(path), path) if os.path.exists(file)), None)
    if "scheduler" in flags:
        _cluster().check_flags(flags)
    if flags["resume"] and saved:
        return _resume(saved, flags)
    if "files" not in flags:
        lack = f"There is no {path} to resume. " if flags["resume"] else ""
        raise ValueError(f"{lack}Name the files to train on, or - for standard input.")
    if flags["resume"]:
        tell(f"There is no {path} yet, so this run starts at the first row.")
    named = ("target", "qid", "weight", "known", "user", "item")
    roles = [flags[role] for role in named if role in flags]
    expected = Expected(roles, patience=_PATIENCE)
    with open_reader(flags["files"][0], read_options(flags), expected) as reader:
        start = ChoiceStart(reader, flags) if flags.keys() & CHOICE_FLAGS else Start(reader, flags)
        tell(*start.lines)
        model, record = start.model, Record.start(start.schema, flags)
        if "scheduler" in flags and _cluster().learns_in_rounds(model, flags):
            model = _cluster().learn_in_rounds(model, record, flags["scheduler"])
        # A model that is already there stays as it is until the new one is finished.
        training = Training(model, record, path, checkpoint_path(path) if saved else path)
        return training.run(reader, flags.get("scheduler"))


def _cluster() -> Any:
    """It needs Dask, which is optional."""
    return importlib.import_module("olp._command.cluster")


def _resume(saved: str, flags: Flags) -> tuple[Task, Record]:
    path, model = flags["model"], olp.load(saved)
    record = Record.of(model)
    if record is None:
        raise ValueError(f"{saved} was not made by olp train. Carry on in Python, by partial_fit.")
    checkpoint = checkpoint_path(path) if record.finished else saved
    record.take_flags(flags, model.columns_.names if model.columns_ else [])
    record.take_files(flags.get("files", []), flags.get("fresh_input", False))
    if record.finished:
        say(f"{saved} has already learned {'these' if 'files' in flags else 'all its'} files.")
    else:
        say(f"Resuming {saved} after {record.n_rows:,} rows.")
    training = Training(model, record, path, checkpoint, resumed_from=saved)
    return training.run(None, flags.get("scheduler"))


class Training:
    def __init__(
        self, model: Any, record: Record, path: str, checkpoint: str, resumed_from: str = ""
    ) -> None:
        schema = record.schema
        self._task, self._record = task_type(schema)(model, schema), record
        self._feed = self._task.feed(model, schema, record.flags, labelled=True)
        self._path, self._checkpoint, self._is_resumed = path, checkpoint, bool(resumed_from)
        self._every = record.flags.get("checkpoint_every", CHECKPOINT_EVERY)
        self._is_sampling = "report" in record.flags and type(self._task) is ClassTask
        self._has_checkpoint, self._saved_at = checkpoint == resumed_from, time.monotonic()

    def run(self, first: Reader | None, scheduler: str | None = None) -> tuple[Task, Record]:
        """Learn the files that are not done. The first may be open already: it may be a pipe."""
        if scheduler is not None and self._record.pending:
            fields = self._task.model.columns_.used if self._task.model.columns_ else []
            inputs = self._record.pending
            with _cluster().reading_for(self._feed, fields, inputs, scheduler, self._way_on):
                return self.run(None)
        record, n_before = self._record, self._record.n_rows
        _reword_column_warnings(record)
        try:
            with bad_rows(lambda: self._feed.n_rows_read):  # a wrong flag shows in the first rows
                while record.pending:
                    self._learn_next(first)
                    first = None
        except KeyboardInterrupt:
            if record.n_rows > n_before:
                self._save_checkpoint()
            stopped = f"stopped after {record.n_rows:,} rows. {self._way_on()}"
            raise KeyboardInterrupt(stopped) from None
        except ValueError:
            if self._has_checkpoint and record.n_rows > n_before:
                record.pending[0].faulty = not record.pending[0].reordered
                self._save_checkpoint()
            raise
        self._finish()
        return self._task, record

    def _way_on(self) -> str:
        """With no checkpoint of this run, --resume would continue an older model."""
        if not self._has_checkpoint:
            return "Train again."
        return f"Carry on with: olp train --model {shlex.quote(self._path)} --resume"

    def _better_order(self, entries: list[Input]) -> Array | None:
        """Files that were named together are judged together, once."""
        task, order = self._task, None
        if all(entry.fingerprint for entry in entries) and entries[0].reordered is not False:
            order = better_order(task, self._feed, [entry.path for entry in entries])
        for entry in entries:
            entry.reordered = order is not None
        if order is not None:
            fault = "sorted by label or by a quantity, or their queries lie apart"
            by_time = task.plays_in_time or isinstance(task, ChoiceTask)
            fault = "not in time order" if by_time else fault
            say(f"The rows are {fault}, so they are reordered.")
        return order

    def _learn_next(self, opened: Reader | None) -> None:
        """The next file, or all the files whose rows are reordered together."""
        record, entry = self._record, self._record.pending[0]
        entries = [one for one in record.pending if one.reordered == entry.reordered]
        order, name = self._better_order(entries), os.path.basename(name_of(entry.path))
        start, n_skipped = Mark(*entry.mark) if entry.mark else None, entry.n_learned
        drift = None
        if start is None and not n_skipped:
            entry.rounds_before = self._live_rounds()
            if self._is_resumed:
                drift = DriftWatch(copy.deepcopy(self._task), name, not entry.fingerprint)
        reading: contextlib.AbstractContextManager[Iterator[Chunk]]
        if order is None:
            entries, reading = [entry], self._feed.open(entry.path, start, opened)
        else:
            paths = [one.path for one in entries]
            reading = contextlib.closing(in_order(self._feed, paths, order, self._check, start))
        with reading as chunks, progress(entry.path, self._status) as show:
            for chunk in chunks:
                self._feed.refuse_late_keys(chunk)
                rows = self._feed.rows(chunk)
                if n_skipped and n_skipped >= len(rows):
                    n_skipped -= len(rows)
                    continue
                self._learn_chunk(entry, chunk, rows, n_skipped)
                n_skipped = 0
                if drift:
                    drift.add(rows)
                show(chunk.progress)
        with DeferredInterrupt():
            rounds = self._live_rounds()
            for one in entries:
                one.done, one.mark, one.n_learned = True, None, 0
            if len(entries) == 1:
                entry.measure_live_auc(rounds)
        if entry.live_auc is not None and len(record.inputs) > 1:
            say(f"{name}: live AUC {entry.live_auc:.4f} on its own rows")
        if drift:
            drift.tell()

    def _check(self, chunk: Chunk) -> None:
        self._feed.refuse_late_keys(chunk)
        self._task.check(self._feed.rows(chunk))

    def _learn_chunk(self, entry: Input, chunk: Chunk, rows: FileRows, start: int) -> None:
        mark, record = list(astuple(chunk.mark)), self._record
        for part in self._parts(start, len(rows)):
            if part.start == start and part.stop < len(rows):
                # A mark vouches for its whole chunk, in which no cell could then be mended.
                self._task.check(rows)
            with DeferredInterrupt():  # the model and the record must agree
                self._learn(rows[part])
                if not part.start:
                    record.count_passed_over(chunk, len(rows))
                entry.mark, entry.n_learned = mark, part.stop
            is_late = time.monotonic() > self._saved_at + _PIPE_CHECKPOINTS
            if record.n_rows % self._every == 0 or (is_late and entry.fingerprint is None):
                self._save_checkpoint()
        if not len(rows):
            record.count_passed_over(chunk, 0)
        self._check_guess()

    def _parts(self, start: int, stop: int) -> Iterator[slice]:
        while start < stop:
            n_rows = self._record.n_rows
            # For the report, rows are scored before they are learned, by a model not too stale.
            step = min(_MAX_STEP, max(32, n_rows // 16)) if self._is_sampling else _MAX_STEP
            step = min(step, self._every - n_rows % self._every, stop - start)
            yield slice(start, start + step)
            start += step

    def _learn(self, rows: FileRows) -> None:
        record = self._record
        if self._is_sampling and 0 < record.n_positive < record.n_rows:
            for label, sample in zip(record.schema.classes, record.samples, strict=True):
                if len(chosen := sample.chosen(np.flatnonzero(rows.y == label))):
                    with warnings.catch_warnings(action="ignore"):
                        sample.add(*self._task.results(rows[chosen]).values())
        self._task.learn(rows)
        record.count(len(rows), rows.labels, rows.weight)

    def _check_guess(self) -> None:
        record, schema = self._record, self._record.schema
        if schema.is_guess and record.n_positive > _MOST_POSITIVE * record.n_rows + 20:
            other, own = (
                spell_flag("positive", str(x)) for x in (schema.negative, schema.positive)
            )
            raise ValueError(
                f"{schema.shown(schema.positive)} was taken for the positive label, as the rarer "
                f"in the first rows, but it has {record.n_positive / record.n_rows:.0%} of the "
                f"first {record.n_rows:,}. Train afresh with {other}, or resume with {own}."
            )

    def _live_rounds(self) -> list[float]:
        """The number of the live AUC's rounds so far, and the sum of their results."""
        if tracker := self._task.tracker(LiveAUC):
            tracker.flush()  # or else one file's last rows would count for the next
            if (report := tracker.report()).n_rounds:
                return [report.n_rounds, report.n_rounds * report.auc]
        return [0, 0]

    def _status(self) -> str:
        figures = (f", {topic} {text}" for topic, text in self._task.live_figures())
        return f"{self._record.n_rows:,} rows{''.join(figures)}"

    def _save_checkpoint(self) -> None:
        with DeferredInterrupt():
            self._save(self._checkpoint)
            Path(plan_path(self._path)).unlink(missing_ok=True)
            self._has_checkpoint, self._saved_at = True, time.monotonic()

    def _save(self, path: str, **options: bool) -> None:
        if not (self._is_resumed or self._has_checkpoint):
            keep_what_is_replaced(self._path)
        self._record.attach(self._task.model)
        self._task.model.save(path, **options)

    def _finish(self) -> None:
        record, schema, model = self._record, self._record.schema, self._task.model
        if record.n_rows < 2:
            raise ValueError(
                f"Only {record.n_rows} rows could be read. Training needs at least two."
            )
        if schema.positive is not None and record.n_positive in (0, record.n_rows):
            labels = some([schema.shown(label) for label, _ in record.labels])
            raise ValueError(
                f"{'Every' if record.n_positive else 'No'} row has the positive label "
                f"{schema.shown(schema.positive)}; the labels are {labels}. "
                "Check --positive and --target."
            )
        schema.is_guess = False  # later files do not change what the model looks for
        if hasattr(model, "review"):
            model.review()
        if record.flags.get("no_buffers") and not hasattr(model, "overview"):
            record.importance = weightiest(self._task, record, _N_KEPT_FEATURES)[:2]
        with DeferredInterrupt():
            self._save(self._path, **{"buffers": False} if record.flags.get("no_buffers") else {})
            for leftover in (checkpoint_path(self._path), plan_path(self._path)):
                Path(leftover).unlink(missing_ok=True)


def _reword_column_warnings(record: Record) -> None:
    """The model's warnings name its parameter ``columns``, where a user here needs a flag."""
    show, schema = warnings.showwarning, record.schema
    numbers = {name for text in record.flags.get("number", []) for name in (text, *text.split(","))}
    options = {kind: option for option, kind in KIND_FLAGS.items()}

    def reworded(message: Any, *place: Any) -> None:
        if isinstance(message, ColumnWarning):
            kinds, is_sparse = message.kinds, schema.n_features is not None
            if "category" in kinds.values() and (is_sparse or kinds.keys() <= numbers):
                return
            flags = " ".join(spell_flag(options[kind], name) for name, kind in kinds.items())
            cure = "without it" if is_sparse else f"with {flags}"  # no flag names such a feature
            message = schema.renamed(str(message).replace(f"with columns={kinds}", cure))
        show(message, *place)

    warnings.showwarning = reworded  # type: ignore[assignment]
