"""What each kind of model does with a request, and with the log when it is replayed.

A desk's method either refuses and changes nothing, or teaches the model and appends to the log.
"""

import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from pydantic_core import from_json, to_json

import olp
from olp._base.checks import is_same
from olp._base.wording import note
from olp._explain import page
from olp._models.choices.reading import id_text
from olp._service.log import EVENT, LABEL, Entry, EventLog
from olp._service.messages import (
    EventMessage,
    LabelMessage,
    Parser,
    RecommendMessage,
    Refusal,
    RowMessage,
    ScoreMessage,
)
from olp._tables.records import flattened
from olp._tables.values import CellError, canonical, find_columns, is_absent

Json: TypeAlias = dict[str, Any]

GOALS = ("alert_rate", "precision", "recall")
_ROW = re.compile(r"(?:^R|(?<=of )r)ow (\d+)")  # as a model's error names an event of its call


def load(path: Path) -> Any:
    try:
        return olp.load(path)
    except ValueError as error:
        try:  # scoring needs no loss or policy of the user's own
            return olp.Scorer.load(path)
        except ValueError:
            raise error from None


def desk_for(model: Any) -> type["Desk"]:
    if isinstance(model, olp.AUCClassifier | olp.PairwiseRanker | olp.Scorer):
        if getattr(model, "pos_label_", True) is None:
            raise ValueError("The classifier has seen only one class, so it cannot rank.")
        return Desk if hasattr(model, "feature_names_in_") else RowDesk
    if type(model).__name__ not in _LEARNING:
        raise ValueError(
            f"A {type(model).__name__} cannot be served. Give a live model, a recommender, a "
            "classifier or a ranker."
        )
    if not model.__sklearn_is_fitted__():
        raise ValueError("The model has seen no event, so it knows no columns. Train it first.")
    return _LEARNING[type(model).__name__]


