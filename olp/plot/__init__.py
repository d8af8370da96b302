"""Pictures of runs and bounds. Each takes ``ax=`` and returns the axes; they need matplotlib."""

__all__: list[str] = []
