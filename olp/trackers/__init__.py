"""Watch a run without changing it. Pass ``trackers=[...]``, and read ``model.trackers_``."""

from olp.trackers._live_auc import LiveAUC

__all__ = ["LiveAUC"]
