"""Reasons, importances, drift and suspect columns. Nothing here needs pandas or scikit-learn."""
