"""Online AUC maximisation (Zhao et al. 2011), the baseline that Kar et al. compare OLP with."""

import dataclasses
from typing import Any

from olp._batch import Batch
from olp._kernels.losses import HINGE
from olp._kernels.oam import learn_oam
from olp._kernels.published import StepLog
from olp._solvers.base import Setup
from olp._solvers.published import PublishedSolver
from olp._types import Array
from olp.buffers._builtin import RS, policy_name

# What each setting may be, its default first, and why.
_FIXED = {
    "buffer": (("rsx", "rs"), "keeps an RS reservoir for each class"),
    "stratify": (("auto", True), "keeps a reservoir for each class"),
    "loss": (("logistic", "hinge"), "has the hinge loss"),
    "alpha": ((0,), "has no penalty"),
    "norm": (("l2", 2), "projects on no ball"),
    "radius": (("auto",), "projects on no ball"),
}


class OAMSolver(PublishedSolver):
    """It has no ball, and so no task. ``eta`` is the paper's C."""

    def __init__(self, setup: Setup, settings: dict[str, Any]) -> None:
        given = {**settings, "buffer": policy_name(setup.policy)}
        for name, (allowed, reason) in _FIXED.items():
            if given[name] not in allowed:
                raise ValueError(
                    f"solver={settings['solver']!r} {reason}, so {name}={settings[name]!r} does "
                    f'not apply. Leave it out, or use solver="olp".'
                )
        super().__init__(dataclasses.replace(setup, policy=RS()), None, HINGE, setup.width, 2)
        self.in_sequence = settings["solver"] == "oam-seq"

    def run_kernel(self, batch: Batch, writes: Array, log: StepLog) -> None:
        new = (batch.X, batch.y, batch.weight)
        learn_oam(self.in_sequence, self.view(), *new, self.reservoir.view(), writes, log)
