import datetime
import pickle
import zlib

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import parametrize_with_checks

from olp import AUCClassifier, TableEncoder

NAN = np.nan


def column(*cells, **options):
    return TableEncoder(**options).fit_transform(pd.DataFrame({"a": cells})).ravel()


def mixed(n_rows=300):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Rome", "Lima"], n_rows),
            "amount": rng.normal(size=n_rows),
            "user": [f"u{n}" for n in rng.integers(100, size=n_rows)],
        }
    )


def test_worked_example():
    table = pd.DataFrame(
        {
            "city": ["Oslo", "Rome", None, " OSLO "],
            "amount": [1.5, None, 3, 4],
            "member": [True, False, True, False],
            "day": pd.to_datetime(["1970-01-02", "1970-01-11", None, "1969-12-31"]),
        }
    )
    encoder = TableEncoder(n_slots=4)
    expected = [
        [1.5, 1, 1, 1, 0, 0, 0],
        [NAN, 0, 10, 0, 1, 0, 0],
        [3, 1, NAN, 0, 0, 1, 0],
        [4, 0, -1, 1, 0, 0, 0],
    ]
    assert_array_equal(encoder.fit_transform(table), expected)
    assert encoder.get_feature_names_out().tolist() == [
        *("amount", "member", "day"),
        *("city=Oslo", "city=Rome", "city=(missing)", "city=(other 0)"),
    ]


def test_equals_one_hot_coding_while_there_is_room():
    table = mixed()[["city", "user"]]
    encoder = TableEncoder().fit(table)
    rows = encoder.transform(table)
    peer = OneHotEncoder(categories=list(encoder.categories_.values())).fit_transform(table)
    assert sp.issparse(rows)
    assert_array_equal(rows[:, np.unique(rows.indices)].toarray(), peer.toarray())


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 7, 200])
def test_cuts_make_no_difference(size):
    table, encoder, parts = mixed(), TableEncoder(n_slots=16), []
    encoder.partial_fit(table[:0])
    for start in range(0, len(table), size):
        chunk = table[start : start + size]
        parts.append(encoder.partial_fit(chunk).transform(chunk))
        encoder = pickle.loads(pickle.dumps(encoder))
    assert_array_equal(np.vstack(parts), TableEncoder(n_slots=16).fit_transform(table))


def test_state_stays_bounded_under_ever_new_long_values():
    encoder, sizes = TableEncoder(), []
    for start in range(0, 6000, 2000):
        encoder.partial_fit(pd.DataFrame({"a": ["x" * 500 + str(start + n) for n in range(2000)]}))
        sizes.append(len(pickle.dumps(encoder)))
    assert sizes[0] == sizes[-1] < 100_000
    assert len(set(encoder.categories_["a"])) == 768


def test_an_unseen_value_takes_no_known_value_s_slot():
    encoder = TableEncoder(n_slots=8).fit(pd.DataFrame({"a": list("abcdef")}))
    rows = encoder.transform(pd.DataFrame({"a": [f"new{n}" for n in range(50)]}))
    assert not rows[:, :6].any()
    assert_array_equal(rows.sum(axis=1), 1)


@pytest.mark.parametrize(
    "spellings",
    [
        [7, 7.0, "7", " 07", "7.0", "'7'", "７"],
        ["São Paulo", "Sa\u0303o  paulo", "SÃO PAULO\0"],
        [True, "true", "TRUE "],
        [None, NAN, "", " ? ", "NA", "null", pd.NA],
    ],
)
def test_spellings_of_one_category(spellings):
    table = pd.DataFrame({"a": spellings}, dtype=object)
    encoder = TableEncoder(categorical=["a"]).fit(table[:1]).partial_fit(table)
    assert len(encoder.categories_["a"]) == 1


