"""A small log of card payments, in which fraud comes from broken terminals and large amounts."""

import copy
import functools

import numpy as np
import pandas as pd

import olp

START, DAY = pd.Timestamp("2024-01-01"), pd.Timedelta(days=1)
WAIT = 2 * DAY


def payments(n_rows=3000, n_days=30, seed=0):
    """The events, their labels, and when each fraud was reported."""
    rng = np.random.default_rng(seed)
    days = np.sort(rng.uniform(0, n_days, n_rows))
    cards, terminals = (
        rng.integers(n_rows // 40, size=n_rows),
        rng.integers(n_rows // 60, size=n_rows),
    )
    broke = rng.uniform(-8, 4 * n_days, n_rows // 60)[terminals]
    is_large = rng.random(n_rows) < 0.02
    amounts = rng.lognormal(3, 1, n_rows // 40)[cards] * rng.uniform(0.7, 1.3, n_rows)
    X = pd.DataFrame(
        {
            "time": START + pd.to_timedelta((days * 86_400).round(), "s"),
            "card": [f"c{k}" for k in cards],
            "terminal": [f"t{k}" for k in terminals],
            "amount": (amounts * np.where(is_large, 5, 1)).round(2),
        }
    )
    y = is_large | ((broke < days) & (days < broke + 8))
    known = X["time"] + pd.to_timedelta(rng.integers(1, 150_000, n_rows), "s")
    return X, y, known.where(y)


def new_model(wait="2d", **settings):
    return olp.LiveModel(olp.AUCClassifier(**settings), wait=wait, random_state=0)


@functools.cache
def _trained():
    X, y, known = payments(24_000, 60)
    model = new_model()
    return model, X, y, model.replay(X, y, known, ids=X.index)


def trained():
    """A copy of a model after 60 days, with the events, their labels and their probabilities."""
    model, *rest = _trained()
    return copy.copy(model), *rest


def payment(X, later="1min", **cells):
    """An event just after the log."""
    usual = {"card": "c0", "terminal": "t0", "amount": X["amount"][X["card"] == "c0"].median()}
    return {"time": X["time"].iloc[-1] + pd.Timedelta(later), **usual, **cells}


def clean_terminal(X, y):
    """The last event of a terminal that never had a fraud."""
    frauds = pd.Series(y).groupby(X["terminal"]).transform("sum")
    return X.index[frauds == 0][-1]


def same_state(a, b):
    if isinstance(a, olp.LiveModel):
        return same_state(*({**m.__getstate__(), "parameters": 0} for m in (a, b)))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(same_state(a[name], b[name]) for name in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(same_state, a, b))
    return a.tobytes() == b.tobytes() if isinstance(a, np.ndarray) else repr(a) == repr(b)
