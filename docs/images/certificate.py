"""Draw certificate.png, for the first example in docs/certificates.md."""

from pathlib import Path

import numpy as np

from olp import AUCClassifier, plot
from olp.bounds import certify

rng = np.random.default_rng(0)
y = rng.integers(2, size=60_000)
X = 0.6 * rng.random((60_000, 2)) + 0.4 * y[:, None] * [1, 0.5]
X, X_test, y, y_test = X[:50_000], X[50_000:], y[:50_000], y[50_000:]
model = AUCClassifier(radius=1, random_state=0).fit(X, y)
result = certify(model, X, y, low=0, high=1, X_test=X_test, y_test=y_test)
plot.certificate(result).figure.savefig(Path(__file__).with_suffix(".png"), dpi=110)
