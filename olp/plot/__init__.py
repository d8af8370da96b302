"""Pictures of runs and bounds. Each takes ``ax=`` and returns the axes; they need matplotlib."""

from olp.plot._pictures import auc_by_buffer_size, certificate, kept_positions, live_auc, regret

__all__ = ["auc_by_buffer_size", "certificate", "kept_positions", "live_auc", "regret"]
