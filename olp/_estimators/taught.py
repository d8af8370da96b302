"""All that a fitted recommender has, and the way of a checked call into it."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from olp._base.checks import check_count, draw_seed
from olp._base.state import State
from olp._base.types import Array
from olp._estimators.targets import check_weights
from olp._models.choices.counting import describes_items
from olp._models.choices.model import ChoiceModel
from olp._models.choices.reading import ChoiceRows, Roles, read_words, words_by_row
from olp._models.choices.records import N_COLUMNS, Choices
from olp._tables.values import fold
from olp.buffers._policy import as_policy
from olp.trackers._live_hit_rate import LiveHitRate

_SLICE_ROWS = 2**13  # other threads, and Ctrl-C, wait for no more than this
_MOST_WEIGHT = 1e9  # so that squares of gradients fit a float32
_MOST_KEPT = 2**28


class Taught(NamedTuple):
    """``fit`` builds a new one and swaps it in, so a refused ``fit`` changes nothing."""

    settings: dict[str, Any]
    roles: Roles
    model: ChoiceModel
    trackers: list[LiveHitRate]

    @classmethod
    def start(cls, settings: dict[str, Any], log: ChoiceRows) -> "Taught":
        """For rows like these."""
        columns, time = settings["columns"], settings["time"]
        others = list(map(str, [columns] if isinstance(columns, str) else columns or ()))
        roles = Roles(str(settings["user"]), str(settings["item"]), others, columns is None)
        time = None if time is None else str(time)
        named = [roles.user, roles.item, *others, *({time} - {None, "auto"})]
        if len(set(map(fold, named))) < len(named):
            raise ValueError(f"user, item, time and columns must all differ, but they are {named}.")
        if len(others) > N_COLUMNS:
            raise ValueError(f"At most {N_COLUMNS} columns can describe an item.")
        roles.settle(log, time)
        return cls._blank(settings, roles, draw_seed(settings["random_state"]))

    @classmethod
    def _blank(cls, settings: dict[str, Any], roles: Roles, seed: int) -> "Taught":
        max_users, max_items = (check_count(n, settings[n]) for n in ("max_users", "max_items"))
        if max(max_users, max_items) > _MOST_KEPT:
            raise ValueError(f"max_users and max_items must be at most {_MOST_KEPT:,}.")
        policy = as_policy(settings["buffer"])
        model = ChoiceModel(policy, max_users, max_items, roles.time is not None, seed)
        return cls(settings, roles, model, []).watched_by(settings["trackers"])

    def watched_by(self, given: Any) -> "Taught":
        listed = given or []
        is_list = isinstance(listed, list | tuple)
        if not is_list or not all(isinstance(tracker, LiveHitRate) for tracker in listed):
            raise ValueError(f"trackers must be a list of olp.trackers.LiveHitRate, not {given!r}.")
        trackers = list(map(clone, listed))
        for tracker in trackers:
            tracker._start(self.model)
        return self._replace(settings=self.settings | {"trackers": given}, trackers=trackers)

    def get_state(self) -> State:
        trackers = [tracker._get_state() for tracker in self.trackers]
        roles = dataclasses.asdict(self.roles)
        return {"roles": roles, "model": self.model.get_state(), "trackers": trackers}

    @classmethod
    def from_state(cls, settings: dict[str, Any], state: State) -> "Taught":
        taught = cls._blank(settings, Roles(**copy.deepcopy(state["roles"])), 0)
        taught.model.set_state(state["model"])
        for tracker, saved in zip(taught.trackers, state["trackers"], strict=True):
            tracker._set_state(saved)
        return taught

    def read(
        self, log: ChoiceRows, sample_weight: Any, are_choices: bool = True
    ) -> tuple[Choices, dict[int, Any]]:
        """The rows that count, and the item of each key. Nothing refuses them after this."""
        roles, weights = self.roles, check_weights(sample_weight, log.n_rows)
        if weights is not None and weights[row := weights.argmax()] > _MOST_WEIGHT:
            raise ValueError(f"sample_weight is {weights[row]} in row {row}; the most is 1e9.")
        if are_choices:
            users, items, times = roles.who_what_when(log)
        else:
            users, times = np.zeros(log.n_rows, np.int64), np.zeros(log.n_rows)
            items = log.ids(roles.item, "item")
        others = roles.others_with(log)
        counted = np.full(log.n_rows, float(are_choices)) if weights is None else weights
        choices = Choices(users, items.row_keys, times, counted, *read_words(log, others))
        if weights is not None:
            choices = choices.take(np.flatnonzero(weights))
        roles.others = others
        # Backwards, so that an id keeps its first spelling.
        return choices, dict(zip(items.keys[::-1].tolist(), items.values[::-1], strict=True))

    def learn(self, choices: Choices, ids: Mapping[int, Any], n_tested: int = 0) -> None:
        """Each tracker in turn cuts the rows where it wants to test."""
        if n_tested == len(self.trackers) or not choices.weights[0]:
            self.model.learn(choices, ids)
            return
        for lot in self.trackers[n_tested]._in_lots(self.model, choices):
            self.learn(lot, ids, n_tested + 1)

    def describing(self) -> list[str]:
        others = enumerate(self.roles.others)
        return [name for column, name in others if describes_items(self.model.totals, column)]

    def words(self, log: ChoiceRows) -> Array:
        return words_by_row(*read_words(log, self.describing()))


def slices(choices: Choices) -> Iterator[Choices]:
    for start in range(0, len(choices.items), _SLICE_ROWS):
        yield choices.take(slice(start, start + _SLICE_ROWS))
