"""Watch a run without changing it."""

__all__: list[str] = []
