"""Dask makes text of a column of dicts, and olp reads them as it does in pandas."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import olp
from olp.distributed import fit


@pytest.mark.slow
def test_a_nested_number_is_learned():
    widths = np.random.default_rng(0).normal(size=600)
    frame = pd.DataFrame({"device": [{"width": float(w)} for w in widths], "y": widths > 0})
    parts = dd.from_pandas(frame, 2)
    model = fit(olp.AUCClassifier(random_state=0), parts[["device"]], parts.y)
    assert model.kinds_ == {"device.width": "number"}
    assert model.score(frame[["device"]], frame.y) > 0.99
