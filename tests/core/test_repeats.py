import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal

from olp._base.repeats import Repeats, row_keys
from olp._base.rows import chunks

RNG = np.random.default_rng(0)
X, Y = (RNG.random((3000, 80)) < 0.3) * 1.0, (RNG.random(3000) < 0.2) * 1.0


def marks(X, y, sparse=False):
    repeats = Repeats()
    return np.concatenate([repeats.mark(row_keys(rows), y[at]) for at, rows in chunks(X, sparse)])


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("n_together", [1, 100, 3000])
@pytest.mark.parametrize("n_copies", [1, 2, 3])
def test_every_copy_but_the_first_is_a_repeat(layout, n_together, n_copies):
    order = np.tile(np.arange(3000).reshape(-1, n_together), n_copies).ravel()
    is_first = np.isin(np.arange(len(order)), np.unique(order, return_index=True)[1])
    assert_array_equal(marks(layout(X[order]), Y[order], layout is sp.csr_matrix), ~is_first)


@pytest.mark.parametrize("n_columns", [1, 6, 14])
def test_rows_that_are_equal_by_chance_are_no_repeats(n_columns):
    assert marks(X[:, :n_columns], Y).mean() < 0.01


def test_rows_sent_twice_show_among_those_that_are_equal_by_chance():
    is_repeat = marks(X[:, :14].repeat(2, axis=0), Y.repeat(2))
    assert is_repeat[::2].mean() < 0.01 < 0.8 < is_repeat[1::2].mean()


def test_a_common_row_is_no_repeat_though_its_label_is_certain():
    assert marks(X[:, :1], X[:, 0].copy()).sum() == 2 * 6


def test_a_saved_memory_goes_on_alike():
    first, second = Repeats(), Repeats()
    first.mark(row_keys(X[:2000]), Y[:2000])
    second._set_state(first._get_state())
    assert_array_equal(second.mark(row_keys(X), Y), np.arange(3000) < 2000)
