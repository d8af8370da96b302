"""What every estimator does with the input that users bring."""

import functools
import itertools
import pickle

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from sklearn.utils import get_tags

import olp
from olp._base import rows as batch
from tests.estimators.common import ESTIMATORS, assert_same_state, outputs, stream

X, Y = stream()
SPARSE = [name for name, make in ESTIMATORS.items() if get_tags(make()).input_tags.sparse]
every_estimator = pytest.mark.parametrize("name", ESTIMATORS)


def new(name):
    return ESTIMATORS[name](random_state=0, buffer_size=128)


@functools.cache
def _pickled(name):
    return pickle.dumps(new(name).fit(X, Y))


def fitted(name):
    return pickle.loads(_pickled(name))


@pytest.mark.slow
@every_estimator
@pytest.mark.parametrize("size", [1, 7])
def test_cuts_reads_and_files_change_nothing(name, size, tmp_path):
    model = new(name)
    for start in range(0, len(Y), size):
        model.partial_fit(X[start : start + size], Y[start : start + size])
        if start % 35 == 0:
            outputs(model, X)
        if start % 70 == 0:
            model.save(tmp_path / "model.olp")
            model = olp.load(tmp_path / "model.olp")
    assert model.n_samples_seen_ == len(Y)
    assert_same_state(model, fitted(name))
    np.testing.assert_array_equal(outputs(model, X), outputs(fitted(name), X))


@pytest.mark.slow
@every_estimator
@pytest.mark.parametrize("sparse", [False, True])
def test_cuts_across_every_boundary(name, sparse, monkeypatch):
    """Blocks grow to full size, calls are learned in pieces, and the store is cleaned up often."""
    monkeypatch.setattr(batch, "_CHUNK_ROWS", 4096)
    many, y = stream(5000 if "olp" in name or "oam" in name else 40_000)
    many = sp.csr_matrix(many) if sparse else many
    params = {"random_state": 0, "buffer_size": 16}
    sizes = np.resize([1, 255, 256, 257, 3, 511, 513, 1, 1, 4095, 4097, 1024], 200)
    ends = np.unique(np.minimum(np.r_[0, sizes.cumsum()], len(y)))
    model = ESTIMATORS[name](**params)
    for start, stop in itertools.pairwise(ends):
        model.partial_fit(many[start:stop], y[start:stop])
        model = pickle.loads(pickle.dumps(model)) if start % 3 else model
    assert_same_state(model, ESTIMATORS[name](**params).fit(many, y))


@pytest.mark.slow
@every_estimator
def test_empty_calls_and_weightless_rows_change_nothing(name):
    model = new(name).partial_fit(X[:0], Y[:0]).partial_fit([], [])
    model.partial_fit(X[::-1], 1 - Y, sample_weight=np.zeros(len(Y)))
    padded = np.stack([-X, X], axis=1).reshape(-1, 4)
    model.partial_fit(padded, Y.repeat(2), sample_weight=np.tile([0, 1], len(Y)))
    assert_same_state(model.partial_fit(X[:0], Y[:0]), fitted(name))


@every_estimator
def test_a_stream_that_begins_with_one_class(name):
    order = np.argsort(Y, kind="stable")
    model = new(name).partial_fit(X[order[:100]], Y[order[:100]])
    assert np.isfinite(outputs(model, X)).all()
    model.partial_fit(X[order[100:]], Y[order[100:]])
    assert np.isfinite(outputs(model, X)).all()
    assert np.ptp(outputs(model, X), axis=0).any()


@pytest.mark.slow
@every_estimator
def test_any_layout_is_the_same_as_float64_in_c_order(name, tmp_path):
    np.save(tmp_path / "X.npy", X)
    forms = [
        X.astype(np.float32),
        X,
        X.astype(np.int8),
        np.asfortranarray(X),
        X.repeat(2, axis=1)[:, ::2],
        np.load(tmp_path / "X.npy", mmap_mode="r"),
        X.tolist(),
        X.astype(">f8"),
        X.astype(object),
        pd.DataFrame(X),
    ]
    model = new(name)
    for k, form in enumerate(forms):
        model.partial_fit(form[30 * k : 30 * k + 30], Y[30 * k : 30 * k + 30].tolist())
    assert_same_state(model, fitted(name))
    for form in forms:
        np.testing.assert_array_equal(outputs(model, form), outputs(model, X))


