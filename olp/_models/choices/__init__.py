"""Which item a user will choose next. Start with ``records``, ``score`` and ``step``."""
