"""Pictures of runs and bounds. Each takes ``ax=`` and returns the axes; they need matplotlib."""

from olp.plot._buffers import auc_by_buffer_size, kept_positions
from olp.plot._certificate import certificate
from olp.plot._runs import live_auc, regret

__all__ = ["auc_by_buffer_size", "certificate", "kept_positions", "live_auc", "regret"]
