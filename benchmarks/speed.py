"""AUCClassifier's time for each row, beside its fastest peer and one plain read of the data."""

import re
from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp
from sklearn.linear_model import SGDClassifier

from benchmarks.datasets import Data, gaussian
from benchmarks.harness import print_table, time_in_turns
from olp import AUCClassifier
from olp._base.jit import OPTIONS
from olp._models.linear.loops import learn_two_class


def hashed(n_rows: int, width: int) -> Data:
    """Forty entries a row in uniformly random columns, which is the worst case for a cache."""
    rng = np.random.default_rng(0)
    entries = (rng.random(40 * n_rows), rng.integers(width, size=40 * n_rows, dtype=np.int32))
    X = sp.csr_matrix((*entries, 40 * np.arange(n_rows + 1, dtype=np.int32)), (n_rows, width))
    X.sum_duplicates()
    return X, (X @ rng.normal(size=width) > 0).astype(np.int64)


def sgd() -> SGDClassifier:
    return SGDClassifier(loss="log_loss", shuffle=False)


def learning(title: str, X: Any, y: np.ndarray, call_rows: int | None = None) -> list[Any]:
    step = call_rows or len(y)
    calls = [(X[k : k + step], y[k : k + step]) for k in range(0, len(y), step)]

    def learn(model: Any) -> None:
        for rows, labels in calls:
            model.partial_fit(rows, labels, classes=[0, 1])

    jobs = {"olp": lambda: learn(AUCClassifier(random_state=0)), "peer": lambda: learn(sgd())}
    return timed(title, jobs, X)


def timed(title: str, jobs: dict[str, Any], X: Any) -> list[Any]:
    weights = np.ones(X.shape[1], X.dtype)
    seconds = time_in_turns({**jobs, "read": lambda: X @ weights})
    ours, peer, read = (round(1e9 * seconds[name] / X.shape[0]) for name in seconds)
    return [title, ours, peer, read, seconds["peer"] / seconds["olp"]]


def against_sgd() -> Iterator[list[Any]]:
    X, y = gaussian(10**6, 50)
    yield learning("1M × 50", X, y)
    yield learning("1M × 50, calls of 10,000 rows", X, y, 10_000)
    yield learning("1M × 50, float32", X.astype(np.float32), y)
    ours, peer = AUCClassifier().fit(X, y), sgd().partial_fit(X, y, classes=[0, 1])
    jobs = {"olp": lambda: ours.decision_function(X), "peer": lambda: peer.decision_function(X)}
    yield timed("1M × 50, predicting", jobs, X)
    yield learning("10,000 × 50", X[:10_000], y[:10_000])
    yield learning("1M × 10", *gaussian(10**6, 10))
    yield learning("200,000 × 500", *gaussian(200_000, 500))
    X, y = hashed(10**6, 2**20)
    yield learning("1M sparse rows, 2²⁰ columns", X, y)
    yield learning("the same, all values 1", X.sign(), y)
    yield learning("200,000 sparse rows, 2²⁰ columns", *hashed(200_000, 2**20))
    yield learning("1M sparse rows, 2¹⁴ columns", *hashed(10**6, 2**14))
    for power in (14, 20):
        title = f"20,000 sparse rows, {2**power:,} columns, calls of 10"
        yield learning(title, *hashed(20_000, 2**power), 10)


def one_row_a_call() -> list[Any]:
    from river import linear_model, preprocessing

    X, y = gaussian(20_000, 50)
    dicts = [dict(enumerate(row)) for row in X.tolist()]

    def ours() -> None:
        model = AUCClassifier(random_state=0).partial_fit(X[:1], y[:1])
        for i in range(1, len(y)):
            model.predict_proba(X[i : i + 1])
            model.partial_fit(X[i : i + 1], y[i : i + 1])

    def peer() -> None:
        model = preprocessing.StandardScaler() | linear_model.LogisticRegression()
        for row, label in zip(dicts, y.tolist(), strict=True):
            model.predict_proba_one(row)
            model.learn_one(row, label)

    return timed("score, then learn, one row a call; peer: river", {"olp": ours, "peer": peer}, X)


def published_solver() -> list[Any]:
    X, y = gaussian(20_000, 50)

    def numpy_loop() -> np.ndarray:
        w, total = np.zeros(50), np.zeros(50)
        for t in range(1, len(y)):
            past = slice(max(t - 256, 0), t)
            signs = np.sign(y[t] - y[past])
            slopes = -signs / (1 + np.exp(signs * (X[t] @ w - X[past] @ w)))
            total += w
            w -= (slopes.sum() * X[t] - slopes @ X[past]) / (len(signs) * np.sqrt(t + 1))
            w *= min(1.0, 100 / max(np.sqrt(w @ w), 1e-300))
        return total / (len(y) - 1)

    model = AUCClassifier(solver="olp", buffer="fifo", buffer_size=256)
    np.testing.assert_allclose(model.fit(X, y).coef_[0], numpy_loop(), atol=1e-6)
    jobs = {"olp": lambda: model.fit(X, y), "peer": numpy_loop}
    return timed('solver="olp", buffer 256; peer: the same in NumPy', jobs, X)


def vector_instructions() -> Iterator[list[Any]]:
    """Counts from the dense loop's x86 assembly. A cached kernel has none, so compile afresh."""
    fresh = numba.njit(**OPTIONS)(learn_two_class.py_func)
    fresh.compile(learn_two_class.signatures[0])
    assembly = fresh.inspect_asm(fresh.signatures[0])
    for role, pattern in {
        "scores, moments and gradient": r"vfn?madd\d+pd",
        "clipping": r"v(?:min|max)pd",
        "logistic pairs": r"vdivps",
        "exponentials and pair sums": r"vfn?madd\d+ps",
    }.items():
        yield [role, pattern, len(re.findall(rf"{pattern}\s.*%[yz]mm", assembly))]


def main() -> None:
    rows = [*against_sgd(), one_row_a_call(), published_solver()]
    print_table(["job", "olp, ns a row", "peer", "X @ w", "olp is faster by"], rows, digits=2)
    print_table(["loop", "instruction", "256-bit or wider"], vector_instructions())


if __name__ == "__main__":
    main()
