"""Raw tables and dicts, given to the classifier and the ranker."""

import itertools
import pickle
import sys
import types
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.model_selection import cross_val_score

import olp
from olp import AUCClassifier, PairwiseRanker
from olp._estimators.first_call import table_inputs
from olp._estimators.reading import encoded_rows
from olp._models import FEATURES, linear
from olp._store.model_file import read_model_file
from olp._tables import batches
from olp._tables.columns import Options
from olp._tables.keys import key_of
from olp._tables.sources import Source
from olp._tables.values import MAX_WORDS
from tests.persist.test_schema import faults


def events(n_rows=600, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=n_rows)
    words = np.array([["lunch", "home", "later", "ok"], ["prize", "free", "claim", "ok"]])
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2024-01-01", periods=n_rows, freq="37min"),
            "shop": np.where(rng.random(n_rows) < 0.2 + 0.6 * y, "north", "south"),
            "amount": rng.normal(size=n_rows) + y,
            "born": pd.to_datetime(rng.integers(9000, size=n_rows) + 2000 * y, unit="D"),
            "note": [" ".join([*rng.choice(words[k], 4), f"w{n}", "x"]) for n, k in enumerate(y)],
        }
    )
    return frame, y


X, Y = events()
KINDS = {"time": "date", "shop": "category", "amount": "number", "born": "date", "note": "text"}


def new(features="linear", **settings):
    return AUCClassifier(features=features, buffer_size=128, random_state=0, **settings)


@pytest.fixture
def keyed(monkeypatch):
    """A family that wants the keys layout. It lists the rows and kinds that it is given."""
    given = []

    def classifier(setup, settings):
        solver = linear.classifier(setup, settings)
        learn = solver.learn

        def noting(batch):
            given.extend([setup.columns and list(setup.columns.kinds)] * len(batch))
            learn(batch)

        solver.learn = noting
        return solver

    family = types.SimpleNamespace(LAYOUT="keys", classifier=classifier)
    monkeypatch.setitem(sys.modules, "keyed_family", family)
    monkeypatch.setitem(FEATURES, "effects", "keyed_family")
    return given


def test_what_auto_becomes():
    assert new("auto").fit(X, Y).features_ == "effects"
    assert new("auto", alpha=0.1).fit(X, Y).features_ == "linear"
    for numbers in (X[["amount"]], X[["amount"]].to_numpy(), pa.table(X[["amount"]])):
        assert new("auto").fit(numbers, Y).features_ == "linear"
    assert table_inputs(Source(X), Options(slots=16), new("auto").get_params()).features == "linear"


def test_the_keys_layout(keyed):
    rows = [{"a": 1.5, "b": "Oslo", "c": "to be or not to be", "d": "1970-01-02"}, {"a": 0}]
    model = new("effects").fit(rows, [0, 1])
    expected = np.zeros((2, 4 + MAX_WORDS))
    expected[0, :8] = [1.5, key_of("oslo"), 4, 86_400, *map(key_of, ["to", "be", "or", "not"])]
    expected[1, 1:4] = np.nan
    assert_array_equal(encoded_rows(model._fitted, rows).toarray(), expected)
    for twin in (model, pickle.loads(pickle.dumps(model)), olp.merge([model])):
        columns = twin._fitted.model.setup.columns
        assert (columns.names, columns.clock) == (list("abcd"), 3)
        assert columns is twin._fitted.columns
    assert new("effects").fit(X[["amount"]], Y)._fitted.model.setup.columns is None


