"""How near the penalised learners come to a convex solver's optimum, on a small problem."""

import itertools

import cvxpy as cp
import numpy as np

from benchmarks.harness import print_table
from olp import MetricLearner, SimilarityLearner

PENALTY, N_PASSES = 0.05, 300
NORMS = {
    "fro": lambda M: cp.norm(M, "fro"),
    "l1": lambda M: cp.sum(cp.abs(M)),
    "l21": lambda M: cp.sum(cp.norm(M, 2, axis=0)),
    "trace": cp.normNuc,
}


def objectives(kind: type, solver: str, norm: str) -> list[float]:
    """At the learned matrix, and at the optimum."""
    rng, is_metric = np.random.default_rng(0), kind is MetricLearner
    y = np.arange(40) % 2
    X = 0.5 * rng.standard_normal((40, 4)) + np.outer(y - 0.5, [2, 1, 0, 0])
    model = kind(solver=solver, loss="hinge", norm=norm, penalty=PENALTY, n_passes=N_PASSES)
    model.set_params(buffer="fifo", buffer_size=40, random_state=0).fit(X, y)
    if is_metric:
        rows = X / model.scale_
        learned = model.get_mahalanobis_matrix() * np.outer(model.scale_, model.scale_)
    else:
        rows, learned = model.transform(X), model.matrix_
    a, b = np.indices((40, 40)).reshape(2, -1)
    M = cp.Variable((4, 4), PSD=is_metric)
    left, right = (rows[a] - rows[b],) * 2 if is_metric else (rows[a], rows[b])
    form = cp.sum(cp.multiply(left @ M, right), axis=1)
    margins = cp.multiply(np.where(y[a] == y[b], 1, -1), 1 - form if is_metric else form)
    objective = cp.mean(cp.pos(1 - margins)) + PENALTY * NORMS[norm](M)
    best = cp.Problem(cp.Minimize(objective)).solve(cp.CLARABEL)
    M.value = learned
    return [float(objective.value), float(best)]


def main() -> None:
    rows = []
    for kind, norm in itertools.product((MetricLearner, SimilarityLearner), NORMS):
        results = (objectives(kind, solver, norm) for solver in ("adaptive", "olp"))
        rows.append([kind.__name__, norm, *itertools.chain(*results)])
    columns = ["default solver", "optimum", '`"olp"`', "optimum"]
    print_table(["model", "norm", *columns], rows)


if __name__ == "__main__":
    main()
