"""The reservoirs have the laws that the theorems assume, and these tests can tell if not."""

import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import chisquare

from olp.buffers import RS, BufferPolicy, Plan, RSx, RSx2
from olp.buffers._reservoir import FadingSampler, Sampler

N_RUNS = 2500
LEVEL = 1e-5
seeded = settings(derandomize=True, max_examples=6, deadline=None, database=None)
cases = given(capacity=st.integers(2, 4), n_more=st.integers(1, 5), seed=st.integers(0, 2**32))


class PlainRSx(BufferPolicy):
    """RS-x from its definition, with two faults that can be switched on."""

    def __init__(self, refill=True, off_by=0):
        self.refill, self.off_by = refill, off_by

    def plan(self, n_seen, n_rows, capacity, rng):
        t = np.arange(n_seen + 1, n_seen + n_rows + 1)[:, None]
        refills = (t == capacity + 1) & self.refill
        rows, slots = np.nonzero((rng.random((n_rows, capacity)) < 1 / (t + self.off_by)) | refills)
        sources = np.where(refills[rows, 0], rng.integers(-1, capacity, len(rows)), -1)
        return Plan(rows, slots, sources)


def follow(plan, capacity):
    """The position in each slot, by the plainest reading of a plan."""
    rows, slots, sources = plan
    held = before = [-1] * capacity
    for k, (row, slot) in enumerate(zip(rows, slots, strict=True)):
        if k == 0 or row != rows[k - 1]:
            before = held.copy()
        held[slot] = row if sources is None or sources[k] < 0 else before[sources[k]]
    return held


@functools.cache
def runs(policy, capacity, n_rows, seed):
    rng, positions = np.random.default_rng(seed), np.arange(n_rows)
    samplers = (Sampler(policy, capacity, rng) for _ in range(N_RUNS))
    return np.array([follow(sampler.plan(positions), capacity) for sampler in samplers])


def slots_are_uniform(held, n_rows):
    return all(chisquare(np.bincount(slot, minlength=n_rows)).pvalue > LEVEL for slot in held.T)


def slots_are_independent(held, n_rows):
    """Any two slots are uniform on all ordered pairs, repeats included."""
    pairs = (held[:, a] * n_rows + held[:, b] for b in range(held.shape[1]) for a in range(b))
    return all(chisquare(np.bincount(pair, minlength=n_rows**2)).pvalue > LEVEL for pair in pairs)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [RSx(), RSx2(), PlainRSx()], ids=repr)
@seeded
@cases
def test_slots_are_uniform_and_independent(policy, capacity, n_more, seed):
    held = runs(policy, capacity, capacity + n_more, seed)
    assert slots_are_uniform(held, capacity + n_more)
    assert slots_are_independent(held, capacity + n_more)


@pytest.mark.slow
@pytest.mark.parametrize("policy", [RS(), PlainRSx(refill=False)], ids=["RS", "no refill"])
@seeded
@cases
def test_the_same_tests_fail_on_rs_and_on_a_forgotten_refill(policy, capacity, n_more, seed):
    held = runs(policy, capacity, capacity + n_more, seed)
    assert not slots_are_uniform(held, capacity + n_more)
    assert not slots_are_independent(held, capacity + n_more)


@pytest.mark.slow
@pytest.mark.parametrize("off_by", [-1, 1])
@seeded
@given(n_more=st.integers(3, 5), seed=st.integers(0, 2**32))
def test_the_same_tests_fail_on_an_off_by_one(off_by, n_more, seed):
    held = runs(PlainRSx(off_by=off_by), 2, 2 + n_more, seed)
    assert not slots_are_uniform(held, 2 + n_more)
    assert not slots_are_independent(held, 2 + n_more)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "chance"),
    [(RSx(), 0.34375), (RSx2(), 0.34375), (RS(), 0.0), (PlainRSx(refill=False), 0.21484)],
)
def test_the_chance_of_a_repeat(policy, chance):
    repeats = [len(set(held)) < 3 for held in runs(policy, 3, 8, 0).tolist()]
    assert np.mean(repeats) == pytest.approx(chance, abs=0.03)


def test_rs_is_uniform_on_subsets():
    counts = np.unique(np.sort(runs(RS(), 3, 8, 0)), axis=0, return_counts=True)[1]
    assert len(counts) == 56
    assert chisquare(counts).pvalue > LEVEL


def test_a_fading_slot_holds_a_row_with_a_chance_that_halves_with_its_age():
    positions, rng = np.array([0, 1, 5, 6, 7, 12, 14]), np.random.default_rng(0)
    samplers = (FadingSampler(RSx(), 4, rng, half_life=4.0) for _ in range(N_RUNS))
    held = np.array([follow(sampler.plan(positions), 4) for sampler in samplers])
    chances = 2.0 ** (positions / 4)
    assert chisquare(np.bincount(held.ravel()), held.size * chances / chances.sum()).pvalue > LEVEL