def test_the_slots_layout():
    rows = [
        {"time": "2024-01-01 05:59", "shop": "b", "x": 2.5, "born": "1970-01-11"},
        {"time": "2024-01-07 23:00", "shop": None, "x": None, "born": "1970-01-03"},
    ]
    model = new().fit(rows, [0, 1])
    names = np.array(model._fitted.columns.feature_names())
    later = {"time": None, "shop": " B", "x": 0, "born": "2030-01-01 01:00"}
    encoded = encoded_rows(model._fitted, [*rows, later])
    assert len(names) == model.coef_.shape[1] and model.n_features_in_ == 4
    np.testing.assert_equal(
        [dict(zip(names[row.indices].tolist(), row.data, strict=True)) for row in encoded],
        [
            {"x": 2.5, "born": 10, "time=hour 5": 1, "time=Monday": 1, "shop=b": 1,
             "born=hour 0": 1, "born=Sunday": 1},
            {"x": np.nan, "born": 2, "time=hour 23": 1, "time=Sunday": 1, "shop=(missing)": 1,
             "born=hour 0": 1, "born=Saturday": 1},
            {"born": 10, "shop=b": 1, "born=hour 1": 1, "born=Tuesday": 1},
        ],
    )  # fmt: skip


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "nonlinear", "auto"])
@pytest.mark.parametrize("name", ["shop", "born", "note"])
def test_each_kind_is_learned(features, name):
    test, y = events(seed=1)
    least = {"shop": 0.75, "born": 0.6, "note": 0.95}[name]
    assert new(features).fit(X[[name]], Y).score(test, y) > least


def test_a_date_is_no_trend_unless_it_is_made_a_number():
    y, frame = np.arange(len(X)) % 4 < np.linspace(0, 4, len(X)), X[["time"]]
    later = frame + pd.Timedelta(weeks=52)
    model = new().fit(frame, y)
    assert_array_equal(model.decision_function(later), model.decision_function(frame))
    assert new(columns={"time": "number"}).fit(frame, y).predict(later).all()


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "auto"])
def test_one_file_holds_it_all(features, tmp_path):
    model = new(features, columns={"amount": "ignore"}).fit(X[:300], Y[:300])
    for buffers in (False, True):
        model.save(tmp_path / "model.olp", buffers=buffers)
        assert not faults(read_model_file(tmp_path / "model.olp"), "file", "")
        loaded = olp.load(tmp_path / "model.olp")
        assert (loaded.kinds_, loaded.features_) == (KINDS | {"amount": "ignore"}, model.features_)
        assert_array_equal(loaded.decision_function(X), model.decision_function(X))
    loaded.partial_fit(X[300:], Y[300:])
    assert_array_equal(loaded.decision_function(X), model.fit(X, Y).decision_function(X))


@pytest.mark.slow
@pytest.mark.parametrize("piece", [2**21, 1])
@pytest.mark.parametrize("features", ["linear", "auto"])
def test_a_refused_call_changes_nothing(features, piece, monkeypatch):
    monkeypatch.setattr(batches, "_PIECE_CELLS", piece)
    model = new(features).fit(X.assign(late=None), Y)
    before = model._fitted.get_state()
    bad = X.assign(shop="east", late=1.0, born=X.born + pd.Timedelta(weeks=999))
    for method in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match="Row 599, column 'amount': 'inf'"):
            method(bad.assign(amount=[*X.amount[1:], np.inf]), Y)
        with pytest.raises(ValueError, match="third class"):
            method(bad, np.arange(len(X)) % 3)
    model.partial_fit(bad, Y, sample_weight=np.zeros(len(X)))
    np.testing.assert_equal(model._fitted.get_state(), before)
    assert model._fitted.model.setup.columns is model._fitted.columns


def test_a_large_call_goes_in_pieces_to_the_same_end(monkeypatch):
    weights = np.arange(len(X)) % 3
    whole = new().fit(X, Y, weights).decision_function(X)
    monkeypatch.setattr(batches, "_PIECE_CELLS", 1)
    for table in (X, pl.from_pandas(X), X.to_dict("records")):
        assert_array_equal(new().fit(table, Y, weights).decision_function(table), whole)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "auto"])
@pytest.mark.parametrize("name", ["shop", "amount", "born", "note"])
def test_an_empty_column_takes_its_kind_when_it_has_values(features, name):
    frame = pd.DataFrame({"time": X.time, "late": X[name].where(X.index >= 100)})
    models = []
    for cuts in ([50, 600], [50, 90, 400, 600]):
        model = new(features).fit(frame[:50], Y[:50])
        assert model.kinds_["late"] == "empty"
        blank = frame.assign(late=None)
        assert_array_equal(model.decision_function(frame), model.decision_function(blank))
        for start, stop in itertools.pairwise(cuts):
            part = frame[start:stop]
            model.partial_fit(part if len(cuts) == 2 else part.to_dict("records"), Y[start:stop])
        models.append(pickle.loads(pickle.dumps(model)))
    assert models[0].kinds_["late"] == KINDS[name]
    assert_array_equal(*(model.decision_function(frame) for model in models))
    assert models[0].score(frame[100:], Y[100:]) > 0.6