class Desk:
    """Only scores, and so logs nothing."""

    routes: ClassVar[dict[str, Parser[Any]]] = {"score": Parser(ScoreMessage)}

    def __init__(self, model: Any, log: EventLog) -> None:
        self.log = log
        self.label_lags: Callable[[float], None] = lambda seconds: None
        self.start_over(model)

    def start_over(self, model: Any) -> None:
        self.model = model
        self.recount()
        self.is_ahead = False  # the model has taken something that the log has not

    def recount(self) -> None:
        self.counts = Counter({kind: self.log.count_ids(kind) for kind in (EVENT, LABEL)})

    def health(self) -> Json:
        counts = {"events": self.counts[EVENT], "labels": self.counts[LABEL]}
        return counts | {"model": type(self.model).__name__}

    def page(self) -> str:
        lines = [(name, str(value)) for name, value in self.health().items()]
        return page.page("olp service", [page.table(lines)])

    def score(self, messages: list[ScoreMessage]) -> list[Json]:
        """Score an event, optionally with its reasons, and whether it is an alert for one goal."""
        events = [message["event"] for message in messages]
        with _blaming(range(len(events))):
            X = self._table(events)
            if hasattr(self.model, "predict_proba"):
                column = self.model.classes_.tolist().index(self.model.pos_label_)
                name, scores = "probability", self.model.predict_proba(X)[:, column]
            else:
                name, scores = "score", self.model.predict(X)
        return [
            {"id": message["id"], name: score} | self._extras(message, message["event"], row)
            for row, (message, score) in enumerate(zip(messages, scores.tolist(), strict=True))
        ]

    def _table(self, events: list[Any]) -> Any:
        return events[0] if len(events) == 1 else events  # a dict is read faster

    def _extras(self, message: Any, event: Json, row: int) -> Json:
        extras: Json = {}
        if goals := {name: message[name] for name in GOALS if name in message}:
            if not hasattr(self.model, "alerts"):
                raise Refusal(422, "A ranker has no alerts.", next(iter(goals)), row)
            with _blaming([row], otherwise=next(iter(goals))):
                extras["alert"] = bool(self.model.alerts(self._table([event]), **goals)[0])
        if top := message.get("reasons"):
            with _blaming([row], otherwise="reasons"):
                why = self.model.explain(self._table([event]), top=top)
            extras["reasons"] = [
                {"reason": str(why[f"reason_{k}"][0]), "share": float(why[f"share_{k}"][0])}
                for k in range(1, top + 1)
                if f"reason_{k}" in why and why[f"reason_{k}"][0]
            ]
        return extras

    @classmethod
    def replay(cls, model: Any, entries: list[Entry]) -> None:
        """Teach a model what the log holds."""
        for kind, run in itertools.groupby(entries, lambda entry: entry.kind):
            if kind in (EVENT, LABEL):
                cls._replay_or_pass(model, list(run))

    @classmethod
    def _replay_or_pass(cls, model: Any, run: list[Entry]) -> None:
        """After a rebuild, an entry can be one that the model would now have refused."""
        try:
            cls._replay_run(model, run)
        except ValueError as error:
            if len(run) == 1:
                note(f"The log's {run[0].kind} of the id {run[0].id!r} is passed over. {error}")
            for entry in run if len(run) > 1 else ():
                cls._replay_or_pass(model, [entry])

    @classmethod
    def _replay_run(cls, model: Any, run: list[Entry]) -> None:
        raise NotImplementedError

    def reading_of(self, column: str) -> Callable[[Any], Any]:
        """What two cells of a column share if the model takes them for one value."""
        return canonical

    def _take_events(
        self, messages: Sequence[EventMessage], take: Callable[[list[int], list[Json]], list[Json]]
    ) -> list[Json]:
        """``take`` gets the rows and events whose ids are new. Others get their first answer."""
        ids, now = [str(message["id"]) for message in messages], time.time()
        logged, new_rows = self.log.latest(EVENT, ids), dict[str, int]()
        for row, (name, message) in enumerate(zip(ids, messages, strict=True)):
            if name in logged:
                first = from_json(logged[name].body)
            else:
                first = messages[new_rows.setdefault(name, row)]["event"]
            if not is_same(first, message["event"], depth=256):
                raise Refusal(409, f"The id {name!r} was taken by another event.", "id", row)
        rows, clock = list(new_rows.values()), self.model.clock_
        sent = [messages[row]["event"] for row in rows]
        stamps = [_stamp(event, clock, now, row) for event, row in zip(sent, rows, strict=True)]
        events = [_timed(event, clock, stamp) for event, stamp in zip(sent, stamps, strict=True)]
        answers = dict(zip(new_rows, take(rows, events) if rows else [], strict=True))
        self.is_ahead = True
        self.log.append(
            Entry(EVENT, name, now, _text(event), stamp, _text(answer))
            for (name, answer), event, stamp in zip(answers.items(), sent, stamps, strict=True)
        )
        self.is_ahead = False
        self.counts[EVENT] += len(rows)
        answers |= {name: from_json(entry.answer or "{}") for name, entry in logged.items()}
        return [{"id": m["id"], **answers[name]} for name, m in zip(ids, messages, strict=True)]


class RowDesk(Desk):
    """For a model that learned from columns with no names. An event is a list of cells."""

    routes: ClassVar = {"score": Parser(RowMessage)}

    def _table(self, events: list[Any]) -> Any:
        width = self.model.n_features_in_
        for row, event in enumerate(events):
            if len(event) != width:
                raise ValueError(f"Row {row} has {len(event)} cells, but the model takes {width}.")
        return events