def test_long_ids_stay_apart():
    table = pd.DataFrame({"a": [str(2**53), str(2**53 + 1), "12e345", "13e345"]})
    assert len(TableEncoder(categorical=["a"]).fit(table).categories_["a"]) == 4


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ([" 1.5", "2e3", "n/a", "?", "−4", "１２"], {}, [1.5, 2000, NAN, NAN, -4, 12]),
        (["1,5", "1.234,5", "1\xa0234", "-2"], {"decimal": ","}, [1.5, 1234.5, 1234, -2]),
        (["1,234.5", "12,34,567", "0.5"], {"decimal": "."}, [1234.5, 1234567, 0.5]),
        (["TRUE", "false", ""], {}, [1, 0, NAN]),
        (["1", "-", "3", "-999"], {"missing": ["-", "-999"]}, [1, NAN, 3, NAN]),
        ([1.0, -999.0], {"missing": ["-999"]}, [1, NAN]),
        (["1970-01-02", "1970/01/03", "1970-01-01T14:00+02:00", ""], {}, [1, 2, 0.5, NAN]),
        (["01/02/1970", "1970-01-02"], {"date_format": "%d/%m/%Y"}, [31, 1]),
        ([datetime.date(1970, 1, 3), None], {}, [2, NAN]),
        ([pd.Timedelta(hours=36), None], {}, [1.5, NAN]),
    ],
)
def test_cells(cells, options, expected):
    assert_array_equal(column(*cells, **options), expected)


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (["1", "2", "oops"], {}, r"Row 2, column 'a': 'oops'.*missing=\['oops'\]"),
        (["1,500", "2,250"], {}, "'1,500'.*decimal=','"),
        (["1,5", "2.25"], {"decimal": ","}, "'2.25'.*decimal='.'"),
        (["12.5 kg", "3.5 kg", "1.5 lb"], {}, r"'1.5 lb'.*categorical=\['a'\]"),
        (["$1", "$2", "€3"], {}, "'€3'"),
        (["01/02/2024", "03/02/2024"], {}, "%d/%m/%Y.*%m/%d/%Y"),
        (["2024-01-01", "2024-02-30"], {}, "Row 1.*'2024-02-30'"),
        ([1.0, np.inf], {}, "Row 1.*'inf'"),
        ([[1], [2]], {}, "lists"),
        ([1.0], {"n_slots": 1}, "n_slots"),
        ([1.0], {"ignore": ["b"]}, "'b'"),
    ],
)
def test_what_cannot_be_known_is_refused(cells, options, message):
    with pytest.raises(ValueError, match=message):
        column(*cells, **options)


@pytest.mark.parametrize(
    "cells", [["1st", "2nd", "3rd"], ["10.0.0.1", "10.0.0.2"], ["a", "b", "1"], [""] * 999 + ["a"]]
)
def test_text_with_digits_is_still_categories(cells):
    assert TableEncoder().fit(pd.DataFrame({"a": cells})).kinds_ == {"a": "category"}


def test_a_refused_call_changes_nothing():
    encoder = TableEncoder().fit(mixed())
    before = encoder._get_state()
    bad = pd.DataFrame({"city": ["Bern"], "amount": [np.inf], "user": ["u1"]})
    for method in (encoder.partial_fit, encoder.fit):
        with pytest.raises(ValueError, match="amount"):
            method(bad)
    np.testing.assert_equal(encoder._get_state(), before)


def test_columns_are_matched_by_name():
    table = mixed()
    encoder = TableEncoder(n_slots={"city": 5, "user": 9}).fit(table)
    other = table[["user", "amount", "city"]].rename(columns={"city": " CITY"}).assign(extra=1)
    assert_array_equal(encoder.transform(other), encoder.transform(table))
    assert_array_equal(
        encoder.transform(pl.DataFrame(table.to_dict("list"))), encoder.transform(table)
    )
    with pytest.raises(ValueError, match="'amount'"):
        encoder.transform(table.drop(columns="amount"))


