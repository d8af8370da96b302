"""A look at the first rows before training: the columns' roles and kinds, and the labels."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd

from olp._core.wording import some
from olp._estimators.encoder import DEFAULT_SLOTS, MAX_DENSE_SLOTS, TableEncoder
from olp._runs.feed import Schema, column_named, label_names, located, read_options
from olp._runs.flags import Flags
from olp._tables.categories import category_names
from olp._tables.cells import Column, Frame, canonical, spelled
from olp._tables.layout import UNNAMED
from olp._tables.libsvm import LABEL, QUERY, LibsvmTable
from olp._tables.opening import is_pipe, open_table
from olp._tables.table import Request, Table

_YES = ("1", "true", "yes", "y", "t", "positive", "pos")
_NO = ("0", "-1", "false", "no", "n", "f", "negative", "neg")
_MAX_SLOTS = 2**18
_SLOTS_PER_VALUE = 8
_FEW_ROWS = 100
_ENOUGH_ROWS = 1000  # to tell a column of ids from one of categories
_MAX_DENSE_WIDTH, _MIN_DENSITY = 1024, 0.25


class Survey:
    """``schema`` and ``encoder`` for a new model, and ``lines`` that tell the user of them."""

    def __init__(self, table: Table, flags: Flags) -> None:
        self._table, self._flags = table, flags
        self.encoder: TableEncoder | None = None
        self.lines = [f"Reading {table.name}: {table.description}"]
        roles = {
            role: column_named(flags[role], role, table)
            for role in ("target", "qid", "weight")
            if role in flags
        }
        if isinstance(table, LibsvmTable):
            roles = {"target": LABEL, **({"qid": QUERY} if QUERY in table.columns else {}), **roles}
        if "target" not in roles:
            raise ValueError(f"Name the label's column with --target: {some(table.columns)}.")
        if len(set(roles.values())) < len(roles):
            raise ValueError("--target, --qid and --weight must name different columns.")
        task = flags.get("task", "rank" if "qid" in roles else "auc")
        if task != "rank" and "qid" in flags:
            raise ValueError(f"--qid is for --task rank, not {task}. Use --ignore for the column.")
        if task != "auc" and "positive" in flags:
            raise ValueError(f"--positive is for --task auc, not {task}. Leave it out.")
        qid = roles.get("qid") if task == "rank" else None
        self.schema = Schema(
            task, table.columns, roles["target"], qid, roles.get("weight"), flags.get("header")
        )
        # A metric is width x width, and trees and landmarks work on dense rows.
        self._narrow = task == "metric" or flags.get("features") == "nonlinear"

        if isinstance(table, LibsvmTable):
            self._measure(table)
        head = table.head([roles["target"]])
        if not len(head.frame):
            raise ValueError(f"{table.name} has a header but no rows. Check the export.")
        if head.features is None:
            with located(head, settled=False):
                self._fit_encoder(head.frame.drop(columns=list(roles.values())))
        else:
            n_rows, width = head.features.shape
            filled = head.features.nnz >= _MIN_DENSITY * n_rows * width
            self.schema.dense = task == "metric" or (
                width <= _MAX_DENSE_WIDTH and (filled or self._narrow)
            )
        target = roles["target"]
        if self.encoder is not None and f"{target}.1" in self.encoder.kinds_:
            self._tell("note", f"{target}.1 may be a copy of the label; if it is, pass --ignore")
        if task == "auc":
            target += ", " + self._choose_labels(head.frame[target])
        for role, name in (("target", target), ("queries", qid), ("weights", self.schema.weight)):
            if name:
                self._tell(role, name)

    def _tell(self, topic: str, text: str) -> None:
        self.lines.append(f"  {topic:<12}{text}")

    def _measure(self, table: LibsvmTable) -> None:
        """Fix the width, and whether features count from 0, for the whole stream."""
        flags, schema = self._flags, self.schema
        for name in ("ignore", "categorical", "slots"):
            if name in flags:
                raise ValueError(
                    f"--{name} is for tables, and {table.name} is LIBSVM. Leave it out."
                )
        low, high = table.index_range(whole=False)
        if "n_features" not in flags:
            for path in flags["files"]:
                if is_pipe(path):
                    raise ValueError(
                        "A pipe of LIBSVM rows does not say how wide it is. Pass --n-features."
                    )
                with open_table(path, read_options(flags)) as other:
                    if isinstance(other, LibsvmTable):
                        first, last = other.index_range(whole=True)
                        low, high = min(low, first), max(high, last)
        schema.zero_based = bool(flags.get("zero_based")) or low == 0
        schema.n_features = flags.get("n_features", max(1, high + schema.zero_based))
        table.options = replace(
            table.options, n_features=schema.n_features, zero_based=schema.zero_based
        )
        self._tell("features", f"{schema.n_features:,}, counted from {1 - schema.zero_based}")

    def _fit_encoder(self, frame: Frame) -> None:
        flags = self._flags
        ignored, categorical = (self._listed(option) for option in ("ignore", "categorical"))
        encoder = TableEncoder(
            categorical=[name for name in categorical if name in frame] or None,
            missing=flags.get("missing"),
            decimal=flags.get("decimal"),
            date_format=flags.get("date_format"),
        )
        notation, slots, notes = encoder._notation, {}, []
        left_out = {name: "" for name in ignored if name in frame}
        examples = {}
        for name, column in frame.items():
            asked = name in categorical
            if name.startswith((UNNAMED, "__index_level_")) and not asked:
                left_out.setdefault(name, " (no name)")
            if name in left_out:
                continue
            kind = "category" if asked else notation.kind_of(column)
            examples[name] = column
            if kind == "category":
                n_values = len(set(category_names(column, notation.missing)[1]) - {""})
                if n_values == len(frame) >= _ENOUGH_ROWS and not asked:
                    left_out[name] = " (no value comes twice)"
                    del examples[name]
                elif n_values or asked:
                    slots[name] = flags.get("slots") or self._slots_for(n_values)
                else:
                    kind = "number"
            if kind == "number":
                examples[name] = np.zeros(len(frame))  # its cells are read in training
                if _counts_rows(notation.numbers(column.iloc[:_FEW_ROWS])):
                    notes.append(f"{name} counts the rows; if it is an id, pass --ignore")
        if len(left_out) == frame.shape[1]:
            raise ValueError(
                f"{self._table.name} has no columns left to learn from. If it has more than "
                f"{some(self._table.columns)}, pass --delimiter."
            )
        encoder.set_params(n_slots=slots or DEFAULT_SLOTS)
        self.encoder = encoder.fit(pd.DataFrame(examples))

        for kind, topic in (("number", "numbers"), ("boolean", "booleans"), ("date", "dates")):
            if names := [name for name, its in encoder.kinds_.items() if its == kind]:
                self._tell(topic, some(names, 30))
        if slots:
            self._tell("categories", some(list(slots), 30))
        if left_out:
            self._tell("left out", some([name[:36] + why for name, why in left_out.items()], 30))
        for note in notes[:5]:
            self._tell("note", note)

    def _listed(self, option: str) -> list[str]:
        """The columns of a repeated flag, each of which may also be a list with commas."""
        names = []
        for text in self._flags.get(option, []):
            parts = [text] if text in self._table.columns else text.split(",")
            names += [column_named(part, option, self._table) for part in parts]
        return names

    def _slots_for(self, n_values: int) -> int:
        if self._narrow:
            return min(MAX_DENSE_SLOTS, 4 * (n_values + 5) // 3)
        return min(_MAX_SLOTS, max(DEFAULT_SLOTS, _SLOTS_PER_VALUE * n_values))

    def _choose_labels(self, column: Column) -> str:
        schema, chosen = self.schema, self._flags.get("positive")
        counts: Counter[str] = Counter()
        spellings: dict[str, object] = {}
        for labels in self._label_columns(column):
            codes, names = label_names(labels)
            firsts = np.unique(codes, return_index=True)[1]
            for name, first, count in zip(names, firsts, np.bincount(codes), strict=True):
                if name:
                    counts[name] += int(count)
                    spellings.setdefault(name, labels.iloc[first])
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
            schema.classes = _classes(spellings[others[0]], spellings[schema.positive])
        if schema.classes == [0, 1] and _would_pass_for_0_or_1(schema.positive, others):
            schema.classes = ["other", "positive"]
        schema.spellings = [*map(spelled, islice(spellings.values(), 50)), spelled(chosen or "")]
        against = "all others" if schema.negative is None else schema.shown(schema.negative)
        return f"positive label {schema.shown(schema.positive)}, against {against}"

    def _label_columns(self, first: Column) -> Iterator[Column]:
        """The first rows' labels, and then the files': a sorted file starts with one class."""
        yield first
        target = self.schema.target or ""
        options = replace(
            read_options(self._flags),
            n_features=self.schema.n_features,
            zero_based=self.schema.zero_based,
        )
        for path in [path for path in self._flags["files"] if not is_pipe(path)]:
            with open_table(path, options, [target]) as table:
                name = column_named(target, "target", table)
                for chunk in table.chunks(Request(texts=[name])):
                    yield chunk.frame[name]


def _negative_and_positive(counts: Counter[str]) -> tuple[str, str]:
    """The positive is the greater of two numbers, the one that says yes, or else the rarer."""
    numbers = pd.to_numeric(pd.Series(list(counts)), errors="coerce")
    if numbers.notna().all():
        negative, positive = sorted(counts, key=float)
    else:
        negative, positive = sorted(
            counts, key=lambda name: ((name in _YES) - (name in _NO), -counts[name], name)
        )
    return negative, positive


def _classes(negative: object, positive: object) -> list[object]:
    """The labels as pandas would read them, if the positive sorts last; otherwise 0 and 1.

    An estimator's scores rise with its last class, and should agree with the command's.
    """
    names = [canonical(negative), canonical(positive)]
    classes: list[object] = [str(negative), str(positive)]
    if names == ["false", "true"]:
        return [False, True]
    if all(name.removeprefix("-").isdecimal() and len(name) < 19 for name in names):
        classes = [int(name) for name in names]
    elif not isinstance(negative, str):
        return [0, 1]
    return classes if classes == sorted(classes) else [0, 1]  # type: ignore[type-var]


def _would_pass_for_0_or_1(positive: str, others: list[str]) -> bool:
    """Whether Python would take the file's labels for the stand-ins, with another meaning."""
    return positive in ("0", "false") or not {"1", "true"}.isdisjoint(others)


def _counts_rows(values: np.ndarray) -> bool:
    return len(values) > 20 and bool((np.diff(values) == 1).all())
