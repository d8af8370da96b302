"""LiveModel: events that wait for their labels, their ids' history, and the truth about scores.

``model.py`` is the public class, and ``play.py`` is what happens to one event.
"""
