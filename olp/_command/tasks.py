"""How the command drives each kind of model. A new kind is a ``Task``, and a line in ``TASKS``."""

import contextlib
import functools
import re
import warnings
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np
from scipy.special import logit

import olp
from olp._base.checks import check_reasons
from olp._base.types import Array
from olp._base.wording import flag, note
from olp._command.arguments import ALERT_GOALS, PARAMETERS, Flags
from olp._command.choices import ChoiceFeed, refuse_unfit
from olp._command.feed import Feed, FileRows, located
from olp._command.late import LateFeed
from olp._command.pairs import PairFeed
from olp._command.record import Schema
from olp._tables.batches import TableRows
from olp._tables.sources import Source
from olp._tables.values import CellError
from olp.trackers import LiveAUC, LiveHitRate, LiveNDCG, LivePreferences

Results = dict[str, Array]  # the columns that `olp predict` writes
Facts = list[tuple[str, str]]  # topics, each with its text


class Task:
    """A model, with what its files mean. A subclass brings ``_learn`` and ``_results``."""

    estimator: ClassVar[str]
    feed: ClassVar[type[Feed]] = Feed
    plays_in_time = False  # whether rows must come in time order, and change it as they are scored

    def __init__(self, model: Any, schema: Schema) -> None:
        self.model, self.schema = model, schema

    @classmethod
    def new_model(cls, flags: Flags, schema: Schema) -> Any:
        model = getattr(olp, cls.estimator)(random_state=flags.get("seed", 0))
        chosen = {name: _as_in_python(flags[name]) for name in PARAMETERS if name in flags}
        for name in chosen.keys() - model.get_params().keys():
            raise ValueError(f"{flag(name)} does not apply to --task {schema.task}. Leave it out.")
        if trackers := cls._trackers(schema):
            chosen["trackers"] = trackers
        return model.set_params(**chosen)

    @staticmethod
    def _trackers(schema: Schema) -> list[Any]:
        return []

    @property
    def minds_the_order(self) -> bool:
        """Whether sorted files should be mixed first. The published solvers take them as given."""
        return bool(
            self.schema.target and not self.schema.pairs and self.model.solver == "adaptive"
        )

    def learn(self, rows: FileRows) -> None:
        with located(rows.place):
            self._learn(rows)

    def _learn(self, rows: FileRows) -> None:
        self.model.partial_fit(rows.X, rows.y, sample_weight=rows.weight)

    def check(self, rows: FileRows) -> None:
        """Refuse a bad cell now, where learning would meet it only on reaching its row."""
        with located(rows.place), warnings.catch_warnings(action="ignore"):
            for side in (rows.X, rows.other):
                if side is not None and len(rows):
                    self.model.encode(side)

    def check_asked(self, flags: Flags) -> None:
        """Refuse flags of ``olp predict`` that this model cannot serve."""
        kind = type(self.model).__name__
        if not any(hasattr(self.model, name) for name in ("predict", "replay", "transform")):
            raise ValueError(f"A {kind} does not score single rows. Use it in Python.")
        if (goal := flags.keys() & ALERT_GOALS) and not hasattr(self.model, "alerts"):
            raise ValueError(
                f"{flag(*goal)} is for models of two classes, and this is a {kind}. Leave it out."
            )
        if "top" in flags:
            raise ValueError(f"--top is for a recommender, and this is a {kind}. Leave it out.")
        if "reasons" in flags and not hasattr(self.model, "explain"):
            raise ValueError(f"A {kind} has no score to give reasons for.")
        check_reasons("--reasons", flags.get("reasons", 1))

    def results(self, rows: FileRows, flags: Flags | None = None) -> Results:
        """With the alerts and reasons that the flags ask for."""
        flags = flags or {}
        with located(rows.place):
            results, n = self._results(rows, flags), flags.get("reasons", 0)
            return results | self._reasons(self.model.explain(rows.X, top=n), n) if n else results

    def _results(self, rows: FileRows, flags: Flags) -> Results:
        raise NotImplementedError

    def result_names(self) -> list[str]:
        """For the header of a file with no rows."""
        return ["score"]

    def _reasons(self, table: Any, n: int) -> Results:
        """Each row's weightiest term with its share of the score, then its second, and so on."""
        results = {}
        for k in range(1, n + 1):
            names = list(map(self.schema.renamed, table[f"reason_{k}"]))
            results[f"reason_{k}"] = np.array(names, dtype=object)
            results[f"share_{k}"] = self._oriented(table[f"share_{k}"].to_numpy())
        return results

    def _oriented(self, scores: Array) -> Array:
        return scores

    def tracker(self, kind: type) -> Any:
        return next((one for one in self.model.trackers_ if isinstance(one, kind)), None)

    def live_figures(self) -> Facts:
        """The test-then-train figures that there are so far."""
        figures = []
        if (tracker := self.tracker(LiveAUC)) and (auc := tracker.report()).n_rounds:
            interval = f"(95% interval {auc.low:.4f} to {auc.high:.4f})"
            figures.append(("live AUC", f"{auc.auc:.4f} {interval}, if labels are known at once"))
        if (tracker := self.tracker(LivePreferences)) and (pairs := tracker.report()).n_pairs:
            text = f"accuracy {pairs.accuracy:.4f}, log loss {pairs.log_loss:.4f}"
            figures.append(("live pairs", text))
        if (tracker := self.tracker(LiveNDCG)) and (queries := tracker.report()).n_queries:
            depth = f" at {tracker.k}" if tracker.k else ""
            figures.append(("live NDCG", f"{queries.ndcg:.4f}{depth}"))
        return figures