def test_a_solver_sees_the_kind_change_at_the_first_value(keyed):
    model = new("effects").fit([{"a": 1, "b": None}] * 2, [0, 1])
    model.partial_fit([{"a": 1}, {"a": 1, "b": "x"}, {"a": 1}], [0, 1, 0])
    assert [kinds[1] for kinds in keyed] == ["empty"] * 3 + ["category"] * 2


def test_columns_are_matched_by_name():
    model = new().fit(X, Y)
    other = X[X.columns[::-1]].rename(columns={"shop": " SHOP"}).assign(extra=[[1]] * len(X))
    for table in (other, other.to_dict("records"), X.to_numpy()):
        assert_array_equal(model.decision_function(table), model.decision_function(X))
    with pytest.raises(ValueError, match="one column named 'shop'"):
        model.predict(X.drop(columns="shop"))
    with pytest.raises(TypeError, match="sparse"):
        model.predict(sp.eye(5).tocsr())


def test_a_model_of_plain_numbers_takes_dicts_too():
    frame = X[["amount"]].assign(other=1.0 * X.index)
    model = new().fit(frame, Y)
    assert model.kinds_ == {"amount": "number", "other": "number"}
    assert_array_equal(new().fit(frame.astype(object), Y).coef_, model.coef_)
    assert model.decision_function({"other": 0, "amount": X.amount[0]}) == model.decision_function(
        frame[:1]
    )
    with pytest.raises(ValueError, match="Row 0, column 'other': 'x'"):
        model.predict(frame.assign(other="x"))


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        (X, {"columns": {"shops": "category"}}, "'shops'.*no such column"),
        (X, {"columns": {"shop": "categorical"}}, "'shop'.*must be one of"),
        (X, {"columns": ["shop"]}, "must be a dict"),
        (X, {"columns": dict.fromkeys(X, "ignore")}, "no columns"),
        (X[["shop", "shop"]], {}, "Two columns are named 'shop'"),
        (X[:0], {}, "0 sample"),
        (X.assign(tags=[["a"]] * len(X)), {}, "lists.*columns={'tags': 'ignore'}"),
        (X.assign(day="01/02/2024"), {}, "format '%d/%m/%Y' if the day comes first"),
        (X.assign(amount=np.nan), {"solver": "olp"}, "Row 0, column 'amount'.*adaptive"),
        (X.to_dict("list"), {}, "lists"),
        ([{"a": 1}, 2], {}, "Row 1 is a int"),
        ([{"a.b": 1, "a": {"b": 2}}], {}, "twice"),
    ],
)
def test_what_is_refused(table, settings, message):
    model = new(**settings)
    with pytest.raises(ValueError, match=message):
        model.fit(table, Y[: 1 if isinstance(table, dict) else len(table)])
    assert vars(model) == vars(new(**settings))


def test_a_first_call_with_no_rows_settles_nothing():
    assert new().partial_fit(X[:0], []).partial_fit(X, Y).kinds_ == KINDS


def test_nested_columns_can_be_ignored():
    frame = pl.from_pandas(X).with_columns(s=pl.struct("shop"), l=pl.concat_list("amount"))
    frame = frame.with_columns(r=pl.col("l").list.to_array(1))
    model = new(columns=dict.fromkeys("slr", "ignore")).fit(frame, Y)
    assert_array_equal(model.decision_function(X), new().fit(X, Y).decision_function(frame))


def test_numpy_s_own_strings_as_labels_and_queries():
    labels = np.array(["no", "yes"], np.dtypes.StringDType())
    model = new().partial_fit(X, labels[Y], classes=labels)
    assert model.predict(X).tolist() == labels[new().fit(X, Y).predict(X)].tolist()
    assert PairwiseRanker().fit(X, Y, qid=labels[X.index % 2]).score(X, Y) > 0.9


