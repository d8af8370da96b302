"""Evaluation, importances and the HTML page."""