class ClassTask(Task):
    """Its scores rise with the positive label, even if the model's own rise with the other."""

    estimator = "AUCClassifier"

    @staticmethod
    def _trackers(schema: Schema) -> list[Any]:
        return [LiveAUC()]

    def _learn(self, rows: FileRows) -> None:
        self.model.partial_fit(rows.X, rows.y, np.array(self.schema.classes), rows.weight)

    def scores(self, rows: FileRows) -> Array:
        with located(rows.place):
            return self._oriented(self.model.decision_function(rows.X))

    def _results(self, rows: FileRows, flags: Flags) -> Results:
        X = self.model.encode(rows.X)
        results = {
            "score": self._oriented(self.model.decision_function(X)),
            "probability": self.model.predict_proba(X)[:, 0 if self._is_turned else 1],
        }
        if goal := {name: flags[name] for name in ALERT_GOALS if name in flags}:
            results["alert"] = self.model.alerts(X, **goal).astype(np.int8)
        return results

    def result_names(self) -> list[str]:
        return ["score", "probability"]

    @property
    def _is_turned(self) -> bool:
        return len(classes := self.model.classes_) == 2 and self.model.pos_label_ == classes[0]

    def _oriented(self, scores: Array) -> Array:
        return 0.0 - scores if self._is_turned else scores


class LiveTask(ClassTask):
    """Learning and scoring are both a replay. Only ``olp train`` saves what comes of it."""

    estimator, feed, plays_in_time = "LiveModel", LateFeed, True
    _is_turned = False
    _cut: float | None = None  # for alerts: as it was before the first row

    @classmethod
    def new_model(cls, flags: Flags, schema: Schema) -> Any:
        estimator = ClassTask.new_model(flags, schema).set_params(trackers=None)
        try:
            return olp.LiveModel(estimator, wait=schema.late.get("wait") or flags["wait"])
        except ValueError as error:
            raise ValueError(str(error).replace("wait=", "--wait ")) from None

    def _learn(self, rows: FileRows) -> None:
        self._replay(rows, self.model.replay)

    def _replay(self, rows: FileRows, replay: Callable[..., Any]) -> Any:
        """A column that the file lacks has only nulls."""
        known, ids = (self.schema.late.get(role) for role in ("known", "id"))
        given = {"known": known and rows.X[known], "ids": ids and rows.X[ids]}
        given = {name: its for name, its in given.items() if its and its.type != "null"}
        n_events = self.model.n_samples_seen_ + len(rows)
        with _at_its_line(rows, known):
            played = replay(rows.X, rows.y, **given)
        if self.model.n_samples_seen_ < n_events:
            note(
                f"rows that repeat an earlier {ids!r} count as that event sent again, and get its "
                "score. If they are other events, train with an --id that no two share, or none"
            )
        return played

    def check(self, rows: FileRows) -> None:
        with located(rows.place), warnings.catch_warnings(action="ignore"):
            list(TableRows(self.model.columns_, Source(rows.X)).to_score(0))

    def results(self, rows: FileRows, flags: Flags | None = None) -> Results:
        flags = flags or {}
        goal = {name: flags[name] for name in ALERT_GOALS if name in flags}
        if goal and self._cut is None:
            self._cut = self.model.threshold_for(**goal)
        with located(rows.place):
            if n := flags.get("reasons"):
                table = self._replay(rows, functools.partial(self.model.replay_with_reasons, top=n))
                chances, reasons = table["probability"].to_numpy(), self._reasons(table, n)
            else:
                chances, reasons = self._replay(rows, self.model.replay), {}
        alerts = {"alert": (chances > self._cut).astype(np.int8)} if goal else {}
        return {"score": logit(chances), "probability": chances} | alerts | reasons

    def tracker(self, kind: type) -> None:
        return None

    def live_figures(self) -> Facts:
        found = self.model.report().overall
        figures = [("waiting", f"{found['waiting']:,}")]
        if not np.isnan(found["auc"]):
            text = "{auc:.4f} (95% interval {auc_low:.4f} to {auc_high:.4f}), with labels as late "
            figures.insert(0, ("live AUC", text.format(**found) + "as they came"))
        return figures