class LiveDesk(Desk):
    routes: ClassVar = Desk.routes | {"label": Parser(LabelMessage)}

    def health(self) -> Json:
        return super().health() | {"waiting": self.model.n_waiting_}

    def page(self) -> str:
        return str(self.model.report().to_html())

    def score(self, messages: list[ScoreMessage]) -> list[Json]:
        """Score an event and remember it. The same id and event get the first answer again."""

        def observe(rows: list[int], events: list[Json]) -> list[Json]:
            ids = [str(messages[row]["id"]) for row in rows]
            for row, name in zip(rows, ids, strict=True):
                if name in self.model:  # which would answer for that event, and drop this one
                    cause = f"The id {name!r} was taken by an event of the starting model."
                    raise Refusal(409, cause, "id", row)
            if len(rows) > 1:
                with _blaming(rows):
                    # Reasons are of the model as it was just before their event.
                    is_plain = all(len(messages[row]) == 2 for row in rows)
                    if is_plain and not _settles_a_kind(self.model, events):
                        chances = self.model.observe(events, ids).tolist()
                        return [{"probability": chance} for chance in chances]
                    self.model.predict_proba(events)  # to refuse now is cheaper than halfway
            answers = []
            for row, event, name in zip(rows, events, ids, strict=True):
                extras = self._extras(messages[row], event, row)
                with _blaming([row]):
                    chance = self.model.observe(event, name).item()
                answers.append({"probability": chance} | extras)
                self.is_ahead = True
            return answers

        return self._take_events(messages, observe)

    def label(self, messages: list[LabelMessage]) -> list[Json]:
        """Report an event's label. Its status is "recorded", "repeated" or "corrected"."""
        ids, now = [str(message["id"]) for message in messages], time.time()
        events, earlier = self.log.latest(EVENT, ids), self.log.latest(LABEL, ids)
        entries = [
            Entry(LABEL, name, now, _text(message["label"]), message.get("at"))
            for name, message in zip(ids, messages, strict=True)
        ]
        # The model forgets an event long after its deadline. The log still takes its label.
        kept = {row: entry for row, entry in enumerate(entries) if entry.id in self.model}
        for row, entry in enumerate(entries):
            if row not in kept and entry.id not in events:
                raise Refusal(404, f"No event was scored with the id {entry.id!r}.", "id", row)
            self._is_positive(messages[row]["label"], row)
        try:
            statuses = dict(zip(kept, _report(self.model, list(kept.values())), strict=True))
        except CellError as error:
            raise Refusal(422, f"{error.problem}.", "at", list(kept)[error.row]) from None
        except ValueError as error:
            has_time = any(entry.at is not None for entry in entries)
            raise Refusal(422, error, "at" if has_time else "label") from None
        self.is_ahead = True
        self.log.append(entries)  # repeated ones too, since a rebuild may skip the first
        self.is_ahead = False
        for row, entry in enumerate(entries):
            if (before := earlier.get(entry.id)) is None:
                self.counts[LABEL] += 1
                statuses.setdefault(row, "recorded")
                if entry.id in events:
                    self.label_lags(now - events[entry.id].arrived)
            elif row not in statuses:
                said, says = (self._is_positive(from_json(e.body), row) for e in (before, entry))
                statuses[row] = "repeated" if said == says else "corrected"
            earlier[entry.id] = entry
        return [{"id": m["id"], "status": statuses[row]} for row, m in enumerate(messages)]

    def _is_positive(self, label: Any, row: int) -> bool:
        try:
            return bool(self.model.is_positive(label))
        except ValueError as error:
            raise Refusal(422, error, "label", row) from None

    @classmethod
    def _replay_run(cls, model: Any, run: list[Entry]) -> None:
        if run[0].kind == LABEL:
            _report(model, [entry for entry in run if entry.id in model])
            return
        events, ids = events_of(run, model.clock_), [entry.id for entry in run]
        if len(run) > 1 and _settles_a_kind(model, events):
            for entry in run:
                cls._replay_or_pass(model, [entry])
        else:
            model.observe(events, ids)

    def reading_of(self, column: str) -> Callable[[Any], Any]:
        fields = [field for field in self.model.columns_.used if field.kind == "category"]
        place = find_columns([column], [field.name for field in fields])[0]
        return canonical if place is None else fields[place].notation.key


