"""scikit-learn's surface. An estimator has parameters and, once it has rows, one ``Fitted``."""
