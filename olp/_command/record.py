"""What a model file remembers of its training run, so that the run can go on."""

import os
import warnings
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from olp._base.types import Array
from olp._base.wording import flag, note
from olp._command.feed import FileRows, Schema, located
from olp._command.flags import Flags
from olp._readers.base import Chunk, InputChanged
from olp._readers.opening import fingerprint, is_pipe
from olp._tables.values import canonical

# Flags that act once, and flags that a resumed run may change without changing the model.
_ONCE = {"files", "model", "resume", "fresh_input", "scheduler"}
_FREE = {"checkpoint_every", "report", "no_buffers", "skip_unlabelled", "missing"} | {
    *("header", "skip", "delimiter", "quoting", "encoding", "decimal", "date_format")
}
_MAX_LABELS = 50
_SAMPLE_SIZE = 4096  # rows a class, at most


@dataclass
class Input:
    path: str
    fingerprint: str | None = None  # None for a pipe
    modified: float | None = None
    done: bool = False
    # The chunk in hand: its mark, and how many of its rows have been learned.
    mark: list[Any] | None = None
    n_learned: int = 0
    # It stopped at a bad row, so what follows the checkpoint may have been mended.
    faulty: bool = False
    rounds_before: list[float] | None = None  # the `live_rounds` at its first row
    live_auc: float | None = None  # of its own rows, once it is done

    def measure_live_auc(self, rounds: list[float]) -> None:
        if (before := self.rounds_before) and rounds[0] > before[0]:
            self.live_auc = (rounds[1] - before[1]) / (rounds[0] - before[0])

    @classmethod
    def of(cls, path: str) -> "Input":
        return cls(path) if is_pipe(path) else cls(path, fingerprint(path), os.path.getmtime(path))


@dataclass
class ScoredSample:
    """Every ``stride``-th row of a class, as the model scored it before learning it."""

    n_seen: int = 0
    stride: int = 1
    scores: list[float] = field(default_factory=list)
    probabilities: list[float] = field(default_factory=list)

    def add(self, model: Any, rows: FileRows, members: Array) -> None:
        chosen = members[-self.n_seen % self.stride :: self.stride]
        self.n_seen += len(members)
        if len(chosen):
            rows = rows[chosen]
            with located(rows.place), warnings.catch_warnings(action="ignore"):
                self.scores += model.decision_function(rows.X).tolist()
                self.probabilities += model.predict_proba(rows.X)[:, 1].tolist()
        while len(self.scores) > _SAMPLE_SIZE:
            self.stride *= 2
            self.scores, self.probabilities = self.scores[::2], self.probabilities[::2]


