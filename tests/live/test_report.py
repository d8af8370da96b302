"""The report, the alerts and the reasons, against figures worked out from the scores as given."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit
from sklearn.metrics import average_precision_score, roc_auc_score

from olp._live import scoreboard
from olp.metrics import auc_interval
from tests.live.common import DAY, WAIT, clean_terminal, new_model, payment, payments, trained


@pytest.fixture(scope="module")
def judged():
    """A report, and the events that it is of."""
    model, X, y, given = trained()
    report = model.report(budget=10)
    log = X.assign(y=y, p=given, day=X["time"].dt.floor("D"))[report.overall["unranked"] :]
    return report, log.assign(is_due=log["time"] + WAIT <= log["time"].iloc[-1])


def test_the_figures_are_those_of_the_scores_as_given(judged):
    report, log = judged
    due, overall = log[log["is_due"]], report.overall
    assert (overall["events"], overall["waiting"]) == (len(due), len(log) - len(due))
    assert overall["auc"] == pytest.approx(roc_auc_score(due.y, due.p), abs=3e-4)
    assert overall["average_precision"] == pytest.approx(
        average_precision_score(due.y, due.p), abs=2e-3
    )
    assert overall["mean_probability"] == pytest.approx(due.p.mean(), rel=2e-3)
    interval = auc_interval(due.y, due.p)
    assert_allclose([overall["auc_low"], overall["auc_high"]], interval[1:3], atol=2e-3)

    week = due[due["day"].between("2024-02-05", "2024-02-11")]
    assert report.weeks.loc["2024-02-05", "events"] == len(week)
    assert report.weeks.loc["2024-02-05", "auc"] == pytest.approx(
        roc_auc_score(week.y, week.p), abs=1e-3
    )
    assert report.weeks["waiting"].sum() == overall["waiting"]
    band = report.calibration.set_index("above").loc[0.9]
    assert band["positive_rate"] == pytest.approx(due.y[due.p > 0.9].mean(), abs=0.02)


@pytest.mark.parametrize("per", ["events", "card", "terminal"])
def test_a_daily_budget(judged, per):
    report, log = judged
    if per != "events":
        log = log.groupby(["day", per]).agg({"p": "max", "y": "max", "is_due": "min"})
    is_flagged = log.groupby("day")["p"].rank(method="first", ascending=False) <= 10
    y, is_flagged = log["y"][log["is_due"]], is_flagged[log["is_due"]]
    expected = y[is_flagged].mean(), is_flagged[y].mean()
    assert_allclose(report.budgets.loc[per, ["precision", "recall"]], expected, atol=2e-3)


def test_budgets_cover_the_latest_whole_days_of_a_long_stream(monkeypatch):
    X, y, known = payments(6000, 30)
    whole, short = new_model(), new_model()
    whole.replay(X, y, known)
    expected = whole.report(5).weeks
    monkeypatch.setattr(scoreboard, "LEDGER_BYTES", 21 * 2000)
    short.replay(X, y, known)
    report = short.report(5)
    assert report.weeks["auc"].equals(expected["auc"])
    assert report.weeks["recall"].isna().tolist() == [True, True, False, False, True]
    assert report.weeks["recall"].iloc[3] == expected["recall"].iloc[3]
    assert "Budgets cover the events since 2024-01-" in report.notes[0]


def test_text_data_and_page_agree_and_names_stay_text():
    X, y, known = payments()
    model = new_model()
    assert "No event has been observed" in model.report().to_html()
    model.replay(X.rename(columns={"card": "<script>card"}), y, known)
    report = model.report(5)
    data, page = json.loads(json.dumps(report.to_dict(), allow_nan=False)), report.to_html("<b>")
    for shown in (str(report), page):
        assert f"{data['auc']:.3f}" in shown
        assert f"{data['waiting']} still waiting" in shown
        assert f"{data['budgets'][0]['recall']:.0%} of the positives" in shown
    assert page.count("<svg") == 4
    assert "&lt;script&gt;card" in page
    assert "<script" not in page
    assert "<h1>&lt;b&gt;" in page


@pytest.mark.parametrize(
    ("kind", "goal"), [("alert_rate", 0.03), ("precision", 0.6), ("recall", 0.6)]
)
def test_alerts_meet_their_goal(kind, goal):
    _, X, y, given = trained()
    model, known = new_model(), payments(24_000, 60)[2]
    model.replay(X[:16_000], y[:16_000], known[:16_000])
    cut, event = model.threshold_for(**{kind: goal}), X[16_000:16_200]
    assert (model.alerts(event, **{kind: goal}) == (model.predict_proba(event)[:, 1] > cut)).all()
    flagged, y = given[16_000:] > cut, y[16_000:]
    shares = {"alert_rate": flagged, "precision": y[flagged], "recall": flagged[y]}
    assert shares[kind].mean() == pytest.approx(goal, rel=0.15)


@pytest.mark.parametrize("features", ["auto", "nonlinear"])
def test_shares_add_up_to_the_log_odds(features):
    X, y, known = payments()
    X["memo"] = np.where(y, "please send the money very fast", "a usual payment for some goods")
    X["memo"] = X["memo"].sample(frac=1, random_state=0).to_numpy() + " " + X["terminal"]
    model = new_model(features=features, columns={"memo": "text"})
    for stop in (50, 2900):  # before there is a model, too
        rows = slice(model.n_samples_seen_, stop)
        model.replay(X[rows], y[rows], known[rows])
        odds, shares = logit(model.predict_proba(X[2900:])[:, 1]), model.explain(X[2900:])
        assert_allclose(shares.sum(axis=1), odds, atol=1e-6)
        top = model.explain(X[2900:], top=3)
        assert_allclose(top.select_dtypes("number").sum(axis=1), odds, atol=1e-6)
        # The baseline is no sink for what the terms miss.
        assert shares["(baseline)"].std() <= 0.2 * odds.std()
    assert top["share_1"].abs().equals(shares.drop(columns="(baseline)").abs().max(axis=1))


@pytest.mark.parametrize("has_text", [False, True])
def test_a_replay_gives_the_reasons_that_each_event_had_when_it_came(has_text):
    X, y, known = (part[:1200] for part in payments())
    if has_text:
        X = X.assign(memo="sent to " + X["terminal"] + " by " + X["card"])
    settings = {"columns": {"memo": "text"}} if has_text else {}
    order = np.random.default_rng(0).permutation(len(y))
    model, twin = (new_model(**settings).begin(X) for _ in range(2))
    found = model.replay_with_reasons(X.iloc[order], y[order], known.iloc[order], top=2)
    assert found.index.equals(X.index[order])
    for row in [1, *range(600, 1200, 41)]:
        before = slice(twin.n_samples_seen_, row)
        twin.replay(X[before], y[before], known[before])
        expected = twin.explain(X[row : row + 1], top=2)
        expected.insert(0, "probability", twin.predict_proba(X[row : row + 1])[:, 1])
        pd.testing.assert_frame_equal(found.loc[[row]], expected, atol=1e-6)
    assert found["reason_1"].sort_index()[600:].all()


def test_an_event_that_is_sent_again_has_its_first_score_and_no_reasons():
    model, X, _, _ = trained()
    found = model.replay_with_reasons([payment(X)] * 2, None, ids=["twice"] * 2, top=1)
    assert found["probability"][1] == found["probability"][0]
    assert found["reason_1"].astype(bool).tolist() == [True, False]
    assert found["rest"][1] == pytest.approx(logit(found["probability"][0]))


def test_an_empty_batch_has_the_columns_of_any_other():
    model, X, _, _ = trained()
    empty, one = (model.replay_with_reasons(rows, None, top=2) for rows in (X[:0], [payment(X)]))
    pd.testing.assert_frame_equal(pd.concat([empty, one]), one, check_dtype=False)
    assert list(empty.select_dtypes(float)) == ["probability", "share_1", "share_2", "rest"]


def test_reasons_that_an_analyst_can_act_on():
    model, X, y, _ = trained()
    terminal = X["terminal"][clean_terminal(X, y)]
    for k, amount in enumerate([10.0, 12.0, 8.0, 10.0]):
        model.observe(payment(X, card="new", terminal="elsewhere", amount=amount), f"own-{k}")
    large = model.explain(payment(X, "6h", card="new", terminal=terminal, amount=41.0), top=1)
    assert large["reason_1"][0] == "amount is 4.1 times this card's usual"

    events = [payment(X, card=f"c{k}", terminal="t4078", amount=None) for k in range(9)]
    model.observe(events, list("abcdefghi"))
    model.label(list("abcdefghi"), [0, 0, 0, 0, 1, 1, 1, 1, 1])
    broken = model.explain(payment(X, 3 * DAY / 24, terminal="t4078"), top=1)
    assert broken["reason_1"][0] == (
        "terminal=t4078: 5 of its last 9 known events were positive, "
        "the latest reported 3 hours ago"
    )
    assert min(large["share_1"][0], broken["share_1"][0]) > 2
    assert set(model.importances().index[:2]) == {
        "known labels of terminal",
        "amount, against the usual for card",
    }


def test_drift_sees_a_column_that_has_changed():
    model, X, *_ = trained()
    changed = model.drift(X[-2000:].assign(amount=lambda X: 100 * X["amount"]))["changed"]
    assert pd.Series({"amount": True, "card": False}).eq(changed[["amount", "card"]]).all()
