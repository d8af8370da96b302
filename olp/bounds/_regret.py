"""Regret and online-to-batch bounds for OLP (after Kar, Sriperumbudur, Jain and Karnick, 2013).

Regrets are means over the steps 2..n. docs/how/guarantees.md states and explains them.
"""

import math

from olp._base.checks import check_choice, check_count, check_number
from olp.bounds._constants import Constants
from olp.bounds._result import Bound, check_delta, check_nonnegative

_POLICIES = ("rsx", "rsx2", "rs", "fifo", "all")
_ZETA_OF_A_HALF = -1.4603545088095868


def buffer_regret_bound(
    constants: Constants,
    n: int,
    *,
    eta0: float | None = None,
    alpha: float = 0.0,
    gradient_sum: float | None = None,
    as_published: bool = False,
) -> Bound:
    """Bound OLP's regret on the pairs it trained on. It holds for every stream and policy.

    Parameters
    ----------
    constants : Constants
    n : int
        Rows seen, at least 2.
    eta0 : float, optional
        The step at row t is ``eta0 / sqrt(t)``. By default, the best: ``D / (sqrt(2) G)``.
    alpha : float, default=0
        If positive, the loss includes ``alpha / 2 * ||h||²`` and the step is
        ``1 / (alpha (t - 1))``.
    gradient_sum : float, optional
        The run's own sum of ``step * ||gradient||²``, penalty included, in place of the worst case.
    as_published : bool, default=False
        Give the rate ``G D / sqrt(n - 1)``, or ``G² log(n) / (alpha (n - 1))``.

    Returns
    -------
    Bound
    """
    n = check_count("n", n, 2)
    check_nonnegative(alpha=alpha, gradient_sum=gradient_sum or 0.0)
    if eta0 is not None:
        check_number("eta0", eta0)
        if alpha:
            raise ValueError("eta0 has no effect when alpha is positive: the step is set by alpha")
    elif gradient_sum is not None and not alpha:
        raise ValueError("gradient_sum comes from a run, so give that run's eta0 or alpha too")
    diameter = constants.diameter
    # The ball holds the origin, so no model's norm exceeds the diameter.
    gradient = constants.gradient_bound + alpha * diameter

    if as_published and alpha:
        total = gradient**2 * math.log(n) / alpha
    elif as_published:
        total = gradient * diameter * math.sqrt(n - 1)
    elif alpha:
        worst = gradient**2 * (1 + math.log(n - 1)) / alpha
        total = (worst if gradient_sum is None else gradient_sum) / 2
    elif eta0 is None:
        total = gradient * diameter * (2 * math.sqrt(n) - 1) / math.sqrt(2)
    else:
        worst = 2 * eta0 * gradient**2 * (math.sqrt(n) - 1)
        moves = worst if gradient_sum is None else gradient_sum
        total = (diameter**2 * math.sqrt(n) / eta0 + moves) / 2
    return Bound(total / (n - 1), _trivial(constants), guarantee=not as_published)


def all_pairs_regret_bound(
    constants: Constants,
    n: int,
    buffer_size: int,
    *,
    buffer_regret: float | None = None,
    policy: str = "rsx",
    delta: float = 0.05,
    anytime: bool = False,
    as_published: bool = False,
) -> Bound:
    """Bound the regret on all pairs, for any stream that does not react to the buffer's coins.

    Parameters
    ----------
    constants : Constants
    n : int
        Rows seen, at least 2.
    buffer_size : int
    buffer_regret : float, optional
        The run's buffer regret, or a bound on it. By default, that of the best step size.
    policy : {"rsx", "rsx2", "rs", "fifo", "all"}, default="rsx"
        FIFO has no such bound once it has dropped a row, and raises ``ValueError``.
    delta : float, default=0.05
        The probability of failure.
    anytime : bool, default=False
        Hold for every n at once, so that the bound may be watched.
    as_published : bool, default=False
        Give Theorem 8's rate, ``C sqrt(log(n / delta) / s) + 1 / sqrt(n - 1)``.

    Returns
    -------
    Bound
    """
    n = check_count("n", n, 2)
    check_delta(delta)
    s = _capacity(n, buffer_size, policy)
    sampled_steps = max(0, n - s - 1)
    if policy == "fifo" and sampled_steps:
        raise ValueError("no theorem bounds FIFO's all-pairs regret: it forgets the early rows")
    if as_published:
        rate = constants.rademacher * math.sqrt(math.log(n / delta) / s) + 1 / math.sqrt(n - 1)
        return Bound(rate, _trivial(constants), delta, guarantee=False)

    if buffer_regret is None:
        buffer_regret = buffer_regret_bound(constants, n)
    log_odds = -math.log(delta) + (math.log(n * (n - 1)) if anytime else 0)
    sampling = 2 * constants.rademacher + constants.loss_bound * math.sqrt(2 * log_odds)
    gap = sampled_steps / (n - 1) * sampling / math.sqrt(s)
    return _on_top_of(buffer_regret, gap, constants, delta if sampled_steps or anytime else 0.0)


