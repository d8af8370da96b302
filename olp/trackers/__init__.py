"""Watch a run without changing it. Pass ``trackers=[...]``, and read ``model.trackers_``."""

from olp.trackers._live_auc import LiveAUC
from olp.trackers._live_hit_rate import LiveHitRate
from olp.trackers._live_ranking import LiveNDCG, LivePreferences
from olp.trackers._regret import AllPairsRegret, BufferRegret

__all__ = [
    "AllPairsRegret",
    "BufferRegret",
    "LiveAUC",
    "LiveHitRate",
    "LiveNDCG",
    "LivePreferences",
]
