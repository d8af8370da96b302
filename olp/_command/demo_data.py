"""The generated payments that the demo and the manual's examples read."""

from pathlib import Path

import numpy as np
import pandas as pd

from olp._base.types import Array

FOLDER = Path("olp-demo")
LOG, PAYMENTS = str(FOLDER / "log.csv"), str(FOLDER / "payments.csv")
DAY = 86_400

N_LOGGED, N_LOGGED_DAYS, N_HOLDERS, N_TERMINALS = 120_000, 61, 1500, 600
SKIMMED, USUAL_AMOUNT = 7, 25  # a terminal as the log ends, and what the card c1 spends

N_PAYMENTS, N_CARDS, N_SHOPS, N_DAYS, BURST_HOURS = 200_000, 2000, 40, 30, 6
HACKED_SHOP = 7  # in the last burst, which is still going on when the stream ends
# Each country's share of the payments, and what it adds to the log-odds of fraud.
COUNTRIES = {"DE": (0.6, 0.0), "FR": (0.2, 0.3), "GB": (0.15, 0.8), "US": (0.05, 2.0)}


def write_log() -> None:
    """Two months of skimmed terminals and stolen cards. Fraud is reported 1 to 6 days later."""
    rng, n = np.random.default_rng(0), N_LOGGED
    seconds = np.sort(rng.integers(N_LOGGED_DAYS * DAY, size=n))
    card, terminal = rng.integers(N_HOLDERS, size=n), rng.integers(N_TERMINALS, size=n)
    usual = rng.lognormal(3.5, 0.8, N_HOLDERS)
    skimmed, stolen = rng.uniform(-20, 1000, N_TERMINALS), rng.uniform(-10, 700, N_HOLDERS)
    usual[1], stolen[1], skimmed[[1, SKIMMED]] = USUAL_AMOUNT, np.inf, (np.inf, N_LOGGED_DAYS - 12)

    def is_fraud(first_days: Array, n_days: int, share: float) -> Array:
        days = seconds / DAY - first_days
        return np.asarray((days > 0) & (days < n_days) & (rng.random(n) < share))

    by_thief = is_fraud(stolen[card], 10, 0.4)
    fraud = by_thief | is_fraud(skimmed[terminal], 20, 0.7) | (rng.random(n) < 0.001)
    amount = usual[card] * rng.lognormal(0, 0.4, n) * np.where(by_thief, 5, 1)
    time = np.datetime64("2025-05-01T00:00:00") + seconds
    log = {
        "id": [f"p-{number}" for number in range(n)],
        "time": time,
        "card": [f"c{number}" for number in card],
        "terminal": [f"t{number}" for number in terminal],
        "amount": amount.round(2),
        "fraud": fraud.astype(int),
        "reported": pd.Series(time + rng.integers(DAY, 6 * DAY, n)).where(fraud),
    }
    FOLDER.mkdir(exist_ok=True)
    pd.DataFrame(log).to_csv(LOG, index=False)


def write_payments() -> None:
    """A month of card payments. Each day, one shop is hacked for a few hours."""
    rng, n = np.random.default_rng(0), N_PAYMENTS
    seconds = np.sort(rng.integers(N_DAYS * DAY, size=n))
    day, hour = seconds // DAY, seconds % DAY / 3600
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
    pd.DataFrame(payments).to_csv(PAYMENTS, index=False)