def excess_risk_bound(
    constants: Constants,
    n: int,
    regret: float,
    *,
    buffer_size: int | None = None,
    policy: str = "rsx",
    delta: float = 0.05,
    strongly_convex: bool = False,
    as_published: bool = False,
) -> Bound:
    """Bound how far the averaged model's pair risk is above the best in the ball.

    Needs independent, identically distributed rows, a convex loss, and n fixed in advance.

    Parameters
    ----------
    constants : Constants
    n : int
        Rows seen, at least 2.
    regret : float
        The buffer regret if ``buffer_size`` is given, else the all-pairs regret. If it is itself
        a :class:`Bound`, its probability of failure is added to the result's.
    buffer_size : int, optional
    policy : {"rsx", "rsx2", "rs", "fifo", "all"}, default="rsx"
    delta : float, default=0.05
        The probability of failure.
    strongly_convex : bool, default=False
        With ``as_published``, give the faster rate of Theorems 5 and 6. They have no explicit
        constants, so the provable form is the same with and without strong convexity.
    as_published : bool, default=False
        Give Theorem 3, which is true but looser, or the rate of Theorem 5 or 6.

    Returns
    -------
    Bound
    """
    n = check_count("n", n, 2)
    check_delta(delta)
    spread = _mean_spread(n, buffer_size, policy)
    if not as_published:
        return _on_top_of(regret, _batch_gap(constants, n, spread, delta, 2), constants, delta)

    rademacher, cap, log_odds = constants.rademacher, constants.loss_bound, math.log(n / delta)
    s = None if buffer_size is None else _capacity(n, buffer_size, policy)
    if strongly_convex:
        fast = rademacher**2 * log_odds * (math.log(n) / n if s is None else 1 / s)
        gap = fast + math.sqrt(fast * max(regret, 0.0))
    elif s is None:
        gap = 4 * rademacher * spread + 6 * cap * math.sqrt(log_odds / (n - 1))
    else:
        gap = (rademacher + cap * math.sqrt(log_odds)) / math.sqrt(s)
    return _on_top_of(regret, gap, constants, delta, proved=s is None and not strongly_convex)


def risk_bound(
    constants: Constants,
    n: int,
    learner_loss: float,
    *,
    buffer_size: int | None = None,
    policy: str = "rsx",
    delta: float = 0.05,
) -> Bound:
    """Bound the averaged model's pair risk by the learner's own mean loss.

    The assumptions and parameters are those of :func:`excess_risk_bound`. ``learner_loss`` is the
    mean loss on the buffer's pairs if ``buffer_size`` is given, else on all pairs.

    Returns
    -------
    Bound
    """
    n = check_count("n", n, 2)
    check_delta(delta)
    check_nonnegative(learner_loss=learner_loss)
    gap = _batch_gap(constants, n, _mean_spread(n, buffer_size, policy), delta, 1)
    return _on_top_of(learner_loss, gap, constants, delta)


def buffer_size_for(
    constants: Constants,
    n: int,
    regret: float,
    *,
    delta: float = 0.05,
    as_published: bool = False,
) -> int:
    """The smallest RS-x or RS buffer whose all-pairs regret bound is at most ``regret``.

    The step size is taken to be the best one. Real runs need far less than this worst case.

    Parameters
    ----------
    constants : Constants
    n : int
        Rows in the stream.
    regret : float
        The wanted all-pairs regret. If the stream is too short for it, ``ValueError`` is raised.
    delta : float, default=0.05
        The probability of failure.
    as_published : bool, default=False
        Invert Theorem 8's rate. The size then guarantees nothing, and prints as an estimate.

    Returns
    -------
    int
    """
    n = check_count("n", n, 2)
    check_number("regret", regret)

    def bound(size: int) -> Bound:
        return all_pairs_regret_bound(constants, n, size, delta=delta, as_published=as_published)

    too_small, enough = 0, n - 1
    if (best := bound(enough)) > regret:
        raise ValueError(
            f"no buffer is enough for a regret of {regret:g}: after {n:,} rows the bound is "
            f"{best:.4g} even if all are kept"
        )
    while enough - too_small > 1:
        middle = (too_small + enough) // 2
        too_small, enough = (too_small, middle) if bound(middle) <= regret else (middle, enough)
    return enough if best.guarantee else _Estimate(enough)


class _Estimate(int):
    def __repr__(self) -> str:
        return f"{self:d} (from a rate: not a guarantee)"


def _trivial(constants: Constants) -> float:
    return min(constants.loss_bound, constants.zero_loss)


def _on_top_of(
    base: float, gap: float, constants: Constants, delta: float, proved: bool = True
) -> Bound:
    """``base + gap``, no surer than ``base`` and the constants are."""
    if math.isnan(base):
        raise ValueError("the regret must be a number, got NaN")
    if isinstance(base, Bound):
        delta, proved = min(1.0, delta + base.delta), proved and base.guarantee
    return Bound(base + gap, _trivial(constants), delta, proved and constants.guarantee)


def _capacity(n: int, buffer_size: int, policy: str) -> int:
    check_choice("policy", policy, _POLICIES)
    return n - 1 if policy == "all" else min(check_count("buffer_size", buffer_size), n - 1)


def _batch_gap(constants: Constants, n: int, spread: float, delta: float, losses: int) -> float:
    """From training loss to risk, for one loss or for a difference of two (twice the range)."""
    deviation = losses * constants.loss_bound * math.sqrt(math.log(2 / delta) / 2)
    return spread * (2 * constants.rademacher + deviation) + deviation / math.sqrt(n - 1)


def _mean_spread(n: int, buffer_size: int | None, policy: str) -> float:
    """The mean over the steps of 1 / sqrt(the independent rows that a step's pairs stand on)."""
    steps = n - 1
    s = _capacity(n, steps if buffer_size is None else buffer_size, policy)
    # RS-x samples with replacement, so its error comes on top of that of the stream so far.
    distinct = steps if policy.startswith("rsx") else s
    return (_sum_of_inverse_roots(distinct) + (steps - s) / math.sqrt(s)) / steps


def _sum_of_inverse_roots(count: int) -> float:
    if count <= 300:
        return sum(1 / math.sqrt(k) for k in range(1, count + 1))
    root = math.sqrt(count)  # Euler-Maclaurin, within 1e-11 from here on
    return _ZETA_OF_A_HALF + 2 * root + 1 / (2 * root) - 1 / (24 * root**3)