def test_notes():
    frame = X[["shop"]].assign(order=[f"o{n}" for n in X.index])
    model = new().fit(frame, Y)
    with pytest.warns(UserWarning, match="'shop' were never seen"):
        model.predict(frame.assign(shop="N"))
    with pytest.warns(UserWarning, match="'code' writes one number in two ways"):
        assert (
            new()
            .fit(codes := pd.DataFrame({"code": np.take(["0420", "420"], Y)}), Y)
            .score(codes, Y)
            == 1
        )
    with warnings.catch_warnings(action="error"):
        model.predict(frame.assign(order=frame.order + "x"))  # its values were always new


@pytest.mark.parametrize("features", ["linear", "auto"])
def test_stated_pairs_of_raw_tables(features):
    good, bad = X[Y == 1][:250], X[Y == 0][:250]
    whole = PairwiseRanker(features=features, random_state=0).partial_fit_pairs(good, bad)
    assert whole.kinds_ == KINDS and whole.score(*events(seed=1)) > 0.9
    model = PairwiseRanker(features=features, random_state=0).partial_fit_pairs(good[:0], bad[:0])
    model.partial_fit_pairs(pl.from_pandas(good[:99]), bad[:99].astype(str))
    with pytest.raises(ValueError, match="Row 2 of X_other, column 'amount'"):
        model.partial_fit_pairs(good[:3], bad[:3].assign(amount=[1, 2, "x"]))
    model.partial_fit_pairs(good[99:].to_dict("records"), bad[99:].to_dict("records"))
    assert_array_equal(model.predict(X), whole.predict(X))


def test_merging_needs_equal_kinds_and_slots(keyed):
    first, second = (
        new("effects").fit(X[part], Y[part]) for part in (slice(300), slice(300, None))
    )
    assert olp.merge([first, second]).n_samples_seen_ == len(X)
    with pytest.raises(ValueError, match="kinds"):
        olp.merge([first, new("effects", columns={"note": "category"}).fit(X, Y)])
    with pytest.raises(ValueError, match="slots"):
        olp.merge([new().fit(X, Y), new().fit(X.assign(shop="east"), Y)])


@pytest.mark.slow
def test_dask_with_the_keys_layout(monkeypatch):
    monkeypatch.setattr("olp.distributed._rounds.LEAST_ROWS", 0)
    parts = dd.from_pandas(X.assign(y=Y, late=None), npartitions=3)
    model = olp.distributed.fit(new("auto"), parts.drop(columns="y"), parts.y)
    assert (model.features_, model.kinds_) == ("effects", KINDS | {"late": "empty"})
    assert model.partial_fit(X.assign(late="x"), Y).kinds_["late"] == "category"
    parts = dd.from_pandas(X.assign(y=Y, late=X.amount.where(X.index > 500)), npartitions=3)
    model = olp.distributed.fit(new("auto"), parts.drop(columns="y"), parts.y)
    assert model.kinds_["late"] == "number"
    with pytest.raises(ValueError, match=r"partition 2.*'late'.*empty in the first rows"):
        olp.distributed.fit(new("linear"), parts.drop(columns="y"), parts.y)


@pytest.mark.slow
@pytest.mark.parametrize("features", ["linear", "auto"])
def test_dask_frames(monkeypatch, features):
    monkeypatch.setattr("olp.distributed._rounds.LEAST_ROWS", 0)
    frame, y = events(3000)
    frame.loc[2000:, "shop"] += " mall"
    parts = dd.from_pandas(frame.assign(y=y), npartitions=3)
    model = olp.distributed.fit(new(features), parts.drop(columns="y"), parts.y)
    assert (model.kinds_, model.n_samples_seen_) == (KINDS, 3000)
    with warnings.catch_warnings(action="error"):
        assert model.score(frame[2000:], y[2000:]) > 0.95
    if features == "linear":  # the range of a date is that of all the partitions
        assert model._fitted.columns.slots.blocks[3].high == frame.born.max().timestamp()
    model.partial_fit(X, Y)


def test_cross_validation_and_the_published_solvers():
    assert cross_val_score(new("auto"), X, Y, cv=2).min() > 0.9
    assert new(solver="olp").fit(X.drop(columns="born"), Y).score(X, Y) > 0.9


