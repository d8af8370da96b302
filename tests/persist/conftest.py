import pytest

from olp._estimators import categories
from olp._models import metric
from olp._models.effects import model as effects_model
from olp._models.kernel import bank
from olp._models.linear import model as linear_model
from olp._models.metric import factor
from olp._models.trees import model as tree_model
from olp._solvers import blocks, moving_start, ranking, windows
from olp._tables import columns, slots
from olp.trackers import _live_auc


@pytest.fixture(params=["today's constants", "other constants"])
def constants(request, monkeypatch):
    """A stored model must not lean on a constant that a later release may change."""
    if request.param == "today's constants":
        return
    for owner, name, value in [
        (tree_model, "MAX_TREES", 512),
        (tree_model, "MAX_LEAVES", 16),
        (effects_model, "N_BUCKETS", 2**10),
        (effects_model, "N_RECORDS", 2**10),
        (effects_model, "N_PEERS", 3),
        (effects_model, "BY_CLOCK", (1, 2, 3, 4)),
        (effects_model, "BY_ROWS", (1, 2, 3, 4)),
        (linear_model, "MAX_WHITENED", 2),
        (factor, "FULL_CURVATURE_WIDTH", 2),
        (moving_start, "MAX_SCATTER_WIDTH", 2),
        (metric, "AUTO_GAMMA", 3.0),
        (bank, "DEFAULTS", dict.fromkeys(bank.DEFAULTS, 7.0)),
        (blocks.BlockSolver, "max_block_rows", 2),
        (windows.WindowSolver, "max_block_rows", 2),
        (ranking, "MAX_ROWS_PER_QUERY", 3),
        (categories, "MAX_NAMED", 1),
        (slots, "MAX_DENSE_SLOTS", 1),
        (slots, "MAX_NAMED", 1),
        (columns, "MISSING", frozenset({"", "c1"})),
        (_live_auc, "RUN_SCORES", 1),
    ]:
        monkeypatch.setattr(owner, name, value)
