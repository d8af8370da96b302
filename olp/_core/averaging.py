"""The average of the iterates, for models whose every step touches every weight."""

from olp._core.types import Array


def fold_in(
    average: Array, iterate: Array, mass: float, added: float, decay: float, power: float = 1.0
) -> float:
    """Give the iterate the weight ``added`` in an average of weight ``mass``; return the new mass.

    A ``power`` p above 1 forgets early iterates: one at a share t of the mass weighs about t^(p−1).
    """
    mass = float(decay * mass + added)
    average += (iterate - average) * min(1.0, power * added / mass)
    return mass
