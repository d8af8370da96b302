"""``olp demo``: backtest a log with late labels, then measure the published learner's regrets."""

import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

import olp
from olp._base.files import PAGE, check_kind
from olp._base.types import Array
from olp._command.arguments import Flags
from olp._command.console import say
from olp._command.demo_data import (
    FOLDER,
    LOG,
    N_LOGGED,
    SKIMMED,
    USUAL_AMOUNT,
    write_log,
    write_payments,
)
from olp._command.inspect import write_training_page
from olp._command.train import train
from olp.bounds import Bound
from olp.trackers import AllPairsRegret, BufferRegret

MODEL, REPORT = str(FOLDER / "live.olp"), str(FOLDER / "report.html")
ALERT_RATE = 0.05

N_PUBLISHED_ROWS, N_TEST_ROWS, N_COLUMNS, BUFFER_SIZE = 4000, 100_000, 20, 64
POLICIES = {"FIFO": "fifo", "RS": "rs", "RS-x": "rsx"}


def run(flags: Flags) -> None:
    check_kind(REPORT, PAGE)
    say("The first run compiles olp's loops, which takes a while. Later runs start at once.", "")
    write_log()
    write_payments()
    _explain_payments(_backtest())
    _published_learner(np.random.default_rng(0))
    say("", f"The log, the model and the manual's other examples are in {FOLDER}.")
    say(f"Open the report in a browser: {Path(REPORT).resolve().as_uri()}")


def _backtest() -> Any:
    with open(LOG, encoding="utf-8") as file:
        header, *lines = (f"   {line.strip()}" for line in itertools.islice(file, 5000))
    fraud = next(k for k, line in enumerate(lines) if not line.endswith(","))
    roles = {"target": "fraud", "wait": "7d", "known": "reported", "id": "id"}
    flags = roles | {"model": MODEL, "report": REPORT}
    say(
        f"1. A backtest on {N_LOGGED:,} generated payments. A fraud is reported days later, and a "
        "good payment never.",
        "",
        header,
        *lines[max(fraud - 2, 0) : fraud + 1],
        "",
        f"   olp train {LOG} " + " ".join(f"--{name} {value}" for name, value in flags.items()),
        "",
    )
    task, record = train(flags | {"files": [LOG], "resume": False}, tell=lambda *lines: None)
    write_training_page(MODEL, task, record)
    say(*(f"   {line}".rstrip() for line in str(task.model.report()).splitlines()), "")
    return task.model


def _explain_payments(model: Any) -> None:
    usual = {"time": "2025-06-30 23:59", "card": "c1", "terminal": "t1", "amount": USUAL_AMOUNT}
    events = {
        "a usual one": usual,
        "five times as large": usual | {"amount": 5 * USUAL_AMOUNT},
        "at a skimmed terminal": usual | {"terminal": f"t{SKIMMED}"},
    }
    say(f"   Alerts are set to flag {ALERT_RATE:.0%} of the payments.", "")
    lines = []
    for name, event in events.items():
        reason = model.explain(event, top=1)["reason_1"][0]
        alert = "yes" if model.alerts(event, ALERT_RATE)[0] else "no"
        lines.append([name, alert, f"{model.predict_proba(event)[0, 1]:.1%}", reason])
    _table(["a new payment", "alert", "fraud", "main reason"], lines, left=(0, 1, 3))
    say(
        '   With the extra "serve", this scores payments and takes their labels over HTTP:',
        "",
        f"   olp serve {FOLDER / 'state'} --model {MODEL}",
        "",
    )


def _rows(rng: np.random.Generator, n_rows: int) -> tuple[Array, Array]:
    """Two normal clouds whose best possible AUC is 0.90."""
    y = rng.random(n_rows) < 0.5
    shift = np.linspace(-1, 1, N_COLUMNS)
    X = rng.standard_normal((n_rows, N_COLUMNS))
    return X + np.outer(y, 1.8124 * shift / np.linalg.norm(shift)), y


def _published_learner(rng: np.random.Generator) -> None:
    say(
        f"2. OLP as published (Kar et al. 2013): {N_PUBLISHED_ROWS:,} scaled rows, "
        f"{BUFFER_SIZE} slots, hinge loss.",
        "   Regret is its mean loss less that of the best fixed model, on the pairs that it",
        "   trained on (buffer) and on every pair of rows (all pairs).",
        "",
    )
    X, y = _rows(rng, N_PUBLISHED_ROWS + N_TEST_ROWS)
    first, test = slice(N_PUBLISHED_ROWS), slice(N_PUBLISHED_ROWS, None)
    orders = {"shuffled": np.arange(N_PUBLISHED_ROWS), "sorted": y[first].argsort(kind="stable")}
    settings: dict[str, Any] = {"loss": "hinge", "radius": 1, "eta0": 1, "buffer_size": BUFFER_SIZE}
    trackers, lines = [BufferRegret(exact=True), AllPairsRegret(exact=True)], []
    with tqdm(total=len(orders) * len(POLICIES), unit=" runs", leave=False, file=sys.stderr) as bar:
        for stream, order in orders.items():
            for name, policy in POLICIES.items():
                model = olp.AUCClassifier(solver="olp", buffer=policy, random_state=0, **settings)
                model.set_params(trackers=trackers).fit(X[order], y[order])
                line = [stream, name, f"{model.score(X[test], y[test]):.3f}"]
                for report in (tracker.report() for tracker in model.trackers_):
                    line += [f"{report.regret:.4f}", _verdict(report.bound)]
                lines.append(line)
                bar.update()
    _table(["stream", "policy", "test AUC", "buffer", "its bound", "all pairs", "its bound"], lines)
    say(
        "   * Vacuous: true, but a model that never learns could promise as much.",
        "   Sorted by label, the stream leaves FIFO nothing to pair with once one class has passed",
        "   through it. So no theorem bounds FIFO's regret on all pairs.",
    )


def _verdict(bound: Bound | None) -> str:
    return "none " if bound is None else f"{bound:.4f}{'*' if bound.vacuous else ' '}"


def _table(header: Sequence[str], lines: Sequence[Sequence[str]], left: Sequence[int] = ()) -> None:
    """The columns numbered in ``left`` are aligned to the left."""
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    forms = [f"{'<' if j in left else '>'}{width}" for j, width in enumerate(widths)]
    say(*(("   " + "   ".join(map(format, line, forms))).rstrip() for line in (header, *lines)), "")
