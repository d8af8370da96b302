"""Pictures of runs and bounds. Each takes ``ax=`` and returns the axes; they need matplotlib."""

from olp.plot._certificate import certificate

__all__ = ["certificate"]
