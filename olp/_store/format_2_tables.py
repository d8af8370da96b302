"""From format 2 to format 3: how a model reads its tables."""

from olp._base.state import State


def migrate(fitted: State, settings: State) -> State:
    return fitted


def migrate_encoder(state: State) -> State:
    return state
