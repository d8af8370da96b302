"""Figures of merit, from a histogram of scores or from the ledger of single events."""

import math

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from olp._base.types import Array
from olp._live.scoreboard import CHANCES, ScoreLedger, week_of

_Z = 1.959964  # for 95%
_BANDS = (0.0, 0.001, 0.01, 0.03, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)


def ranking(histogram: Array) -> dict[str, float]:
    """Of [label, bin]. Events in one bin count as ties, and the interval is DeLong's."""
    counts = histogram.astype(float)
    n_negative, n_positive = totals = counts.sum(axis=1)
    figures = {"events": int(totals.sum()), "positives": int(n_positive)}
    mean = float(counts.sum(axis=0) @ CHANCES / totals.sum()) if totals.any() else math.nan
    rate = float(n_positive / totals.sum()) if totals.any() else math.nan
    auc = low = high = precision = math.nan
    if totals.all():
        below = (counts.cumsum(axis=1) - counts / 2) / totals[:, None]
        auc = float(counts[1] @ below[0] / n_positive)
        above = counts[:, ::-1].cumsum(axis=1)
        precision = float(counts[1, ::-1] @ (above[1] / above.sum(axis=0).clip(1)) / n_positive)
    if totals.min() > 1 and 0 < auc < 1:
        variance = counts[1] @ (below[0] - auc) ** 2 / (n_positive * (n_positive - 1))
        variance += counts[0] @ (1 - below[1] - auc) ** 2 / (n_negative * (n_negative - 1))
        reach = _Z * math.sqrt(variance) / (auc * (1 - auc))
        low, high = expit(logit(auc) + np.array([-reach, reach])).tolist()
    return figures | {
        "auc": auc,
        "auc_low": low,
        "auc_high": high,
        "average_precision": precision,
        "mean_probability": mean,
        "positive_rate": rate,
    }


def calibration(histogram: Array) -> pd.DataFrame:
    """A row for each band of probability that has events."""
    bands, counts = np.searchsorted(_BANDS, CHANCES) - 1, histogram.sum(axis=0)
    events, expected, positives = (
        np.bincount(bands, values) for values in (counts, counts * CHANCES, histogram[1])
    )
    table = pd.DataFrame({"above": _BANDS[:-1], "up_to": _BANDS[1:], "events": events.astype(int)})
    table["mean_probability"] = expected / events.clip(1)
    table["positive_rate"] = positives / events.clip(1)
    return table[events > 0].reset_index(drop=True)


def by_id(ledger: ScoreLedger, k: int) -> ScoreLedger:
    """A line for each id on each day: its highest score, and a positive if any event was one."""
    rows = np.flatnonzero(ledger.ids[:, k])
    pairs = ledger.days[rows].astype(np.int64) << 32 | ledger.ids[rows, k]
    order = pairs.argsort()
    rows, starts = rows[order], np.flatnonzero(np.diff(pairs[order], prepend=pairs[order][:1] - 1))
    scores, labels = (np.maximum.reduceat(part[rows], starts) for part in ledger[1:3])
    labels[np.minimum.reduceat(ledger.labels[rows], starts) < 0] = -1  # some of its events wait
    return ScoreLedger(ledger.days[rows[starts]], scores, labels, ledger.ids[:0])


def ranked(ledger: ScoreLedger) -> pd.DataFrame:
    """Each judged line's week, label, and place among its day's scores."""
    order = np.lexsort((-ledger.scores, ledger.days))
    days, labels = ledger.days[order], ledger.labels[order]
    places = np.arange(len(days)) - np.searchsorted(days, days)
    return pd.DataFrame({"week": week_of(days), "label": labels, "place": places})[labels >= 0]


def within_budget(lines: pd.DataFrame, budget: int) -> pd.DataFrame:
    """By week: each day's highest lines, the positives among them, and all the positives."""
    is_flagged, is_positive = lines["place"] < budget, lines["label"] == 1
    marks = {"flagged": is_flagged, "caught": is_flagged & is_positive, "positives": is_positive}
    return pd.DataFrame(marks).groupby(lines["week"]).sum()
