"""Logs as people have them, and those that must be refused."""

import datetime
import decimal
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import NotFittedError

import olp
from tests.choices.logs import assert_same, clubs, shop, state_of

LOG = clubs(400)
SECONDS = LOG.time.astype("datetime64[s]").astype(int)
FORMS = {
    "polars": lambda: pl.from_pandas(LOG),
    "arrow": lambda: pa.Table.from_pandas(LOG),
    "dicts": lambda: LOG.to_dict("records"),
    "text": lambda: LOG.astype(str),
    "categories": lambda: LOG.astype({"user": "category", "item": "category"}),
    "unix": lambda: LOG.assign(time=SECONDS),
    "milliseconds": lambda: LOG.assign(time=(1000 * SECONDS).astype(str)),
    "zoned": lambda: LOG.assign(time=LOG.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")),
    "another name": lambda: LOG.rename(columns={"time": "InvoiceDate", "user": " User"}),
    "newest first": lambda: LOG.sort_values("time", ascending=False, kind="stable"),
    "lists": lambda: pa.Table.from_pandas(LOG.assign(genres=LOG.genres.str.split())),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_log_gives_the_same_model(form):
    given, clean = shop().fit(FORMS[form]()), shop().fit(LOG)
    np.testing.assert_equal(state_of(given)["model"], state_of(clean)["model"])


def test_a_key_in_another_case_is_the_same_column_however_the_dicts_are_cut():
    rows = LOG[:30].to_dict("records")
    rows[5] = {key.upper(): value for key, value in rows[5].items()}
    one_by_one = shop()
    for row in rows:
        one_by_one.partial_fit(row)
    assert_same(one_by_one, shop().fit(LOG[:30]))
    assert_same(one_by_one, shop().fit(rows))


def test_a_date_of_the_item_is_not_the_time():
    log = LOG.assign(released=pd.to_datetime(LOG.item.str[1:].astype(int), unit="D"))
    assert shop().fit(log.drop(columns="time")).clock_ is None
    assert shop().fit(log.rename(columns={"time": "bought"})).clock_ == "bought"
    assert shop(time=None).fit(log).clock_ is None
    with pytest.raises(ValueError, match="which of 'bought', 'sent'"):
        shop().fit(log.assign(sent=log.time).rename(columns={"time": "bought"}))


@pytest.mark.parametrize(
    "ids",
    [
        [2**62 + 1, 2**62 + 2, 2**70],
        ["007", "7", "aB3", "Ab3", "3.10", "3.1", "名"],
        [1, "one", 2.5],
        [uuid.UUID(int=1), uuid.UUID(int=2)],
        [("a", 1), ("a", 2)],
        [b"\xff", b"\xfe"],
        [datetime.date(2024, 1, 1), decimal.Decimal("1.5")],
    ],
)
def test_ids_come_back_as_they_were_given(ids, tmp_path):
    column = pd.Series(ids, dtype=object)
    shop().fit(pd.DataFrame({"user": column, "item": column})).save(tmp_path / "model.olp")
    model = olp.load(tmp_path / "model.olp")
    top = model.recommend(ids)
    assert model.n_users_ == len(ids) and list(map(repr, model.items_)) == list(map(repr, ids))
    assert set(map(repr, top.user)) == set(map(repr, top.item)) == set(map(repr, ids))


def test_a_number_is_the_same_id_in_any_type():
    model = shop().fit(LOG.assign(user=LOG.user.str[5:].astype(int)))
    answers = model.recommend([17, 17.0, "17", " 17.0", np.int8(17), "017"], k=1).score
    assert answers[:5].nunique() == 1 and answers[5] != answers[0]


def with_cell(column, value):
    log = LOG.astype({column: object})
    log.loc[300, column] = value
    return log


REFUSED = [
    (with_cell("user", None), None, "Row 300, column 'user': the id is missing"),
    (with_cell("item", np.nan), None, "Row 300, column 'item': the id is missing"),
    (with_cell("item", " "), None, "the id is missing"),
    (with_cell("item", "NA"), None, "'NA' counts as an empty cell"),
    (with_cell("user", 1e18), None, "too large for a float"),
    (with_cell("time", None), None, "Row 300, column 'time': the time is missing"),
    (with_cell("time", "soon"), None, "Row 300, column 'time'"),
    (LOG.rename(columns={"item": "sku"}), None, "no column 'item'.*'sku'"),
    (LOG.drop(columns="time"), None, "no column 'time'"),
    ({"time": "2024-02-01", "user": "a", "item": ["b", "c"]}, None, "holds a list"),
    ([{"time": "2024-02-01", "user": "a", "item": "b"}, {"user": "a"}], None, "Row 1"),
    (LOG.assign(more="x"), np.where(LOG.index == 9, -1, 1), "in row 9"),
    (LOG, np.where(LOG.index == 9, np.nan, 1), "in row 9"),
    (LOG, np.where(LOG.index == 9, 1e10, 1), "in row 9"),
    (LOG, [1, 2], "400 rows"),
]


@pytest.mark.parametrize(("X", "weights", "message"), REFUSED)
def test_a_refused_call_changes_nothing(X, weights, message):
    model = shop(time="time").fit(LOG)
    for method in (model.fit, model.partial_fit):
        with pytest.raises(ValueError, match=message):
            method(X, sample_weight=weights)
    assert_same(model, shop(time="time").fit(LOG))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"item": "user"}, "must all differ"),
        ({"columns": ["colour"]}, "no column 'colour'"),
        ({"buffer": "all"}, "bounded"),
        ({"max_users": 0}, "max_users"),
        ({"max_items": 10**10}, "at most"),
        ({"trackers": [olp.trackers.LiveAUC()]}, "LiveHitRate"),
        ({"trackers": [olp.trackers.LiveHitRate(every=0)]}, "every"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(ValueError, match=message):
        shop(**settings).fit(LOG)


def test_bad_questions():
    with pytest.raises(NotFittedError):
        shop().partial_fit([]).partial_fit(LOG[:0]).recommend("a")
    model = shop().fit(LOG)
    for arguments, message in [
        ({"users": None}, "missing"),
        ({"users": LOG}, "not a table"),
        ({"users": "a", "k": 0}, "k must"),
        ({"users": "a", "at": "soon"}, "at must"),
        ({"users": "a", "among": LOG[["user"]]}, "no column 'item'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.recommend(**arguments)
    with pytest.raises(ValueError, match="max_items was"):
        model.set_params(max_items=5).partial_fit(LOG)
    with pytest.raises(ValueError, match="is for Recommender"):
        olp.AUCClassifier(trackers=[olp.trackers.LiveHitRate()]).fit([[0], [1]], [0, 1])
