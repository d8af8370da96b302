"""The service's figures, for Prometheus."""

import contextlib
import math
import time
from typing import Any

from prometheus_client import (
    CONTENT_TYPE_LATEST,
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    generate_latest,
)

from olp._service.desks import Desk, LiveDesk, events_of
from olp._service.log import EVENT

_SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 10.0)
_LAGS = tuple(3600 * hours for hours in (1 / 60, 1, 6, 24, 72, 168, 336, 720, 2160))
_RECENT, _FEWEST = 2000, 200  # the log's entries that drift is judged on, and the events needed
_REFRESH_SECONDS = 60  # of the figures that hold requests up while they are worked out


class Meters:
    media_type = CONTENT_TYPE_LATEST

    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        ProcessCollector(registry=own)
        of: dict[str, Any] = {"namespace": "olp", "registry": own}
        self._requests = Counter("requests", "Requests answered", ["route", "status"], **of)
        self._messages = Counter("messages", "Messages in good requests", ["route"], **of)
        self._seconds = Histogram(
            "request_seconds", "Time to answer a good request", ["route"], buckets=_SECONDS, **of
        )
        self.label_lags = Histogram(
            "label_lag_seconds", "From an event's arrival to its label's", buckets=_LAGS, **of
        )
        self._waiting = Gauge("waiting_events", "Events before their deadline", **of)
        self._auc = Gauge("live_auc", "AUC of the scores as given, once due", ["span"], **of)
        self._silent = Gauge("labels_silent", "1 if labels have stopped coming", **of)
        self._shift = Gauge("drift_shift", "0 if as in training, up to 1", ["column"], **of)
        self._changed = Gauge("drift_changed", "1 if the column has changed", ["column"], **of)
        self._of_route: dict[str, tuple[Counter, Counter, Histogram]] = {}
        self._refreshed = (-math.inf, -1)  # the time, and the log's end

    def count(self, route: str, n_messages: int, seconds: float) -> None:
        if route not in self._of_route:
            others = self._messages.labels(route), self._seconds.labels(route)
            self._of_route[route] = self._requests.labels(route, 200), *others
        requests, messages, latency = self._of_route[route]
        requests.inc()
        messages.inc(n_messages)
        latency.observe(seconds)

    def count_refusal(self, route: str, status: int) -> None:
        self._requests.labels(route, status).inc()

    def text(self, desk: Desk) -> bytes:
        if isinstance(desk, LiveDesk) and not desk.is_ahead:
            self._waiting.set(desk.model.n_waiting_)
            (then, end_then), end = self._refreshed, desk.log.end()
            if time.monotonic() > then + _REFRESH_SECONDS or end > 2 * end_then:
                self._refreshed = time.monotonic(), end
                self._judge(desk, end)
        return generate_latest(self._registry)

    def _judge(self, desk: Desk, end: int) -> None:
        report = desk.model.report()
        weeks = report.weeks["auc"].dropna()
        self._auc.labels("all").set(report.overall["auc"])
        self._auc.labels("latest week").set(weeks.iloc[-1] if len(weeks) else math.nan)
        self._silent.set(report.overall["is_silent"])
        lots = desk.log.between(max(end - _RECENT, 0), end)
        recent = [entry for lot in lots for entry in lot if entry.kind == EVENT]
        if len(recent) >= _FEWEST:
            with contextlib.suppress(ValueError):  # nothing has been learned to compare with
                drift = desk.model.drift(events_of(recent, desk.model.clock_))
                for column, shift, changed in drift[["shift", "changed"]].itertuples():
                    self._shift.labels(column).set(shift)
                    self._changed.labels(column).set(changed)