def test_a_wrong_guess_at_the_clock_stops_the_stream():
    frame = X[["born", "time"]].set_axis(["born", "paid"], axis=1)
    guessed = new("effects").partial_fit(frame[:1], Y[:1])
    assert guessed.clock_ == "born"
    with pytest.raises(ValueError, match=r"'born' was taken .* columns={'paid': 'clock'}"):
        guessed.partial_fit(frame[1:], Y[1:])
    events = zip(frame.to_dict("records")[1:], Y[1:], strict=True)
    with pytest.raises(ValueError, match="'paid' that runs"):
        list(itertools.starmap(guessed.partial_fit, events))
    assert guessed.n_samples_seen_ == 32
    # Of two dates, the one with a time of day is the likelier.
    right = new("effects").partial_fit(frame[1:2], Y[1:2]).partial_fit(frame[2:], Y[2:])
    assert right.clock_ == "paid"


def test_the_clock_can_be_named():
    frame = X[["born", "time", "shop"]]
    first = frame.to_dict("records")[0]
    whole = new("effects").fit(frame, Y)
    named = new("effects", columns={"time": "clock"}).partial_fit(first, Y[0])
    named.partial_fit(frame[1:], Y[1:])
    assert (named.clock_, named.scorer().clock_, whole.clock_) == ("time",) * 3
    assert named.kinds_ == whole.kinds_ | {"time": "clock"}
    assert_array_equal(named.decision_function(frame), whole.decision_function(frame))


def test_a_table_has_one_clock_or_none():
    assert new().fit(X[["born", "shop"]], Y).clock_ is None
    assert new().fit(X[["amount"]], Y).clock_ is None
    assert new(columns={"born": "clock"}).fit(X, Y).clock_ == "born"
    with pytest.raises(ValueError, match="one clock, not time, born"):
        new(columns={"time": "clock", "born": "clock"}).fit(X, Y)


def test_letters_stay_apart_whichever_come_first():
    frame = pd.DataFrame({"code": list("NYNY" + "NYFT" * 100)})
    y = (frame.code == "T").to_numpy()
    cut = new().partial_fit(frame[:4], y[:4]).partial_fit(frame[4:], y[4:])
    assert_array_equal(cut.decision_function(frame), new().fit(frame, y).decision_function(frame))
    assert cut.score(frame, y) == 1


def test_a_key_in_place_of_another_is_refused_but_an_extra_one_is_not():
    frame = X.assign(shop=X.shop.where(X.index % 9 > 0), coupon=X.shop.where(X.index % 9 == 0))
    model, event = new("effects").fit(frame, Y), frame.to_dict("records")[1]

    def renamed(old, new):
        return {new if key == old else key: 7 if key == old else event[key] for key in event}

    for scorer in (model, model.scorer()):
        for old, key in (("amount", "sum"), ("shop", "shop_id")):
            for rows in (renamed(old, key), [event, renamed(old, key)]):
                with pytest.raises(ValueError, match=f"lacks '{old}'.* has '{key}'"):
                    scorer.predict_proba(rows)
        with warnings.catch_warnings(action="error"):
            score = scorer.decision_function(event)
            assert scorer.decision_function(event | {"request_id": 7}) == score
            assert scorer.decision_function(renamed("coupon", "coupon_id")) == score
            scorer.decision_function(renamed("shop", "request_id"))  # it had gaps in training
            scorer.decision_function({"shop": "north"})
    with pytest.raises(ValueError, match=r"'price', which the first rows lacked.*'price': 'empty'"):
        model.partial_fit(event | {"price": 3}, 1)
    assert model.partial_fit(event | {"price": None}, 1).n_samples_seen_ == len(X) + 1


def test_a_dict_of_lists_is_told_from_a_row():
    for call in (lambda table: new().fit(table, Y), new().fit(X, Y).predict):
        with pytest.raises(ValueError, match=r"pass pandas\.DataFrame"):
            call(X.to_dict("list"))


@pytest.mark.parametrize("solver", ["olp", "oam-gra"])
def test_published_solvers_read_categories_of_numbers_as_numbers(solver):
    numbers = X[["amount"]].assign(level=Y + np.arange(600) % 3)
    frame = numbers.astype({"level": "category"})
    model, twin = (new(solver=solver).fit(table, Y) for table in (frame, numbers))
    assert_array_equal(model.coef_, twin.coef_)
    assert_array_equal(model.decision_function(frame), twin.decision_function(numbers))
    assert new().fit(frame, Y).kinds_["level"] == "category"
