"""``olp serve`` and ``olp rebuild``: a model behind HTTP, with a log that it can be rebuilt from.

A request goes from ``app.py``, which checks it, through ``service.py``, which answers only after a
commit, to one of the ``desks.py``, which call the model and write to the log.
"""
