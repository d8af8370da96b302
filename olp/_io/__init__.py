"""Readers of tables and LIBSVM files, and the model file."""
