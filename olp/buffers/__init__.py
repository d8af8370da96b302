"""Which rows of a stream are kept: the policies, their interface, and a buffer to use alone."""

from olp.buffers._buffer import Buffer
from olp.buffers._policy import FIFO, RS, BufferPolicy, Plan, RSx, RSx2, Unbounded

__all__ = ["FIFO", "RS", "Buffer", "BufferPolicy", "Plan", "RSx", "RSx2", "Unbounded"]

# Pickles name a class by its module, and only this one is sure to stay.
for _name in __all__:
    globals()[_name].__module__ = __name__
