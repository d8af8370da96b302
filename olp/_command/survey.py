"""A look at the first rows before training: the columns' roles and kinds, and the labels."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

import olp
from olp._base.wording import flag, note, some
from olp._command.feed import Schema, column_named, label_names, located, read_options
from olp._command.flags import KIND_FLAGS, PARAMETERS, TASKS, Flags, parameter_value
from olp._command.pairs import feature_names, find_pairs, in_turns, one_sided
from olp._command.plan import bad_rows
from olp._estimators.first_call import table_inputs
from olp._readers.base import Chunk, Expected, Reader, Request, selected
from olp._readers.columnar import ParquetReader, partitions
from olp._readers.dialect import UNNAMED
from olp._readers.opening import is_pipe, open_reader
from olp._readers.sparse import DEFAULT_WIDTH, LABEL, QUERY, WEIGHT, LibsvmReader, VowpalReader
from olp._tables.arrays import Column, distinct
from olp._tables.columns import Options
from olp._tables.sources import Source
from olp._tables.values import PLAIN_NUMBER, canonical, find_columns, spelled, written
from olp.trackers import LiveAUC, LiveNDCG, LivePreferences

_YES = ("1", "true", "yes", "y", "t", "positive", "pos")
_NO = ("0", "-1", "false", "no", "n", "f", "negative", "neg")
_FEW_ROWS = 100
_MAX_DENSE_WIDTH, _MIN_DENSITY = 1024, 0.25
_NARROW_HASHES, _MAX_HASHED_NAMES = 256, 10_000
_TOPICS = {
    "number": "numbers",
    "date": "dates",
    "category": "categories",
    "text": "text",
    "empty": "empty so far",
}
_HINTS = {
    "counter": "{} counts the rows; if it is an id, pass --ignore",
    "codes": "{} has codes such as 0420 and 420, which are kept apart; --number makes them one",
    "ids": "{} may hold ids, which this model takes for amounts; if so, pass --categorical",
}


class FileSurvey:
    """A new ``model`` and its ``schema``, and ``lines`` that tell the user of them."""

    def __init__(self, reader: Reader, flags: Flags) -> None:
        self._reader, self._flags = reader, flags
        self.lines = [f"Reading {reader.name}: {reader.description}"]
        head = None if reader.is_sparse else self._head()
        roles = self._roles()
        pairs = find_pairs(flags["pair"], reader) if "pair" in flags else []
        task = flags.get("task", "rank" if "qid" in roles or pairs else "auc")
        if pairs and (task != "rank" or "qid" in roles):
            raise ValueError(
                "--pair trains a ranker on the pairs alone. Leave out --task and --qid."
            )
        if not set(roles.values()).isdisjoint(side for pair in pairs for side in pair):
            raise ValueError("--target and --weight must name columns that --pair does not.")
        if task != "rank" and "qid" in flags:
            raise ValueError(f"--qid is for --task rank, not {task}. Use --ignore for the column.")
        if task != "auc" and "positive" in flags:
            raise ValueError(f"--positive is for --task auc, not {task}. Leave it out.")
        target, qid = roles.get("target", ""), roles.get("qid") if task == "rank" else None
        self.schema = Schema(
            task,
            reader.columns,
            target or None,
            qid,
            roles.get("weight"),
            flags.get("header"),
            pairs,
        )
        self.model = self._new_model()
        if head is None:
            head = self._measure()
        else:
            cells, rows_a_line = head.cells.drop_columns(list(roles.values())), 1 + bool(pairs)
            if pairs:
                cells = in_turns(pairs, cells, feature_names(pairs, cells.column_names))
                self._tell("pairs", some([f"{name} = {a} or {b}" for name, a, b in pairs], 30))
            place = head.place
            with located(lambda row: place(row // rows_a_line), settled=False):
                self._begin(cells)
        if task == "auc":
            target += ", " + self._choose_labels(head.cells[target])
            if self.model._learned:
                self.model._fitted.positive = self.schema.classes[1]
        for role, name in (("target", target), ("queries", qid), ("weights", self.schema.weight)):
            if name:
                self._tell(role, name)

    def _tell(self, topic: str, text: str) -> None:
        self.lines.append(f"  {topic:<11} {text}")

    def _head(self) -> Chunk:
        with bad_rows():
            head = self._reader.head(self._is_enough)
        if not len(head.cells):
            raise ValueError(f"{self._reader.name} has no rows. Check the export that made it.")
        return head

    def _is_enough(self, head: Chunk) -> bool:
        """Whether to begin, though a slow pipe has more to come."""
        if len(head.cells) < _FEW_ROWS:
            return False
        if "pair" in self._flags:
            return True
        at = find_columns([self._roles()["target"]], head.cells.column_names)[0]
        labels = set() if at is None else set(label_names(head.cells.column(at))[1])
        return "positive" in self._flags or len(labels - {""}) > 1

    def _roles(self) -> dict[str, str]:
        reader, flags = self._reader, self._flags
        own = {"target": LABEL, "qid": QUERY, "weight": WEIGHT}
        roles = {role: name for role, name in own.items() if name in reader.columns}
        roles = roles if reader.is_sparse else {}
        roles |= {role: column_named(flags[role], role, reader) for role in own if role in flags}
        if "target" not in roles and "pair" not in flags:
            raise ValueError(f"Name the label's column with --target: {some(reader.columns)}.")
        if len(set(roles.values())) < len(roles):
            raise ValueError("--target, --qid and --weight must name different columns.")
        return roles

    def _new_model(self) -> Any:
        task, flags = self.schema.task, self._flags
        model = getattr(olp, TASKS[task])(random_state=flags.get("seed", 0))
        chosen = {name: parameter_value(flags[name]) for name in PARAMETERS if name in flags}
        for name in chosen:
            if name not in model.get_params():
                raise ValueError(f"{flag(name)} does not apply to --task {task}. Leave it out.")
        if "scheduler" not in flags and task == "auc":
            chosen["trackers"] = [LiveAUC()]
        elif "scheduler" not in flags and (self.schema.pairs or self.schema.qid):
            ndcg = LiveNDCG(k=10, gain="exponential")  # as `olp evaluate` gives it
            chosen["trackers"] = [LivePreferences() if self.schema.pairs else ndcg]
        return model.set_params(**chosen)

    def _measure(self) -> Chunk:
        """Fix the width of sparse rows, and how they are held, for the whole stream."""
        reader, flags, schema = self._reader, self._flags, self.schema
        assert isinstance(reader, LibsvmReader | VowpalReader)
        for name in flags.keys() & {*KIND_FLAGS, "slots"}:
            raise ValueError(
                f"--{name} is for tables, and {reader.name} is {reader.description}. Leave it out."
            )
        # A metric is width x width, and trees and landmarks work on dense rows.
        narrow = schema.task == "metric" or flags.get("features") == "nonlinear"
        if isinstance(reader, LibsvmReader):
            self._scan(reader)
            layout = f"counted from {1 - schema.zero_based}"
        else:
            schema.n_features = flags.get("n_features", _NARROW_HASHES if narrow else DEFAULT_WIDTH)
            schema.hashed, layout = True, "among which the names are hashed; see --n-features"
        self._tell("features", f"{schema.n_features:,}, {layout}")
        reader.options = replace(
            reader.options, n_features=schema.n_features, zero_based=schema.zero_based
        )
        head = self._head()
        assert head.features is not None
        if isinstance(reader, VowpalReader):
            schema.hashed_names = list(map(list, islice(reader.head_names, _MAX_HASHED_NAMES)))
        n_rows, width = head.features.shape
        filled = head.features.nnz >= _MIN_DENSITY * n_rows * width
        schema.dense = schema.task == "metric" or (width <= _MAX_DENSE_WIDTH and (filled or narrow))
        return head

    def _scan(self, reader: LibsvmReader) -> None:
        flags, schema = self._flags, self.schema
        low, high = reader.index_range(whole=False)
        if "n_features" not in flags:
            for path in flags["files"]:
                if is_pipe(path):
                    raise ValueError(
                        "A pipe of LIBSVM rows does not say how wide it is. Pass --n-features."
                    )
                with open_reader(path, read_options(flags), Expected()) as other:
                    if isinstance(other, LibsvmReader):
                        first, last = other.index_range(whole=True)
                        low, high = min(low, first), max(high, last)
        schema.zero_based = bool(flags.get("zero_based")) or low == 0
        schema.n_features = flags.get("n_features", max(1, high + schema.zero_based))

    def _begin(self, cells: pa.Table) -> None:
        flags, names = self._flags, cells.column_names
        asked = {
            name: kind
            for option, kind in KIND_FLAGS.items()
            for name in self._listed(option)
            if name in names or name not in self._reader.columns
        }
        cells = selected(cells, list(dict.fromkeys([*names, *asked])))
        left_out = {name: "" for name, kind in asked.items() if kind == "ignore"}
        for column in cells.schema:
            if column.name.startswith((UNNAMED, "__index_level_")) and column.name not in asked:
                left_out[column.name] = " (no name)"
            elif pa.types.is_nested(column.type) and not pa.types.is_union(column.type):
                left_out.setdefault(column.name, " (lists)")
        options = Options(asked, *map(flags.get, ("decimal", "date_format", "missing", "slots")))
        self._begin_without(left_out, cells, options)
        if unique := [
            name for name, hint in self.model._fitted.columns.hints.items() if hint == "unique"
        ]:
            left_out |= dict.fromkeys(unique, " (no value comes twice)")
            self.model = self._new_model()
            self._begin_without(left_out, cells, options)
        self._tell_columns(left_out)
        if lopsided := one_sided(self.schema.pairs, self.model._fitted.columns.names):
            note(
                f"{some(lopsided)} may describe one side, but now counts for both, which can give "
                "the winner away. Name it in another --pair, or pass --ignore."
            )

    def _begin_without(self, left_out: dict[str, str], cells: pa.Table, options: Options) -> None:
        if len(left_out) == cells.num_columns:
            raise ValueError(
                f"{self._reader.name} has no columns left to learn from. If it has more than "
                f"{some(self._reader.columns)}, pass --delimiter."
            )
        kinds = {**options.kinds, **dict.fromkeys(left_out, "ignore")}
        inputs = table_inputs(Source(cells), replace(options, kinds=kinds), self.model._settings())
        self.model._serve(self.model._start(inputs))
        self.model._fitted.columns.is_chosen = True

    def _tell_columns(self, left_out: dict[str, str]) -> None:
        kinds, family = self.model.kinds_, getattr(self.model, "features_", "metric")
        for kind, topic in _TOPICS.items():
            if names := [name for name, its in kinds.items() if its == kind]:
                self._tell(topic, some(names, 30))
        if list(kinds.values()).count("date") > 1:
            self._tell("clock", self.model.clock_ or "none; see --clock")
        if left_out:
            self._tell("left out", some([name[:36] + why for name, why in left_out.items()], 30))
        self._tell("model", family)
        for hint, text in _HINTS.items():
            names = [name for name, its in self.model._fitted.columns.hints.items() if its == hint]
            if names and (hint != "ids" or family != "effects"):
                self._tell("note", text.format(f"{'each of ' * (len(names) > 1)}{some(names, 30)}"))
        if kinds.get(copy := f"{self.schema.target}.1", "ignore") != "ignore":
            self._tell("note", f"{copy} may be a copy of the label; if it is, pass --ignore")
        if isinstance(self._reader, ParquetReader):
            path = self._reader.name
            for key in partitions(os.path.join(path, "_") if os.path.isdir(path) else path):
                if key not in self._reader.columns:
                    self._tell(
                        "note", f"{key} is left out; to keep it, name the folder above {key}="
                    )

    def _listed(self, option: str) -> list[str]:
        """The columns of a repeated flag, which may also list them with commas or name a record."""
        reader, names = self._reader, []
        for text in self._flags.get(option, []):
            for part in [text] if text in reader.columns else text.split(","):
                inner = [name for name in reader.columns if name.startswith(f"{part}.")]
                is_known = find_columns([part], reader.columns) != [None]
                if any(part == pair[0] for pair in self.schema.pairs):
                    names.append(part)
                elif inner and not is_known:
                    names += inner
                elif reader.is_open_ended and not is_known:
                    self._tell("note", f"the first rows have no {part!r} for {flag(option)}")
                    names.append(part)
                else:
                    names.append(column_named(part, option, reader))
        return feature_names(self.schema.pairs, names)

    def _choose_labels(self, column: Column) -> str:
        schema, chosen = self.schema, self._flags.get("positive")
        counts: Counter[str] = Counter()
        spellings: dict[str, str] = {}
        for labels in self._label_columns(column):
            (codes, names), values = label_names(labels), distinct(labels)[1]
            for name, value, count in zip(names, values, np.bincount(codes), strict=True):
                if name:
                    counts[name] += int(count)
                    spellings.setdefault(name, written(value))
            if len(counts) > 1 or chosen is not None:
                break
        if chosen is not None:
            schema.positive = canonical(chosen)
        elif len(counts) == 2:
            schema.negative, schema.positive = _negative_and_positive(counts)
        else:
            found = some([repr(spelled(label)) for label in spellings.values()]) or "none"
            mend = "Name the one to score high with --positive"
            if len(counts) > 2:
                mend += ", or pass --task rank or --task metric"
            elif not any(map(is_pipe, self._flags["files"])):
                mend = "Training needs rows of both classes"
            raise ValueError(f"Two labels are needed, but {schema.target!r} has {found}. {mend}.")
        if schema.positive not in counts and len(counts) > 1:
            self._tell("note", f"the first rows have no {chosen!r}, only {some(list(counts))}")
        others = [name for name in counts if name != schema.positive]
        if len(others) == 1 and schema.positive in counts:
            schema.classes = _classes(
                spellings[others[0]], spellings[schema.positive], self._reader.is_sparse
            )
        if schema.classes == [0, 1] and _would_pass_for_0_or_1(schema.positive, others):
            schema.classes = ["other", "positive"]
        schema.spellings = [*map(spelled, islice(spellings.values(), 50)), spelled(chosen or "")]
        against = "all others" if schema.negative is None else schema.shown(schema.negative)
        return f"positive label {schema.shown(schema.positive)}, against {against}"

    def _label_columns(self, first: Column) -> Iterator[Column]:
        """The first rows' labels, and then the files': a sorted file starts with one class."""
        yield first
        schema, target = self.schema, self.schema.target or ""
        options = replace(
            read_options(self._flags), n_features=schema.n_features, zero_based=schema.zero_based
        )
        for path in [path for path in self._flags["files"] if not is_pipe(path)]:
            with open_reader(path, options, Expected([target], hashed=schema.hashed)) as reader:
                name = target if reader.is_open_ended else column_named(target, "target", reader)
                for chunk in reader.chunks(Request([name])):
                    yield chunk.cells[name]


def _negative_and_positive(counts: Counter[str]) -> tuple[str, str]:
    """The positive is the greater of two numbers, the one that says yes, or else the rarer."""
    if all(map(PLAIN_NUMBER.fullmatch, counts)):
        negative, positive = sorted(counts, key=float)
    else:
        negative, positive = sorted(
            counts, key=lambda name: ((name in _YES) - (name in _NO), -counts[name], name)
        )
    return negative, positive


def _classes(negative: str, positive: str, is_sparse: bool) -> list[object]:
    """The labels as pandas would read them, if the positive sorts last; otherwise 0 and 1.

    An estimator's scores rise with its last class, and should agree with the command's.
    """
    names = [canonical(negative), canonical(positive)]
    classes: list[object] = [negative, positive]
    if names == ["false", "true"]:
        return [False, True]
    if all(name.removeprefix("-").isdecimal() and len(name) < 19 for name in names):
        classes = [int(name) for name in names]
    elif is_sparse:
        return [0, 1]
    return classes if classes == sorted(classes) else [0, 1]  # type: ignore[type-var]


def _would_pass_for_0_or_1(positive: str, others: list[str]) -> bool:
    """Whether Python would take the file's labels for the stand-ins, with another meaning."""
    return positive in ("0", "false") or not {"1", "true"}.isdisjoint(others)
