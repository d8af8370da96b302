"""The public class. It checks a whole call before the engine sees any of it."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from olp._base.checks import check_count, check_reasons, draw_seed
from olp._base.state import FORMAT, State, check_format
from olp._base.threads import HasLock, locked
from olp._base.types import Array
from olp._estimators.classifier import AUCClassifier
from olp._live import inputs, reasons
from olp._live.engine import Engine, new_facts
from olp._live.first_stage import FirstStage, settings_of
from olp._live.inputs import Classes, as_list, is_one, key_of_id, keys_of_ids
from olp._live.play import FIRST, LABEL, LABEL_AT, OWN_DEADLINE, SCORE, TIME, Incoming
from olp._live.report import LiveReport
from olp._live.waiting import NO_LABEL
from olp._store.model_file import write_model_file
from olp._tables.columns import Columns, Field, Options
from olp._tables.sources import Source, is_table
from olp._tables.values import shown

_STATUSES = ("recorded", "repeated", "corrected")


class LiveModel(HasLock, BaseEstimator):  # type: ignore[misc]
    """Score events now, take their labels later, and tell how well that really went.

    Each event waits, with the features that it was scored on, until its deadline. It is then
    learned, as negative if nothing was reported. Meanwhile the model keeps a history of the
    table's ids: their pace, their usual amounts and their known labels.

    Parameters
    ----------
    estimator : AUCClassifier, optional
        Its settings are used, such as ``columns`` and ``pos_label``. It is not changed. It cannot
        be linear, or have trackers.
    wait : str or timedelta
        How long a label may take, such as ``"7d"`` or ``"90min"``. Or the name of a date column
        that holds each event's own deadline, which must not depend on its label.
    random_state : int, RandomState or None
        By default the estimator's.

    Attributes
    ----------
    classes_ : ndarray
        The negative class and then the positive one.
    clock_ : str
        The date column that gives each event's time.
    kinds_ : dict
        Each column's kind.
    history_ : list of str
        Whose history is kept at present.
    n_samples_seen_, n_waiting_ : int
        The distinct events observed, and those of them whose deadline has not passed.
    """

    __module__ = "olp"  # pickles name a class by its module, and only this one is sure to stay

    def __init__(
        self,
        estimator: AUCClassifier | None = None,
        *,
        wait: str | timedelta,
        random_state: Any = None,
    ) -> None:
        self.estimator, self.wait, self.random_state = estimator, wait, random_state
        self._engine: Engine | None = None
        self._deadlines: Field | None = None  # how they are read, if each event has its own
        self._classes = Classes()
        self.notes_: dict[str, Any] = {}  # plain data that is saved with the model
        self._settings()

    def _settings(self) -> tuple[AUCClassifier, float | str]:
        estimator = AUCClassifier() if self.estimator is None else self.estimator
        if not isinstance(estimator, AUCClassifier):
            raise TypeError(f"estimator must be an AUCClassifier, not {estimator!r}.")
        settings_of(estimator)
        return estimator, inputs.read_wait(self.wait)

    # Events and labels

    @locked
    def begin(self, X: Any, options: Options | None = None, positive: Any = None) -> "LiveModel":
        """Forget everything, and settle how events are read; see :meth:`AUCClassifier.begin`."""
        self._engine, self._deadlines = self._begin(Source(X), options)
        self._classes = self._first_classes() if positive is None else Classes(None, positive)
        return self

    @locked
    def replay(self, X: Any, y: Any, known: Any = None, ids: Any = None) -> Array:
        """Play a log in time order, as :meth:`observe` and :meth:`label` would have met it.

        Further calls go on from there. A refused call changes nothing.

        Parameters
        ----------
        X : table
            The events, with their times, in any order.
        y : array of shape (n_rows,) or None
            The labels. A missing one was never reported.
        known : array of dates, optional
            When each label arrived. Where it is absent or missing, that is the end of the wait. A
            date alone means its midnight, or the event's time on its own day. One over 50 years
            ahead means never.
        ids : array, optional
            By these, the rows that still wait can be labelled later.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each row's probability of the positive class, as it would have been given.
        """
        return self._play(X, ids, y, known, in_time_order=True)[0]

    @locked
    def replay_with_reasons(
        self, X: Any, y: Any, known: Any = None, ids: Any = None, top: int = 3
    ) -> pd.DataFrame:
        """As :meth:`replay`, but gives a frame: each row's ``probability``, and its reasons.

        Those are what :meth:`explain` would have given just before the event was scored. An event
        that is sent again has none.
        """
        chances, table = self._play(X, ids, y, known, True, check_reasons("top", top))
        table.insert(0, "probability", chances)
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    @locked
    def observe(self, X: Any, ids: Any = None) -> Array:
        """Score events in the order given, and remember them.

        Parameters
        ----------
        X : dict, list of dicts or table
        ids : one id, or one for each event, optional
            Text or whole numbers, by which :meth:`label` finds the events. An id that is sent again
            gets its first answer, and counts once. An event with none will count as negative.

        Returns
        -------
        ndarray of shape (n_rows,)
            Each event's probability of the positive class.
        """
        engine = self._engine
        if engine is not None and (type(ids) in (str, int) or ids is None) and type(X) is dict:
            name = 0 if ids is None else key_of_id(ids)
            if (score := engine.observe_dict(X, name, self._deadlines)) is not None:
                return expit((score,))  # type: ignore[no-any-return]
        return self._play(X, ids, None, None, in_time_order=False)[0]

    def _play(
        self, X: Any, ids: Any, y: Any, known: Any, in_time_order: bool, n_reasons: int = 0
    ) -> tuple[Array, Any]:
        """The probabilities, and a frame of reasons if any are asked for."""
        if not is_table(X) and not (isinstance(X, list | tuple) and not X):
            raise TypeError(
                "A LiveModel takes a dict, a list of dicts or a table with named columns, one of "
                f"which is the event's time. This is a {type(X).__name__}."
            )
        source = Source(X) if is_table(X) else None
        n_rows = source.n_rows if source else 0
        facts, names = new_facts(n_rows), np.zeros(n_rows, np.uint64)
        if ids is not None:
            names = keys_of_ids(as_list("ids", ids, n_rows))
        classes = self._classes if self._engine else self._first_classes()
        if y is not None:
            facts[:, LABEL], classes = classes.encode(y, n_rows)
        if source is None or not n_rows:
            return np.empty(0), reasons.of_no_rows(n_reasons)

        engine, deadlines = (self._engine, self._deadlines) if self._engine else self._begin(source)
        slots = engine.slots_of(names)
        is_new, clock = slots < 0, engine.first.clock
        pieces, times = engine.first.pieces_to_learn(source, is_new)
        facts[:, TIME] = inputs.required(times, clock, "time")
        if in_time_order and ids is not None:
            remembered = np.where(is_new, np.nan, engine.room.pool.events["time"][slots])
            inputs.refuse_shared_ids(names, facts[:, TIME], remembered)
        if deadlines is not None:
            facts[:, OWN_DEADLINE] = inputs.required(
                inputs.read_dates(deadlines, source), deadlines, "deadline"
            )
            inputs.refuse_earlier(facts[:, OWN_DEADLINE], facts[:, TIME], "deadline")
        facts[:, LABEL_AT] = inputs.label_times("known", known, facts[:, TIME], clock)
        # Exports write "never" as a date such as 9999-12-31.
        facts[facts[:, LABEL_AT] > facts[:, TIME] + inputs.NEVER, LABEL] = NO_LABEL
        engine.check_room(facts)

        order: Any = slice(None)
        if n_reasons or (in_time_order and np.any(np.diff(facts[:, TIME]) < 0)):
            order = np.argsort(facts[:, TIME], kind="stable")
            source = inputs.reordered(source, order)
            pieces = engine.first.pieces_to_learn(source, is_new[order])[0]
        parts: list[dict[str, Array]] = []

        def explain(rows: range, scored: Incoming) -> None:
            parts.extend(
                of.top(n_reasons) for of in reasons.of_played(engine, source, rows, scored)
            )

        self._engine, self._deadlines, self._classes = engine, deadlines, classes
        played, chances, n_learned = facts[order], np.empty(n_rows), engine.first.n_learned
        engine.play(pieces, names[order], played, explain if n_reasons else None)
        chances[order] = expit(played[:, SCORE])
        engine.first.warn_of_columns(n_learned)
        return chances, reasons.as_frame(parts).set_axis(order).sort_index() if parts else None

    def _first_classes(self) -> Classes:
        positive = self._settings()[0].pos_label
        return Classes(None, positive.item() if isinstance(positive, np.generic) else positive)

    def _begin(self, source: Source, options: Options | None = None) -> tuple[Engine, Field | None]:
        """An engine for events like these, and how their deadlines are read."""
        estimator, wait = self._settings()
        column = inputs.column_of_deadlines(wait, source) if isinstance(wait, str) else None
        seed = draw_seed(estimator.random_state if self.random_state is None else self.random_state)
        first = FirstStage.begin(estimator, source, options or Options(), column, seed)
        engine = Engine(first, math.nan if isinstance(wait, str) else wait, seed)
        return engine, None if column is None else first.dates_named(column)

    @locked
    def label(self, ids: Any, y: Any, at: Any = None) -> Any:
        """Report labels, in the order given. If one is refused, none is taken.

        A label after the deadline, or a changed one, mends the history and the figures, and its
        event is learned again.

        Parameters
        ----------
        ids : one id, or many
        y : one label for all, or one for each
            True and False always mean the positive and the negative class.
        at : one date for all, or one for each, optional
            From when a label counts. Where it is absent or None, that is the latest event's time.

        Returns
        -------
        str, or a list of them
            ``"recorded"``, ``"corrected"``, or ``"repeated"`` if the label changed nothing.
        """
        given, engine = as_list("ids", ids), self._engine
        names = keys_of_ids(given)
        slots = engine.slots_of(names) if engine else np.full(len(given), -1)
        for row in np.flatnonzero(slots < 0)[:1].tolist():
            raise ValueError(
                f"The id {shown(given[row])} is unknown: no event was observed with it, or that "
                "was forgotten long after its deadline."
            )
        if engine is None:
            return []
        labels, classes = self._classes.encode([y] * len(given) if is_one(y) else y, len(given))
        for row in np.flatnonzero(labels == NO_LABEL)[:1].tolist():
            raise ValueError(f"The label of the id {shown(given[row])} is missing.")
        starts = engine.room.pool.events["time"][slots]
        times = inputs.label_times("at", at, starts, engine.first.clock, given)
        for row in np.flatnonzero(times > starts + inputs.NEVER)[:1].tolist():
            raise ValueError(
                f"The label of the id {shown(given[row])} comes at {inputs.time_text(times[row])}, "
                "over 50 years after its event. Mend the date."
            )
        self._classes = classes
        statuses = [_STATUSES[code] for code in engine.label(slots, labels, times).tolist()]
        return statuses[0] if is_one(ids) else statuses

    def is_positive(self, label: Any) -> bool:
        """How :meth:`label` would read this. It refuses one that is neither class."""
        if (code := self._classes.encode([label], 1)[0][0]) == NO_LABEL:
            raise ValueError(f"The label {shown(label)} stands for a missing one.")
        return bool(code)

    @locked
    def __contains__(self, id: Any) -> bool:
        """Whether an event with this id can still be labelled."""
        return bool(self._engine and self._engine.slots_of(keys_of_ids([id]))[0] >= 0)

    # Questions, which change nothing

    @property
    def _running(self) -> Engine:
        if self._engine is None:
            raise NotFittedError("This LiveModel has seen no event. Call replay or observe first.")
        return self._engine

    def _peek(self, X: Any) -> Array:
        engine = self._running
        pieces = engine.first.pieces_to_score(X)
        return np.vstack([engine.peek(piece).facts for piece in pieces])

    @locked
    def decision_function(self, X: Any) -> Array:
        """The log-odds of the positive class. See :meth:`predict_proba`."""
        return self._peek(X)[:, SCORE].copy()

    def predict_proba(self, X: Any) -> Array:
        """The probabilities of the negative and the positive class, as two columns.

        Each row gets what :meth:`observe` would give it if it were the next event. The rows do not
        enter each other's history, so judge a later period by :meth:`replay` on a copy.
        """
        scores = self.decision_function(X)
        return np.column_stack([expit(-scores), expit(scores)])

    @locked
    def alerts(
        self,
        X: Any,
        alert_rate: float | None = None,
        *,
        precision: float | None = None,
        recall: float | None = None,
    ) -> Array:
        """Which events to flag so as to meet one goal, as :meth:`AUCClassifier.alerts` does.

        It flags the events whose probability is above :meth:`threshold_for`.
        """
        cut, facts = self._running.cut(alert_rate, precision, recall), self._peek(X)
        return np.asarray((facts[:, SCORE] > cut) & ~np.isnan(facts[:, FIRST]))

    @locked
    def threshold_for(
        self,
        alert_rate: float | None = None,
        *,
        precision: float | None = None,
        recall: float | None = None,
    ) -> float:
        """The cut on the *probability* that meets one goal, judged by the scores lately given."""
        return float(expit(self._running.cut(alert_rate, precision, recall)))

    @locked
    def explain(self, X: Any, top: int | None = None) -> pd.DataFrame:
        """Why each event has its score: a frame whose numbers add up to its log-odds.

        It is laid out as :meth:`AUCClassifier.explain` is. The history's terms are among the
        others, and with ``top`` they read as ``amount is 4.1 times this card's usual``.
        """
        engine, n = self._running, top if top is None else check_reasons("top", top)
        found = (reasons.Reasons(engine, rows) for rows in engine.first.readouts(X))
        table = reasons.as_frame([part.by_name() if n is None else part.top(n) for part in found])
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    @locked
    def importances(self) -> pd.Series:
        """The spread of each term of :meth:`explain` over recent events, the weightiest first."""
        sizes, factor = reasons.importances(self._running)
        if sizes:
            sizes |= (factor * self._running.first.importances()).to_dict()
        found = pd.Series(sizes, name="importance", dtype=float).rename_axis("term")
        return found.sort_values(ascending=False, kind="stable")

    @locked
    def drift(self, X: Any) -> pd.DataFrame:
        """How these events differ from those learned; see :meth:`AUCClassifier.drift`."""
        return self._running.first.drift(X)

    @locked
    def report(self, budget: int = 100, per: str | Sequence[str] | None = None) -> LiveReport:
        """How good the scores were, as they were given, for the events that are due.

        Days are those of the clock as it is written, or of UTC if it has a zone. The weeks go back
        ten years, and the budgets about 800,000 events of four columns.

        Parameters
        ----------
        budget : int, default=100
            How many events, or ids, can be looked into each day.
        per : str or list of str, optional
            The columns whose worst ids are counted too. By default, those with many values.
        """
        per = [per] if isinstance(per, str) else per
        return LiveReport(self._engine, check_count("budget", budget), per)

    @property
    def classes_(self) -> Array:
        return np.array(self._classes.both())

    @property
    def pos_label_(self) -> Any:
        return self._classes.both()[1]

    @property
    def columns_(self) -> Columns:
        return self._running.first.columns  # type: ignore[no-any-return]

    @property
    def kinds_(self) -> dict[str, str]:
        return self._running.first.kinds

    @property
    def clock_(self) -> str:
        return self._running.first.clock.name

    @property
    @locked
    def history_(self) -> list[str]:
        return [reasons.track_name(t, self.columns_.names) for t in self._running.tracks.in_use()]

    @property
    def n_samples_seen_(self) -> int:
        return int(self._engine.clock["n_events"]) if self._engine else 0

    @property
    def n_waiting_(self) -> int:
        return int(self._engine.room.counts["waiting"]) if self._engine else 0

    def __sklearn_is_fitted__(self) -> bool:
        return self._engine is not None

    def set_params(self, **parameters: Any) -> "LiveModel":
        if self._engine is not None and parameters:
            raise ValueError("Events already wait under these settings. Make a new LiveModel.")
        return super().set_params(**parameters)  # type: ignore[no-any-return]

    # Files, pickles and copies

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, with the events that wait, to a file that :func:`olp.load` reads.

        The write is atomic, and other threads wait only while the state is copied.
        """
        write_model_file(path, self._file_contents())

    @locked
    def _file_contents(self) -> State:
        wait, seed = inputs.read_wait(self.wait), self.random_state
        return {
            "format": FORMAT,
            "estimator": "LiveModel",
            "wait": self.wait if isinstance(self.wait, str) else wait,
            "random_state": int(seed) if isinstance(seed, int | np.integer) else None,
            "settings": FirstStage.describe(self._settings()[0]),
            **self._learned(for_file=True),
        }

    def _learned(self, for_file: bool) -> State:
        engine = self._engine
        return {
            "classes": [self._classes.negative, self._classes.positive],
            "first": engine and engine.first.get_state(for_file),
            "live": engine and engine.get_state(),
            "notes": copy.deepcopy(self.notes_),
        }

    def _restore(self, state: State, handed_in: Mapping[str, Any] | None) -> None:
        self._classes, self.notes_, self._engine = Classes(*state["classes"]), state["notes"], None
        self._deadlines = None
        if state["first"] is not None:
            first, wait = FirstStage.from_state(state["first"], handed_in), self._settings()[1]
            self._engine = Engine(first, math.nan if isinstance(wait, str) else wait, 0)
            self._engine.set_state(state["live"])
            self._deadlines = first.dates_named(wait) if isinstance(wait, str) else None

    @classmethod
    def from_contents(cls, contents: State, handed_in: Mapping[str, Any]) -> "LiveModel":
        """For :func:`olp.load`.

        :meta private:
        """
        wait, estimator = contents["wait"], FirstStage.estimator(contents["settings"], handed_in)
        wait = wait if isinstance(wait, str) else timedelta(seconds=wait)
        model = cls(estimator, wait=wait, random_state=contents["random_state"])
        model._restore(contents, handed_in)
        return model

    @locked
    def __getstate__(self) -> State:
        return {"format": FORMAT, "parameters": self.get_params(deep=False)} | self._learned(False)

    def __setstate__(self, state: State) -> None:
        check_format(state["format"])
        self.__dict__.update(state["parameters"])
        self._restore(state, None)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LiveModel":
        """The state is a copy already, so ``copy.copy`` gives an independent model too."""
        model = copy.copy(self)
        model.__dict__.update(copy.deepcopy(self.get_params(deep=False), memo))
        return model
