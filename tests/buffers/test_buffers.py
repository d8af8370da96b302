"""One conformance suite for every policy, a user's included."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

from olp import AUCClassifier
from olp.buffers import FIFO, RS, Buffer, BufferPolicy, Plan, RSx, RSx2, Unbounded
from tests.estimators.common import assert_same_state


class EveryThird(BufferPolicy):
    """A user's policy with both coins and state."""

    def initial_state(self, capacity):
        return {"cursor": np.zeros(1, np.int64)}

    def choose(self, t, capacity, rng):
        if t % 3:
            return []
        self.state["cursor"] += rng.integers(1, 3)
        return [int(self.state["cursor"][0] % capacity)]


POLICIES = [FIFO(), RS(), RSx(), RSx2(), Unbounded(), EveryThird()]
every_policy = pytest.mark.parametrize("policy", POLICIES, ids=repr)


def stream(n=500):
    rows = np.random.default_rng(0).normal(size=(n, 6))
    return np.where(rows > 0, rows, 0.0)


@every_policy
@pytest.mark.parametrize("n_rows", [0, 1, 15, 16])
def test_the_first_rows_are_stored_in_order(policy, n_rows):
    buffer = Buffer(policy, 16).extend(stream(n_rows))
    assert buffer.n_seen == len(buffer) == n_rows
    np.testing.assert_array_equal(buffer.positions, np.arange(n_rows))
    np.testing.assert_array_equal(buffer.rows, stream(n_rows))


@pytest.mark.slow
@every_policy
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("size", [1, 7, 17])
def test_cuts_and_pickles_change_nothing_and_rows_match_positions(policy, sparse, size):
    X = sp.csr_matrix(stream()) if sparse else stream()
    buffer = Buffer(policy, 16, random_state=3)
    for start in range(0, 500, size):
        buffer.extend(X[start : start + size])
        if start % 5 == 0:
            buffer = pickle.loads(pickle.dumps(buffer))
    whole = Buffer(policy, 16, random_state=3).extend(stream())
    np.testing.assert_array_equal(buffer.positions, whole.positions)
    rows = buffer.rows.toarray() if sparse else buffer.rows
    np.testing.assert_array_equal(rows, stream()[buffer.positions])
    assert len(buffer) == (500 if isinstance(policy, Unbounded) else 16)


@every_policy
def test_the_choice_ignores_the_data_and_never_aliases_it(policy):
    X = stream()
    buffer = Buffer(policy, 16, random_state=1).extend(X)
    other = Buffer(policy, 16, random_state=1).extend(-X[::-1])
    np.testing.assert_array_equal(buffer.positions, other.positions)
    X[:] = -1
    buffer.rows[:] = -2
    np.testing.assert_array_equal(buffer.rows, stream()[buffer.positions])


@pytest.mark.parametrize("policy", POLICIES[:4] + POLICIES[5:], ids=repr)
def test_memory_is_bounded(policy):
    buffer, X = Buffer(policy, 16, random_state=0), stream(10)
    for _ in range(500):
        buffer.extend(X)
    assert len(buffer._reservoir.store.room) < 100


@pytest.mark.slow
@every_policy
@pytest.mark.parametrize("solver", ["adaptive", "olp"])
def test_a_model_learns_with_it_and_leaves_it_untouched(policy, solver):
    X = np.random.default_rng(0).normal(size=(600, 3))
    y = X[:, 0] > 0.5
    model = AUCClassifier(solver=solver, buffer=policy, buffer_size=32, random_state=0)
    whole = model.fit(X, y).coef_
    assert model.score(X, y) > 0.98
    assert vars(policy) == {}
    model = AUCClassifier(**model.get_params())
    for start in range(0, 600, 7):
        model.partial_fit(X[start : start + 7], y[start : start + 7])
    np.testing.assert_array_equal(model.coef_, whole)


@pytest.mark.parametrize("solver", ["adaptive", "olp"])
def test_a_call_in_which_a_users_policy_fails_is_undone(solver):
    class Failing(EveryThird):
        def choose(self, t, capacity, rng):
            return [capacity] if t == 200 else super().choose(t, capacity, rng)

    X = stream()
    model = AUCClassifier(solver=solver, buffer=Failing(), buffer_size=16, random_state=0)
    before = copy.deepcopy(model.fit(X[:151], X[:151, 0] > 0))
    with pytest.raises(ValueError, match="planned slots"):
        model.partial_fit(X, X[:, 0] > 0)
    assert_same_state(model, before)


def test_fifo_holds_the_last_rows():
    assert sorted(Buffer("fifo", 4).extend(stream(11)).positions) == [7, 8, 9, 10]


def test_rsx_writes_as_often_as_theory_says():
    def n_writes(seed):
        policy, rng = RSx(), np.random.default_rng(seed)
        policy.state = policy.initial_state(64)
        return len(policy.plan(64, 10**5 - 64, 64, rng).rows) - 64

    assert np.mean([n_writes(seed) for seed in range(200)]) == pytest.approx(469.7, abs=5)


def test_copies_read_the_buffer_as_it_was_before_the_row():
    class Rotate(BufferPolicy):
        def plan(self, n_seen, n_rows, capacity, rng):
            rows = np.arange(n_rows).repeat(3)
            return Plan(rows, np.tile([0, 1, 2], n_rows), np.tile([-1, 0, 1], n_rows))

    assert Buffer(Rotate(), 3).extend(stream(9)).positions.tolist() == [8, 7, 6]


@pytest.mark.parametrize(
    "plan",
    [
        ([0], [4]),
        ([0], [-1]),
        ([9], [0]),
        ([1, 0], [0, 0]),
        ([0], [0.5]),
        ([0], [0], [4]),
        ([0], []),
    ],
)
def test_a_wrong_plan_is_refused(plan):
    class Wrong(BufferPolicy):
        def plan(self, n_seen, n_rows, capacity, rng):
            return Plan(*plan)

    with pytest.raises(ValueError, match=r"Wrong\(\) planned"):
        Buffer(Wrong(), 4).extend(stream(6))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Buffer("lifo", 4), "must be one of"),
        (lambda: Buffer(RS, 4), "instance"),
        (lambda: Buffer("rs", 0), "capacity"),
        (lambda: Buffer("rs", 4).extend([1, 2]), "2-D"),
        (lambda: Buffer("rs", 4).extend([[1]]).extend([[1, 2]]), "2 columns"),
        (lambda: Buffer("rs", 10**8).extend(np.zeros((1, 100))), "limit"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call()
