"""Dask makes text of a column of dicts, and olp reads them as it does in pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import olp
from olp.distributed import fit
from olp.distributed._partitions import partitions_of


def partition(frame):
    return partitions_of(dd.from_pandas(frame, 1), {})[1][0].compute().X


def test_records_come_back_and_text_stays():
    time = pd.Timestamp("2024-01-01", tz="UTC")
    record = {"os": "it's", "at": time, "in": {"w": np.float64(0.5), "new": np.True_, "l": [1]}}
    frame = pd.DataFrame({"a": [record, None, {}], "b": ["{'a': 1}", "plain", '{"a": 1}']})
    assert partition(frame).to_dict("list") == frame.to_dict("list")
    assert partition(pd.DataFrame({"a": [{"w": np.nan}]})).a[0] == {"w": None}


def test_a_record_that_cannot_be_read_back_is_refused():
    with pytest.raises(ValueError, match=r"column 'a'.*convert-string"):
        partition(pd.DataFrame({"a": [{"b": range(3)}]}))


@pytest.mark.slow
def test_a_nested_number_is_learned():
    widths = np.random.default_rng(0).normal(size=600)
    frame = pd.DataFrame({"device": [{"width": float(w)} for w in widths], "y": widths > 0})
    parts = dd.from_pandas(frame, 2)
    model = fit(olp.AUCClassifier(random_state=0), parts[["device"]], parts.y)
    assert model.kinds_ == {"device.width": "number"}
    assert model.score(frame[["device"]], frame.y) > 0.99
