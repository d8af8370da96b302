"""The scikit-learn surface: validate, hand to a solver, serve predictions."""
