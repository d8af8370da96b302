"""What the theory promises: regret, excess risk and robustness bounds, and certificates."""

from olp.bounds._constants import Constants, loss_constants
from olp.bounds._regret import (
    all_pairs_regret_bound,
    buffer_regret_bound,
    buffer_size_for,
    excess_risk_bound,
    risk_bound,
)
from olp.bounds._result import Bound

__all__ = [
    "Bound",
    "Constants",
    "all_pairs_regret_bound",
    "buffer_regret_bound",
    "buffer_size_for",
    "excess_risk_bound",
    "loss_constants",
    "risk_bound",
]