@dataclass
class Record:
    schema: Schema
    flags: Flags
    inputs: list[Input]
    n_rows: int = 0
    n_blank: int = 0
    n_headers: int = 0
    n_unlabelled: int = 0
    n_weightless: int = 0
    n_positive: int = 0
    n_label_changes: int = 0
    last_positive: bool = False
    labels: list[list[Any]] = field(default_factory=list)  # the first few, with their counts
    samples: list[ScoredSample] = field(default_factory=lambda: [ScoredSample(), ScoredSample()])
    # The weightiest features, for a model saved without the rows to measure them on.
    importance: Any = None
    # Workers read the files in no one order, and hashed the text values that were new to them.
    # Those values must stay where they are, so the encoder learns no more.
    on_cluster: bool = False

    @classmethod
    def start(cls, schema: Schema, flags: Flags) -> "Record":
        kept = {name: value for name, value in flags.items() if name not in _ONCE}
        return cls(schema, kept, [Input.of(path) for path in flags["files"]])

    @classmethod
    def of(cls, model: Any) -> "Record | None":
        """None for a model that the command did not train."""
        notes = (model._notes or {}).get("command")
        if notes is None:
            return None
        try:
            parts = {
                "schema": Schema(**notes["schema"]),
                "inputs": [Input(**entry) for entry in notes["inputs"]],
                "samples": [ScoredSample(**sample) for sample in notes["samples"]],
            }
            return cls(**{**notes, **parts})
        except (KeyError, TypeError):
            raise ValueError("The model's notes are not from this olp. Upgrade olp.") from None

    def attach(self, model: Any) -> None:
        model._notes = {**(model._notes or {}), "command": asdict(self)}

    @property
    def finished(self) -> bool:
        return all(entry.done for entry in self.inputs)

    @property
    def sorted_by_label(self) -> bool:
        """Whether the class changed far less often than in a random order."""
        expected = 2 * self.n_positive * (1 - self.n_positive / max(1, self.n_rows))
        return not self.on_cluster and expected > 20 and self.n_label_changes < expected / 5

    def count_passed_over(self, chunk: Chunk, rows: FileRows) -> None:
        self.n_blank += chunk.n_blank
        self.n_headers += chunk.n_headers
        self.n_unlabelled += len(chunk.cells) - len(rows)

    def count(self, rows: FileRows) -> None:
        self.n_rows += len(rows)
        if rows.weight is not None:
            self.n_weightless += int((rows.weight == 0).sum())
        if self.schema.task != "auc" or rows.labels is None:
            return
        positive = rows.y == self.schema.classes[1]
        self.n_positive += int(positive.sum())
        self.n_label_changes += int(np.diff(positive, prepend=self.last_positive).sum())
        self.last_positive = bool(positive[-1])
        counts = Counter(dict(self.labels))
        counts.update(rows.labels.tolist())
        self.labels = [list(item) for item in counts.items()][:_MAX_LABELS]

    def take_flags(self, given: Flags) -> None:
        """Accept the flags of a resumed run, unless one would make it another model."""
        schema = self.schema
        implied = {"task": schema.task, "seed": 0, "target": schema.target, "qid": schema.qid}
        implied["features"] = "auto"
        for name, value in given.items():
            was = self.flags.get(name, implied.get(name))
            if name == "positive" and canonical(value) == schema.positive:
                schema.negative = None
            elif name in _FREE:
                self.flags[name] = value
            elif name not in _ONCE and value != was:
                before = f"with {flag(name)} {was}" if was is not None else f"without {flag(name)}"
                raise ValueError(
                    f"The model was started {before}, which --resume cannot change. Leave the "
                    "flag out, or train afresh without --resume."
                )

    def take_files(self, paths: list[str], fresh: bool) -> None:
        """Know the files again, by path or by content, and queue those that are new."""
        given = [Input.of(path) for path in paths]
        if fresh:
            for entry in self.inputs:
                entry.done, entry.mark = True, None
            self.inputs += given
            return
        unclaimed, new = list(self.inputs), []
        for file in given:
            same = [entry for entry in unclaimed if _is_same(entry, file)]
            if not same:
                new.append(file)
                continue
            entry = next(
                (entry for entry in same if entry.fingerprint == file.fingerprint), same[0]
            )
            unclaimed = [other for other in unclaimed if other is not entry]
            entry.path = file.path
            if entry.done and entry.fingerprint != file.fingerprint:
                raise ValueError(
                    f"{file.path} has changed since the model learned it. Pass --fresh-input if "
                    "all its rows are new, or train afresh without --resume."
                )
        current = next((entry for entry in self.inputs if not entry.done), None)
        if current is not None and new and any(entry is current for entry in unclaimed):
            raise ValueError(
                f"The checkpoint is partway through {current.path}, and {new[0].path} is not that "
                "file. Name that one too, or pass --fresh-input to give up the rest of it."
            )
        for entry in self.inputs:
            if not entry.done:
                _check_unchanged(entry)
        self.inputs += new


def _is_same(entry: Input, file: Input) -> bool:
    if file.fingerprint is None:  # a pipe that was read to its end cannot come again
        return entry.fingerprint is None and not entry.done
    return file.path == entry.path or file.fingerprint == entry.fingerprint


def _check_unchanged(entry: Input) -> None:
    if entry.path != "-":
        os.stat(entry.path)
    now = Input.of(entry.path)
    if now.fingerprint != entry.fingerprint and not entry.faulty:
        raise InputChanged(entry.path)
    if now.modified != entry.modified and entry.mark:
        note(f"{entry.path} has a new date; the rows already learned are being checked")
    entry.fingerprint, entry.modified, entry.faulty = now.fingerprint, now.modified, False
