"""What the theory promises: regret, excess risk and robustness bounds, and certificates."""

from olp.bounds._cells import CellCounts
from olp.bounds._certificate import Certificate, certify
from olp.bounds._constants import Constants, loss_constants
from olp.bounds._pairs import model_epsilon, robust_share
from olp.bounds._regret import (
    all_pairs_regret_bound,
    buffer_regret_bound,
    buffer_size_for,
    excess_risk_bound,
    risk_bound,
)
from olp.bounds._result import Bound
from olp.bounds._robustness import (
    log_covering_number,
    occupied_cells_bound,
    robustness_bound,
    robustness_constants,
)

__all__ = [
    "Bound",
    "CellCounts",
    "Certificate",
    "Constants",
    "all_pairs_regret_bound",
    "buffer_regret_bound",
    "buffer_size_for",
    "certify",
    "excess_risk_bound",
    "log_covering_number",
    "loss_constants",
    "model_epsilon",
    "occupied_cells_bound",
    "risk_bound",
    "robust_share",
    "robustness_bound",
    "robustness_constants",
]
