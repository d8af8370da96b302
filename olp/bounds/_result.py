"""The float that every theorem returns, and the checks that their arguments share."""

import math

from olp._base.checks import check_number


class Bound(float):
    """A theorem's value: a float that also says what it is worth.

    Printing shows the verdict. Arithmetic and formats such as ``f"{bound:.3f}"`` see the number.

    Attributes
    ----------
    guarantee : bool
        False for a rate without its constants, and for a published formula that has no proof.
    trivial : float
        What could be said with no theorem.
    vacuous : bool
        Whether the value is no better than ``trivial``.
    delta : float
        The probability that the bound fails; 0 if it holds on every run.
    """

    guarantee: bool
    trivial: float
    delta: float

    def __new__(
        cls, value: float, trivial: float = math.inf, delta: float = 0.0, guarantee: bool = True
    ) -> "Bound":
        bound = super().__new__(cls, value)
        bound.trivial, bound.delta, bound.guarantee = float(trivial), float(delta), guarantee
        return bound

    @property
    def vacuous(self) -> bool:
        return not self < self.trivial

    def __repr__(self) -> str:
        if not self.guarantee:
            status = "not a guarantee"
        elif self.delta:
            status = f"fails with probability at most {self.delta:.3g}"
        else:
            status = "always holds"
        verdict = "vacuous: no better than" if self.vacuous else "better than"
        return f"{self:.6g} ({status}; {verdict} the trivial {self.trivial:.4g})"


def check_delta(delta: float) -> None:
    if not 0 < delta < 1:
        raise ValueError(f"delta, a failure probability, must lie between 0 and 1, got {delta!r}")


def check_nonnegative(**values: float) -> None:
    for name, value in values.items():
        check_number(name, value, closed=True)