@pytest.mark.slow
@every_estimator
def test_frames(name):
    columns = list("abcd")
    frame = pd.DataFrame(X, columns=columns).astype({"a": "Int64", "b": "float32"})
    model = new(name).partial_fit(frame[:100], pd.Series(Y[:100]))
    model.partial_fit(pl.DataFrame(X[100:], schema=columns), pl.Series(Y[100:]))
    np.testing.assert_array_equal(outputs(model, frame), outputs(fitted(name), X))
    before = pickle.loads(pickle.dumps(model))
    for changed, message in [
        (frame.rename(columns={"c": "z"}), "z"),
        (frame[list("acbd")], "Column 1 is 'c'"),
        (frame.assign(d=np.inf), "row 0, column 'd'"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(changed, Y)
    assert_same_state(model, before)


def untidy(X):
    """Unsorted int64 indices, duplicates and stored zeros."""
    n, d = X.shape
    data = np.hstack([X[:, ::-1] - 1, np.ones((n, d))]).ravel()
    indices = np.tile(np.r_[np.arange(d)[::-1], np.arange(d)], n)
    matrix = sp.csr_matrix((data, indices, 2 * d * np.arange(n + 1)), shape=X.shape)
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


@pytest.mark.slow
@pytest.mark.parametrize("name", SPARSE)
def test_any_sparse_form_is_the_same_as_canonical_csr(name):
    holey = X * (np.arange(len(Y)) % 9 > 0)[:, None]
    expected, model = new(name).fit(sp.csr_matrix(holey), Y), new(name)
    forms = [untidy, sp.csc_array, sp.coo_matrix, sp.lil_matrix, sp.csr_array, np.asarray]
    for k, form in enumerate(forms):
        model.partial_fit(form(holey[50 * k : 50 * k + 50]), Y[50 * k : 50 * k + 50])
    assert_same_state(model, expected)
    given = untidy(X)
    np.testing.assert_array_equal(outputs(model, given), outputs(model, X))
    np.testing.assert_array_equal(given.indices, untidy(X).indices)


@pytest.mark.parametrize("name", SPARSE)
@pytest.mark.parametrize("form", [sp.csr_matrix, sp.csc_matrix, sp.coo_matrix])
@pytest.mark.parametrize("index", [-1, 10**6])
def test_indices_outside_the_shape_are_refused(name, form, index):
    matrix, model = form(X), fitted(name)
    (matrix.col if matrix.format == "coo" else matrix.indices)[5] = index
    methods = ("predict", "transform", "kernel")
    serve = next(getattr(model, method) for method in methods if hasattr(model, method))
    for call in (lambda: model.partial_fit(matrix, Y), lambda: serve(matrix)):
        with pytest.raises(ValueError, match=f"{index}, outside"):
            call()


def spoiled(array, value):
    array = array.astype(float)
    array[(250, 2)[: array.ndim]] = value
    return array


@pytest.mark.slow
@every_estimator
def test_a_refused_call_names_the_fault_and_changes_nothing(name):
    model, ones = fitted(name), np.ones(len(Y))
    for rows, y, weights, message in [
        (spoiled(X, -np.inf), Y, None, "row 250, column 2"),
        (X, spoiled(Y, np.nan), None, "row 250"),
        (X, Y, spoiled(ones, -1), "row 250"),
        (X, Y, spoiled(ones, np.nan), "row 250"),
        (X[:, :3], Y, None, "3 features"),
        (X, Y[1:], None, "299"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.partial_fit(rows, y, sample_weight=weights)
        if rows.shape == X.shape:
            with pytest.raises(ValueError, match=message):
                model.fit(rows, y, sample_weight=weights)
        assert_same_state(model, fitted(name))
    with pytest.raises(ValueError, match="row 250, column 2"):
        outputs(model, spoiled(X, np.inf))


@pytest.mark.parametrize("name", ["auc", "ranker", "entropy"])
@pytest.mark.parametrize("row", [0, 5000, 69_999])
def test_a_large_refused_call_is_rolled_back(name, row):
    (many, y), model, fresh = stream(70_000), fitted(name), new(name)
    many[row, 1], many[row, 0] = np.inf, np.nan
    for estimator in (model, fresh):
        with pytest.raises(ValueError, match=f"infinity in row {row}, column 1"):
            estimator.partial_fit(many, y)
    assert_same_state(model, fitted(name))
    assert vars(fresh) == vars(new(name))


@pytest.mark.parametrize("name", ["auc", "ranker", "entropy"])
def test_full_blocks_and_large_calls_give_the_same_bits(name):
    rng = np.random.default_rng(0)
    many, y, weights = rng.normal(size=(70_000, 7)), rng.random(70_000) < 0.3, rng.random(70_000)
    many[rng.random(many.shape) < 0.01] = np.nan
    whole, model = (new(name).set_params(half_life=50_000) for _ in range(2))
    for part in np.array_split(np.arange(len(y)), 97):
        model.partial_fit(many[part], y[part], sample_weight=weights[part])
    assert_same_state(model, whole.fit(many, y, sample_weight=weights))


@every_estimator
def test_missing_values(name):
    holes = spoiled(X, np.nan)
    holes[:200, 3] = np.nan
    if get_tags(new(name)).input_tags.allow_nan:
        assert np.isfinite(outputs(new(name).fit(holes, Y), holes)).all()
    else:
        with pytest.raises(ValueError, match="NaN in row 0, column 3"):
            new(name).fit(holes, Y)


@pytest.mark.slow
@every_estimator
def test_read_only_arrays_after_joblib(name, tmp_path):
    joblib.dump(fitted(name), tmp_path / "model.joblib")
    model = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    np.testing.assert_array_equal(outputs(model, X), outputs(fitted(name), X))
    assert_same_state(model.partial_fit(X, Y), fitted(name).partial_fit(X, Y))


@pytest.mark.slow
@every_estimator
def test_the_caller_may_overwrite_its_arrays(name):
    model = new(name)
    for start in range(0, len(Y), 50):
        rows, y, weights = X[start : start + 50].copy(), Y[start : start + 50].copy(), np.ones(50)
        model.partial_fit(rows, y, sample_weight=weights)
        rows[:], y[:], weights[:] = 99, 0, 5
    np.testing.assert_array_equal(outputs(model, X), outputs(fitted(name), X))


@pytest.mark.slow
@every_estimator
def test_a_file_for_serving_has_no_rows_and_predicts_the_same(name, tmp_path):
    rows = X + np.random.default_rng(0).random(X.shape)
    model = new(name).fit(rows, Y)
    for buffers in (True, False):
        model.save(tmp_path / "model.olp", buffers=buffers)
        saved = (tmp_path / "model.olp").read_bytes()
        assert any(row.tobytes() in saved for row in rows) == buffers
    served = olp.load(tmp_path / "model.olp")
    np.testing.assert_array_equal(outputs(served, X), outputs(model, X))
    assert served.n_samples_seen_ == len(Y)
    with pytest.raises(ValueError, match="without its buffers"):
        served.partial_fit(X, Y)
    np.testing.assert_array_equal(outputs(served.fit(X, Y), X), outputs(fitted(name), X))
