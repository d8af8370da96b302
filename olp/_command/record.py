"""What a model file remembers of its training run, so that the run can go on."""

import functools
import os
import re
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from olp._base.types import Array
from olp._base.wording import flag, note, some
from olp._command.arguments import Flags
from olp._readers.base import Chunk, InputChanged
from olp._readers.opening import fingerprint, is_pipe
from olp._tables.values import MISSING, canonical, shown

# Flags that act once, and flags that a resumed run may change without changing the model.
_ONCE = {"files", "model", "resume", "fresh_input", "scheduler"}
_FREE = {"checkpoint_every", "report", "no_buffers", "skip_unlabelled", "missing"} | {
    *("header", "skip", "delimiter", "quoting", "encoding", "decimal", "date_format")
}
_COUNTS = ("n_rows", "n_blank", "n_headers", "n_unlabelled", "n_weightless", "n_positive")
_MAX_LABELS = 50
_SAMPLE_SIZE = 4096  # rows a class, at most
_NO_LABEL = MISSING - {"none"}  # "none" is a likely name for a class
_NUMBERED = re.compile(r"\b([Ff]eature) (\d+)")


def label_name(value: object) -> str:
    """What two cells share if they are the same label, or "" for none. A full stop is no part."""
    name = canonical(value).removesuffix(".")
    return "" if name in _NO_LABEL else name


@dataclass
class Schema:
    """What the files' columns and labels mean. It is settled before training."""

    task: str
    columns: list[str] = field(default_factory=list)  # of the first file, in order
    target: str | None = None
    qid: str | None = None
    weight: str | None = None
    header: bool | None = None
    pairs: list[list[str]] = field(default_factory=list)  # a feature, and its two columns
    late: dict[str, str] = field(default_factory=dict)  # the columns of --known, --id and --wait
    # For the AUC task: labels in canonical form, and what the estimator calls the two classes.
    # While there is a ``negative``, a third label is refused.
    positive: str | None = None
    negative: str | None = None
    is_guess: bool = False  # the positive was the rarer label in the first rows only
    spellings: list[str] = field(default_factory=list)  # of the first labels, for display
    classes: list[Any] = field(default_factory=lambda: [0, 1])
    # For sparse input
    n_features: int | None = None
    zero_based: bool = False
    dense: bool = False
    hashed: bool = False  # Vowpal Wabbit's format
    hashed_names: list[list[Any]] = field(default_factory=list)  # columns, each with a name

    def shown(self, label: str | None) -> str:
        return shown(next((one for one in self.spellings if label_name(one) == label), label))

    def renamed(self, text: str) -> str:
        """A model of sparse rows counts its features from 0, and its files may not."""
        if self.n_features is None:
            return text
        first = int(not (self.zero_based or self.hashed))

        def own_name(match: re.Match[str]) -> str:
            return (
                some(self._hashed.get(int(match[2]), [])) or f"{match[1]} {int(match[2]) + first}"
            )

        return _NUMBERED.sub(own_name, text)

    @functools.cached_property
    def _hashed(self) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {}
        for index, name in self.hashed_names:
            names.setdefault(index, []).append(name)
        return names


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
    # With the other such files, the first of which has their mark. None until it is judged.
    reordered: bool | None = None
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

    def chosen(self, members: Array) -> Array:
        """Those of the class's next rows that are to be scored and added."""
        first, self.n_seen = -self.n_seen % self.stride, self.n_seen + len(members)
        return members[first :: self.stride]

    def add(self, scores: Array, probabilities: Array) -> None:
        self.scores += scores.tolist()
        self.probabilities += probabilities.tolist()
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
    on_cluster: bool = False  # so its files were read in no one order

    @classmethod
    def start(cls, schema: Schema, flags: Flags) -> "Record":
        kept = {name: value for name, value in flags.items() if name not in _ONCE}
        return cls(schema, kept, [Input.of(path) for path in flags["files"]])

    @classmethod
    def of(cls, model: Any) -> "Record | None":
        """None for a model that the command did not train."""
        notes = model.notes_.get("command")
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
        model.notes_ = model.notes_ | {"command": asdict(self)}

    @property
    def pending(self) -> list[Input]:
        return [entry for entry in self.inputs if not entry.done]

    @property
    def finished(self) -> bool:
        return not self.pending

    @property
    def sorted_by_label(self) -> bool:
        return (
            self.schema.task == "auc"
            and not self.on_cluster
            and in_long_runs(self.n_rows, self.n_positive, self.n_label_changes)
        )

    def count_passed_over(self, chunk: Chunk, n_kept: int) -> None:
        self.n_blank += chunk.n_blank
        self.n_headers += chunk.n_headers
        self.n_unlabelled += len(chunk.cells) - n_kept

    def count(self, n_rows: int, labels: Array | None, weights: Array | None) -> None:
        self.n_rows += n_rows
        if weights is not None:
            self.n_weightless += int((weights == 0).sum())
        if labels is None:
            return
        positive = labels == self.schema.positive
        self.n_positive += int(positive.sum())
        self.n_label_changes += int(np.diff(positive, prepend=self.last_positive).sum())
        self.last_positive = bool(positive[-1])
        self._add_labels(Counter(labels.tolist()))

    def include(self, other: "Record") -> None:
        """Add a worker's counts."""
        for name in _COUNTS:
            setattr(self, name, getattr(self, name) + getattr(other, name))
        self._add_labels(Counter(dict(other.labels)))

    def _add_labels(self, counts: Counter[str]) -> None:
        counts = Counter(dict(self.labels)) + counts
        self.labels = [list(item) for item in counts.items()][:_MAX_LABELS]

    def take_flags(self, given: Flags, features: list[str]) -> None:
        """Accept the flags of a resumed run, unless one would make it another model."""
        schema = self.schema
        implied = {"task": schema.task, "seed": 0, "target": schema.target, "qid": schema.qid}
        implied["features"] = "auto"

        def is_learned(keys: str) -> bool:
            starts = tuple(f"{key}.".casefold() for key in keys.split(","))
            return any(
                f"{name}.".casefold().startswith(starts) for name in features + schema.columns
            )

        for name, value in given.items():
            was = self.flags.get(name, implied.get(name))
            if name == "positive" and label_name(value) == schema.positive:
                schema.negative, schema.is_guess = None, False
            elif name == "ignore" and not any(map(is_learned, set(value) - set(was or []))):
                self.flags[name] = list(dict.fromkeys([*(was or []), *value]))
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
        current = next(iter(self.pending), None)
        if current is not None and new and any(entry is current for entry in unclaimed):
            raise ValueError(
                f"The checkpoint is partway through {current.path}, and {new[0].path} is not that "
                "file. Name that one too, or pass --fresh-input to give up the rest of it."
            )
        for entry in self.pending:
            _check_unchanged(entry)
        self.inputs += new


def in_long_runs(n_rows: int, n_positive: int, n_changes: int) -> bool:
    """Whether the class changed far less often than in a random order."""
    expected = 2 * n_positive * (1 - n_positive / max(1, n_rows))
    return expected > 20 and n_changes < expected / 5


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
