import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from olp.online.balls import project_lp


def projected(v, p, radius):
    v = np.array(v, dtype=float)
    project_lp(v, float(p), float(radius))
    return v


@pytest.mark.parametrize(
    ("p", "expected"),
    [
        (2, [1.536443, -1.024295, 0.768221]),
        (1, [1.5, -0.5, 0]),
        (1.5, [1.426561, -0.812527, 0.535754]),
        (3, [1.696084, -1.269500, 1.024370]),
        (np.inf, [2, -2, 1.5]),
    ],
)
def test_worked_values(p, expected):
    np.testing.assert_allclose(projected([3, -2, 1.5], p, 2), expected, atol=1e-6)


@pytest.mark.slow
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(
    p=st.sampled_from([1, 1.01, 1.2, 1.5, 1.99, 2, 2.5, 4, 20]),
    log_size=st.floats(-2, 5),
    seed=st.integers(0, 2**32),
)
def test_the_result_is_the_nearest_point_of_the_ball(p, log_size, seed):
    rng = np.random.default_rng(seed)
    v = rng.normal(size=7) * (rng.random(7) < 0.8) * 10**log_size
    a = projected(v, p, 3)
    if np.linalg.norm(v, p) <= 3:
        np.testing.assert_array_equal(a, v)
        return
    assert np.linalg.norm(a, p) == pytest.approx(3, rel=1e-8)
    # No point of the ball lies further along v − a than a does.
    direction = (v - a) / np.abs(v - a).max()
    dual = np.inf if p == 1 else p / (p - 1)
    assert direction @ a == pytest.approx(3 * np.linalg.norm(direction, dual), rel=1e-7)
