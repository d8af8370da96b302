"""``olp demo``: the default model's live AUC, then the published learner's regrets."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from olp._cli.console import say
from olp._core.types import Array
from olp._estimators.classifier import AUCClassifier
from olp.bounds import Bound
from olp.trackers import AllPairsRegret, BufferRegret, LiveAUC

N_ROWS, N_COLUMNS, CHUNK_ROWS, N_TEST_ROWS = 1_000_000, 20, 10_000, 100_000
N_PUBLISHED_ROWS, BUFFER_SIZE = 4000, 64
POLICIES = {"FIFO": "fifo", "RS": "rs", "RS-x": "rsx"}


def run() -> None:
    rng = np.random.default_rng(0)
    say("The first run compiles olp's loops, which takes a while. Later runs start at once.", "")
    _default_model(rng)
    _published_learner(rng)


def _rows(rng: np.random.Generator, n_rows: int, positive_share: float) -> tuple[Array, Array]:
    """Two normal clouds whose best possible AUC is 0.90."""
    y = rng.random(n_rows) < positive_share
    shift = np.linspace(-1, 1, N_COLUMNS)
    X = rng.standard_normal((n_rows, N_COLUMNS))
    return X + np.outer(y, 1.8124 * shift / np.linalg.norm(shift)), y


def _raw_rows(rng: np.random.Generator, n_rows: int) -> tuple[Array, Array]:
    X, y = _rows(rng, n_rows, 0.02)
    return (X + 5) * np.logspace(-3, 6, N_COLUMNS), y


def _default_model(rng: np.random.Generator) -> None:
    say(
        f"1. The default AUCClassifier: one pass over {N_ROWS:,} generated rows, 2% positive.",
        "   The columns' scales run from 0.001 to 1,000,000. The best possible AUC is 0.90.",
        "",
    )
    model, lines = AUCClassifier(trackers=[LiveAUC()], random_state=0), []
    with _bar(N_ROWS, "rows") as bar:
        for _ in range(N_ROWS // CHUNK_ROWS):
            report = model.partial_fit(*_raw_rows(rng, CHUNK_ROWS)).trackers_[0].report()
            bar.set_postfix_str(f"live AUC {report.auc:.3f}", refresh=False)
            bar.update(CHUNK_ROWS)
            if report.n_samples // CHUNK_ROWS in (1, 3, 10, 30, 100):
                interval = f"{report.low:.3f} to {report.high:.3f}"
                lines.append([f"{report.n_samples:,}", f"{report.auc:.3f}", interval])
    _table(["rows seen", "live AUC", "95% interval"], lines)
    say(
        "   Each row is scored before it is learned. The interval holds however often you look.",
        f"   Test AUC of the final model on {N_TEST_ROWS:,} new rows: "
        f"{model.score(*_raw_rows(rng, N_TEST_ROWS)):.3f}",
        "",
    )


def _published_learner(rng: np.random.Generator) -> None:
    say(
        f"2. OLP as published (Kar et al. 2013): {N_PUBLISHED_ROWS:,} scaled rows, "
        f"{BUFFER_SIZE} slots, hinge loss.",
        "   Regret is its mean loss less that of the best fixed model, on the pairs that it",
        "   trained on (buffer) and on every pair of rows (all pairs).",
        "",
    )
    X, y = _rows(rng, N_PUBLISHED_ROWS + N_TEST_ROWS, 0.5)
    train, test = slice(N_PUBLISHED_ROWS), slice(N_PUBLISHED_ROWS, None)
    orders = {"shuffled": np.arange(N_PUBLISHED_ROWS), "sorted": y[train].argsort(kind="stable")}
    settings: dict[str, Any] = {"loss": "hinge", "radius": 1, "eta0": 1, "buffer_size": BUFFER_SIZE}
    trackers, lines = [BufferRegret(exact=True), AllPairsRegret(exact=True)], []
    with _bar(len(orders) * len(POLICIES), "runs") as bar:
        for stream, order in orders.items():
            for name, policy in POLICIES.items():
                model = AUCClassifier(solver="olp", buffer=policy, random_state=0, **settings)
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


def _bar(total: int, unit: str) -> Any:
    return tqdm(total=total, unit=f" {unit}", unit_scale=total > 999, leave=False, file=sys.stderr)


def _table(header: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    say(*("   " + "   ".join(map(str.rjust, line, widths)) for line in (header, *lines)), "")