def test_a_pickle_has_the_parameters_and_the_slots():
    table = mixed()
    encoder = TableEncoder(n_slots={"city": 5}, ignore=("amount",)).fit(table)
    twin = pickle.loads(pickle.dumps(encoder))
    assert (twin.transform(table) != encoder.transform(table)).nnz == 0
    np.testing.assert_equal(clone(twin).fit(table)._get_state(), encoder._get_state())


def test_in_a_pipeline():
    table = mixed()
    pipeline = make_pipeline(TableEncoder(), AUCClassifier(random_state=0))
    assert pipeline.fit(table, table.city == "Oslo").score(table, table.city == "Oslo") > 0.99


@parametrize_with_checks([TableEncoder()])
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("placeholder", ["-", "unknown"])
def test_numbers_among_mostly_placeholders_are_not_taken_for_categories(placeholder):
    frame = pd.DataFrame({"a": [placeholder if k % 4 else str(k / 8) for k in range(400)]})
    with pytest.raises(ValueError, match=f"'{placeholder}' is not a plain"):
        TableEncoder().fit_transform(frame)
    assert TableEncoder(missing=[placeholder]).fit_transform(frame)[4, 0] == 0.5


@pytest.mark.parametrize(("day", "form"), [("07-Jan-70", "%d-%b-%y"), ("7 January 70", "%d %B %y")])
def test_the_suggested_date_format_reads_the_date(day, form):
    frame = pd.DataFrame({"day": [day]})
    with pytest.raises(ValueError, match=form):
        TableEncoder().fit_transform(frame)
    assert TableEncoder(date_format=form).fit_transform(frame)[0, 0] == 6


def stored_encoder(values):
    """As format 2 pickled one, with six slots for names and two to share."""
    column = {"name": "a", "kind": "category", "n_slots": 8, "n_named": 6, "values": values}
    encoder, layout = TableEncoder(), {"named": True, "columns": [column]}
    encoder.__setstate__({"format": 2, "parameters": encoder.get_params(), "layout": layout})
    return encoder


@pytest.mark.parametrize(
    ("cells", "stored"),
    [
        (pd.Series([0.1], dtype="float32"), ["0.1", "0.10000000149011612"]),
        (
            pd.to_datetime(["2024-01-01 09:00+09:00"]),
            ["2024-01-01 09:00:00+09:00", "2024-01-01 01:00:00+01"],
        ),
        (pd.to_datetime(["2024-01-02 03:04:50.5"]), ["2024-01-02 03:04:50.5"]),
        ([b"ab"], ["b'ab'", "ab"]),
        ([b"D\xc8"], ["D\\xC8"]),
        (pd.to_timedelta(["26h"]), ["1 days 02:00:00", "1 day 02:00:00"]),
    ],
)
def test_a_stored_category_keeps_its_slot_however_it_was_spelled(cells, stored):
    for name in stored:
        assert stored_encoder(["x", name]).transform(pd.DataFrame({"a": cells})).argmax() == 1


def test_a_stored_encoder_keeps_its_hash_and_its_spelling():
    cells = [f"Value {n}" for n in range(40)]
    slots = stored_encoder(["3.1"]).transform(pd.DataFrame({"a": ["3.10", *cells]})).argmax(axis=1)
    assert slots.tolist() == [0, *(6 + zlib.crc32(cell.lower().encode()) % 2 for cell in cells)]


def test_polars_ids_beside_a_null_and_nested_columns_that_are_ignored():
    table = pl.DataFrame({"id": [2**60 + 1, 2**60 + 2, None], "s": [{"a": 1}] * 3, "l": [[1]] * 3})
    table = table.with_columns(r=pl.col("l").list.to_array(1))
    encoder = TableEncoder(categorical=["id"], ignore=["s", "l", "r"]).fit(table)
    assert encoder.categories_ == {"id": [str(2**60 + 1), str(2**60 + 2), ""]}