class ChoiceDesk(Desk):
    routes: ClassVar = {"choose": Parser(EventMessage), "recommend": Parser(RecommendMessage)}

    def choose(self, messages: list[EventMessage]) -> list[Json]:
        """Learn that a user chose an item. The same id and event count once."""

        def learn(rows: list[int], events: list[Json]) -> list[Json]:
            with _blaming(rows):
                self.model.partial_fit(events)
            return [{"status": "recorded"}] * len(rows)

        return self._take_events(messages, learn)

    def recommend(self, messages: list[RecommendMessage]) -> list[Json]:
        """The best items for a user, each with its score and, if asked for, its reason."""
        answers = []
        for row, message in enumerate(messages):
            options = {name: value for name, value in message.items() if name != "user"}
            try:
                found = self.model.recommend(message["user"], **options)
            except ValueError as error:
                raise Refusal(422, error, row=row) from None
            items = found.drop(columns="user").to_dict("records")
            answers.append({"user": message["user"], "items": items})
        return answers

    @classmethod
    def _replay_run(cls, model: Any, run: list[Entry]) -> None:
        model.partial_fit(events_of(run, model.clock_))

    def reading_of(self, column: str) -> Callable[[Any], Any]:
        return id_text


_LEARNING: dict[str, type[Desk]] = {"LiveModel": LiveDesk, "Recommender": ChoiceDesk}


def events_of(entries: list[Entry], clock: str | None) -> list[Json]:
    """As the model got them."""
    return [_timed(from_json(entry.body), clock, entry.at) for entry in entries]


def cell_of(event: Json, column: str) -> tuple[str, Any]:
    """The key that is this column's, and its cell or None."""
    if column in event:
        return column, event[column]
    flat = flattened(event, 0)
    place = find_columns([column], keys := list(flat))[0]
    return (column, None) if place is None else (keys[place], flat[keys[place]])


def _stamp(event: Json, clock: str | None, now: float, row: int) -> str | None:
    """The server's time, for an event that has none."""
    if clock is None or not is_absent(event.get(clock)):
        return None
    with _blaming([row]):
        if not is_absent(cell_of(event, clock)[1]):
            return None
        flattened(event, 0)  # as it must be, to take the time
    return datetime.fromtimestamp(now, UTC).isoformat()


def _timed(event: Json, clock: str | None, stamp: Any) -> Json:
    if stamp is None or clock is None:
        return event
    return flattened(event, 0) | {cell_of(event, clock)[0]: stamp}


def _report(model: Any, labels: list[Entry]) -> list[str]:
    ids, values = [entry.id for entry in labels], [from_json(entry.body) for entry in labels]
    return model.label(ids, values, [entry.at for entry in labels]) if labels else []


def _settles_a_kind(model: Any, events: list[Json]) -> bool:
    """Whether a column that was empty so far gets a value, and so its kind.

    A model would judge that by the whole call. The log does not keep the calls, so such events
    always go one by one.
    """
    empty = [field.name for field in model.columns_.used if field.kind == "empty"]
    return any(not is_absent(cell_of(event, name)[1]) for name in empty for event in events)


@contextmanager
def _blaming(rows: Sequence[int], otherwise: str = "event") -> Iterator[None]:
    """Reword a model's refusal of the events in these rows of a request, to name the field."""
    try:
        yield
    except CellError as error:
        raise Refusal(422, f"{error.problem}.", f"event.{error.column}", rows[error.row]) from None
    except ValueError as error:
        if found := _ROW.search(str(error)):
            cause = _ROW.sub("This event" if found.start() == 0 else "this event", str(error), 1)
            raise Refusal(422, cause, "event", rows[int(found[1])]) from None
        raise Refusal(422, error, otherwise, rows[0] if len(rows) == 1 else None) from None


def _text(value: Any) -> str:
    return to_json(value).decode()