@contextlib.contextmanager
def _at_its_line(rows: FileRows, known: str | None) -> Iterator[None]:
    try:
        yield
    except CellError as error:
        if known and error.column not in rows.X.column_names:  # it names replay's argument
            error.column = known
        raise
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        text = re.sub(r"\b[Rr]ow (\d+)", lambda row: rows.place(int(row[1])), str(error), count=1)
        raise ValueError(text) from None


class RankTask(Task):
    estimator = "PairwiseRanker"

    @staticmethod
    def _trackers(schema: Schema) -> list[Any]:
        return [LiveNDCG(k=10, gain="exponential")] if schema.qid else []  # as `evaluate` has it

    def _learn(self, rows: FileRows) -> None:
        self.model.partial_fit(rows.X, rows.y, rows.weight, qid=rows.qid)

    def _results(self, rows: FileRows, flags: Flags) -> Results:
        return {"score": self.model.predict(rows.X)}


class PairTask(Task):
    estimator, feed = "PairwiseRanker", PairFeed

    @staticmethod
    def _trackers(schema: Schema) -> list[Any]:
        return [LivePreferences()]

    def _learn(self, rows: FileRows) -> None:
        self.model.partial_fit_pairs(rows.X, rows.other, rows.weight)

    def check_asked(self, flags: Flags) -> None:
        super().check_asked(flags)
        if "reasons" in flags:
            raise ValueError("--reasons explains single rows, not pairs. Leave it out.")

    def _results(self, rows: FileRows, flags: Flags) -> Results:
        return {"preference": self.model.predict_preference(rows.X, rows.other)}

    def result_names(self) -> list[str]:
        return ["preference"]


class EmbedTask(Task):
    estimator = "MetricLearner"

    def _results(self, rows: FileRows, flags: Flags) -> Results:
        components = np.asarray(self.model.transform(rows.X)).T
        return {f"component_{k}": values for k, values in enumerate(components)}

    def result_names(self) -> list[str]:
        return [f"component_{k}" for k in range(len(self.model.get_feature_names_out()))]


class ChoiceTask(Task):
    estimator, feed = "Recommender", ChoiceFeed

    def _learn(self, rows: FileRows) -> None:
        self.model.partial_fit(rows.X, rows.weight)

    def check(self, rows: FileRows) -> None:
        self.times(rows)

    def times(self, rows: FileRows) -> Array:
        with located(rows.place):
            return np.asarray(self.model.read_times(rows.X))

    def check_asked(self, flags: Flags) -> None:
        refuse_unfit(flags, {*ALERT_GOALS, "reasons", "single"})

    def _results(self, rows: FileRows, flags: Flags) -> Results:
        return {"score": self.model.predict(rows.X)}

    def live_figures(self) -> Facts:
        if not (tracker := self.tracker(LiveHitRate)) or not (found := tracker.report()).n_baskets:
            return []
        text = f"{found.hit_rate:.4f}, NDCG {found.ndcg:.4f}, in the top {tracker.k}"
        return [("live hits", f"{text} for {found.n_baskets:,} baskets")]


TASKS: dict[str, type[Task]] = {
    "auc": ClassTask,
    "choices": ChoiceTask,
    "live": LiveTask,
    "rank": RankTask,
    "metric": EmbedTask,
}


def task_type(schema: Schema) -> type[Task]:
    return PairTask if schema.pairs else TASKS[schema.task]


def task_name(model: Any) -> str:
    """Of a model from Python. One of another kind is driven as the kind whose methods it has."""
    named = (name for name, task in TASKS.items() if task.estimator == type(model).__name__)
    return next(named, "rank" if hasattr(model, "predict") else "metric")


def _as_in_python(text: str) -> object:
    for convert in (int, float):
        try:
            return convert(text)
        except ValueError:
            continue
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)
