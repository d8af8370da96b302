"""Small logs with a known cause."""

import numpy as np
import pandas as pd

import olp

START = pd.Timestamp("2024-01-01")


def clubs(n_rows=3000, n_users=150, n_items=60, seed=0, repeats=True):
    """User n chooses among the items of club n % 4, some at a time. A genre names the club."""
    rng, rows, time = np.random.default_rng(seed), [], START
    while len(rows) < n_rows:
        user, time = rng.integers(n_users), time + pd.Timedelta(seconds=int(rng.integers(1, 900)))
        for item in user % 4 + 4 * rng.choice(n_items // 4, rng.integers(1, 4), replace=False):
            rows.append((time, f"user-{user}", f"i{item}", f"club{item % 4} x{item % 7}"))
    log = pd.DataFrame(rows[:n_rows], columns=["time", "user", "item", "genres"])
    return log if repeats else log.drop_duplicates(["user", "item"], ignore_index=True)


def club_of(items):
    return [int(item[1:]) % 4 for item in items]


def shop(**settings):
    return olp.Recommender(random_state=0, **settings)


def state_of(model):
    return model.__getstate__()["fitted"]


def assert_same(first, second):
    np.testing.assert_equal(state_of(first), state_of(second))
