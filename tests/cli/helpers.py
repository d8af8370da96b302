"""What the tests of the command share."""

import contextlib
import io
import signal
import sys
import time
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from olp._command import train
from olp._command.main import main

COMMAND = [sys.executable, "-m", "olp._command.main"]


class Result(NamedTuple):
    status: int
    out: str
    err: str


def attempt(*words):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = main([part for word in words for part in _split(word)])
    return Result(status, out.getvalue(), err.getvalue())


def _split(word):
    """A string is split at blanks; a list is taken as it is."""
    return word.split() if isinstance(word, str) else word


def run(*words):
    result = attempt(*words)
    assert result.status == 0, result.err
    return result.out


def refusal(*words):
    result = attempt(*words)
    errors = [line for line in result.err.splitlines() if " rows" not in line or "error" in line]
    assert result.status != 0
    assert len(errors) == 1, result.err
    return errors[0]


def predictions(*words):
    return pd.read_csv(io.StringIO(run("predict", *words)), float_precision="round_trip")


class Crash(BaseException):
    """Stands for the machine dying: no handler of errors runs."""


def stop_at(row, words, how=None):
    """Run the command, and crash or get a signal just before it learns this row."""
    learn = train.Training._learn

    def learn_or_stop(self, rows):
        if self._record.n_rows + len(rows) > row:
            if how is None:
                raise Crash
            signal.raise_signal(how)
        learn(self, rows)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(train.Training, "_learn", learn_or_stop)
        if how is not None:
            return attempt(words)
        with pytest.raises(Crash):
            attempt(words)


def wait_for(condition, job):
    deadline = time.monotonic() + 300
    while not condition():
        assert job.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.005)


def sales(n_rows=600, seed=0):
    """Fraud rises with the amount and in Oslo; the other columns are noise."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "amount": rng.normal(1000, 300, n_rows).round(2),
            "city": rng.choice(["Oslo", "São Paulo", "Rome, IT", "東京"], n_rows),
            "age": np.where(rng.random(n_rows) < 0.1, np.nan, rng.integers(18, 80, n_rows)),
            "member": rng.random(n_rows) < 0.5,
            "day": (np.datetime64("2024-01-01") + rng.integers(300, size=n_rows)).astype(str),
        }
    )
    risk = (table.amount - 1000) / 120 + 3 * (table.city == "Oslo") + rng.logistic(size=n_rows)
    return table.assign(label=np.where(risk > 2.5, "fraud", "ok"))
