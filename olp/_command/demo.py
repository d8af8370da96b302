"""``olp demo``: catch fraud in generated payments, then measure the published learner's regrets."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

import olp
from olp._base.files import PAGE, check_kind
from olp._base.types import Array
from olp._command.arguments import Flags
from olp._command.console import say
from olp._command.inspect import write_training_page
from olp._command.train import train
from olp.bounds import Bound
from olp.trackers import AllPairsRegret, BufferRegret

FOLDER = Path("olp-demo")
DATA, MODEL, REPORT = (str(FOLDER / name) for name in ("payments.csv", "fraud.olp", "report.html"))

N_PAYMENTS, N_CARDS, N_SHOPS, N_DAYS, BURST_HOURS = 200_000, 2000, 40, 30, 6
ALERT_RATE = 0.01
HACKED_SHOP = 7  # in the last burst, which is still going on when the stream ends
# Each country's share of the payments, and what it adds to the log-odds of fraud.
COUNTRIES = {"DE": (0.6, 0.0), "FR": (0.2, 0.3), "GB": (0.15, 0.8), "US": (0.05, 2.0)}

N_PUBLISHED_ROWS, N_TEST_ROWS, N_COLUMNS, BUFFER_SIZE = 4000, 100_000, 20, 64
POLICIES = {"FIFO": "fifo", "RS": "rs", "RS-x": "rsx"}


def run(flags: Flags) -> None:
    check_kind(REPORT, PAGE)
    say("The first run compiles olp's loops, which takes a while. Later runs start at once.", "")
    model = _learn_payments()
    _explain_payments(model)
    _published_learner(np.random.default_rng(0))
    say("", f"The payments are in {DATA}, and the model is in {MODEL}.")
    say(f"Open the report in a browser: {Path(REPORT).resolve().as_uri()}")


def write_payments() -> None:
    """A month of card payments. Each day, one shop is hacked for a few hours."""
    rng, n = np.random.default_rng(0), N_PAYMENTS
    seconds = np.sort(rng.integers(N_DAYS * 86_400, size=n))
    day, hour = seconds // 86_400, seconds % 86_400 / 3600
    card, shop = rng.integers(N_CARDS, size=n), rng.integers(N_SHOPS, size=n)
    shares, country_risk = np.array(list(COUNTRIES.values())).T
    country, amount = rng.choice(len(shares), n, p=shares), rng.lognormal(3.5, 1, n)

    hacked = np.append(rng.integers(N_SHOPS, size=N_DAYS - 1), HACKED_SHOP)
    start = np.append(rng.uniform(0, 24 - BURST_HOURS, N_DAYS - 1), 24 - BURST_HOURS)
    in_burst = (shop == hacked[day]) & (hour >= start[day]) & (hour < start[day] + BURST_HOURS)
    log_odds = (
        -6.3
        + 1.5 * np.maximum(np.log(amount / 40), 0)
        + 2 * np.exp(-(((hour - 3) / 2) ** 2))
        + country_risk[country]
        + rng.normal(0, 0.8, N_CARDS)[card]
        + 6 * in_burst
    )
    FOLDER.mkdir(exist_ok=True)
    payments = {
        "time": np.datetime64("2025-06-01T00:00:00") + seconds,
        "card": [f"c{number}" for number in card],
        "shop": [f"s{number}" for number in shop],
        "country": np.array(list(COUNTRIES))[country],
        "amount": amount.round(2),
        "fraud": (log_odds + rng.logistic(size=n) > 0).astype(int),
    }
    pd.DataFrame(payments).to_csv(DATA, index=False)


def _learn_payments() -> Any:
    write_payments()
    with open(DATA, encoding="utf-8") as file:
        first_lines = [f"   {next(file).strip()}" for _ in range(4)]
    say(
        f"1. Fraud in {N_PAYMENTS:,} generated payments. Each day, one shop is hacked for "
        f"{BURST_HOURS} hours.",
        "",
        *first_lines,
        "",
        f"   olp train {DATA} --target fraud --model {MODEL} --report {REPORT}",
        "",
    )
    flags = {"files": [DATA], "target": "fraud", "model": MODEL, "report": REPORT, "resume": False}
    task, record = train(flags, tell=lambda *lines: None)
    write_training_page(MODEL, task, record)

    live = task.model.trackers_[0]
    reports = [
        next(report for report in live.history if report.n_samples >= N_PAYMENTS // part)
        for part in (30, 10, 3)
    ]
    _table(
        ["rows seen", "live AUC", "95% interval"],
        [
            [f"{report.n_samples:,}", f"{report.auc:.3f}", f"{report.low:.3f} to {report.high:.3f}"]
            for report in (*reports, live.report())
        ],
    )
    say(
        "   Each payment was scored before it was learned, so no test set was needed.",
        "   That assumes that its label is known at once.",
        "",
    )
    return task.model


def _explain_payments(model: Any) -> None:
    usual = {"time": "2025-06-30 23:59", "card": "c1", "shop": "s1", "country": "DE", "amount": 25}
    hacked = usual | {"shop": f"s{HACKED_SHOP}"}
    events = {
        "a usual one": usual,
        "large, abroad, at night": usual
        | {"time": "2025-07-01 03:00", "country": "US", "amount": 400},
        "a usual one at the hacked shop": hacked,
        "the same, two months later": hacked | {"time": "2025-08-30 23:59"},
    }
    say(
        f"   Shop {hacked['shop']} is being hacked as the stream ends. The model has noticed, "
        "and will let it fade.",
        f"   Alerts are set to flag {ALERT_RATE:.0%} of the payments.",
        "",
    )
    lines = []
    for name, event in events.items():
        why = model.explain(event, top=2).iloc[0]
        reasons = "; ".join(f"{why[f'reason_{k}']} ({why[f'share_{k}']:+.1f})" for k in (1, 2))
        alert = "yes" if model.alerts(event, ALERT_RATE)[0] else "no"
        lines.append([name, alert, f"{model.predict_proba(event)[0, 1]:.1%}", reasons])
    _table(["a new payment", "alert", "fraud", "main reasons"], lines, left=(0, 1, 3))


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
