"""Online AUC maximisation (Zhao et al. 2011), the baseline that Kar et al. compare OLP with."""

import dataclasses

import numpy as np

from olp._core.batch import Batch
from olp._core.types import Array
from olp._published.oam_loop import learn_oam
from olp._published.olp_loop import Arrivals, StepLog
from olp._published.solver import PublishedSolver
from olp._solvers.settings import Settings, Setup
from olp._solvers.tasks import Task
from olp.buffers._builtin import RS, policy_name
from olp.losses._loss import HINGE

# What each setting may be, its default first, and why.
_FIXED = {
    "buffer": (("rsx", "rs"), "keeps an RS reservoir for each class"),
    "stratify": (("auto", True), "keeps a reservoir for each class"),
    "loss": (("logistic", "hinge"), "has the hinge loss"),
    "alpha": ((0,), "has no penalty"),
}
# These name only the ball of models that a regret tracker compares the run with.
_BALL = {"norm": (("l2", 2), "projects on no ball"), "radius": (("auto",), "projects on no ball")}


class OAMSolver(PublishedSolver):
    """``eta`` is the paper's C. The task is for regret trackers; no step is projected on it."""

    def __init__(self, setup: Setup, task: Task, settings: Settings) -> None:
        given = {**settings, "buffer": policy_name(setup.policy)}
        has_regret = any(tracker._needs_iterates for tracker in settings["trackers"] or ())
        for name, (allowed, reason) in (_FIXED if has_regret else _FIXED | _BALL).items():
            if given[name] not in allowed:
                raise ValueError(
                    f"solver={settings['solver']!r} {reason}, so {name}={settings[name]!r} does "
                    f'not apply. Leave it out, or use solver="olp".'
                )
        super().__init__(dataclasses.replace(setup, policy=RS()), task, HINGE, setup.width, 2)
        self.step_rule = None
        self.in_sequence = settings["solver"] == "oam-seq"

    def run_kernel(self, batch: Batch, writes: Array, log: StepLog) -> None:
        new = Arrivals(batch.X, batch.y, batch.weight, np.full(len(batch), self.eta))
        learn_oam(self.in_sequence, self.view(), new, self.reservoir.view(), writes, log)
