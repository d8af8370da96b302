"""A mix of base kernels, with weights that are never negative."""

from collections.abc import Sequence

from olp._core.checks import check_choice
from olp._models.kernel.bank import KernelBank
from olp._models.kernel.solver import KernelSolver, PublishedKernelSolver
from olp._solvers.base import Solver
from olp._solvers.same_class import check_dense_rows, same_class_loss
from olp._solvers.settings import Settings, Setup


def learner(setup: Setup, settings: Settings, names: Sequence[str]) -> Solver:
    """``names`` are the columns', by which groups may list them."""
    loss = same_class_loss(settings, "squared")
    assert loss is not None
    check_dense_rows(setup)
    p = float(check_choice("norm", settings["norm"], ("l1", "l2"))[1])
    kind = KernelSolver if settings["solver"] == "adaptive" else PublishedKernelSolver
    return kind(setup, KernelBank(setup, settings, names), loss, p)
