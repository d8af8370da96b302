"""The settings and limits of the families that learn whether two rows are of one class."""

from olp._core.checks import check_number, is_auto
from olp._core.limits import check_size
from olp._solvers.settings import Settings, Setup
from olp.losses._loss import LOSSES, MarginLoss, as_loss

MAX_MATRIX_WIDTH = 4096


def same_class_loss(settings: Settings, adaptive_default: str) -> MarginLoss | None:
    """None is the neighbour loss, which only a family that has it as its default offers."""
    loss, is_adaptive = settings["loss"], settings["solver"] == "adaptive"
    if is_auto(loss):
        loss = adaptive_default if is_adaptive else "hinge"
    if not (isinstance(loss, str) and loss == adaptive_default == "neighbor"):
        return as_loss(loss, ["auto", *({adaptive_default} - LOSSES.keys())])
    if not is_adaptive:
        raise ValueError('loss="neighbor" is not a loss on pairs, so it needs solver="adaptive".')
    if settings["trackers"]:
        raise ValueError(
            "Trackers need a convex loss on pairs, and the neighbour loss is neither convex "
            'nor a sum over pairs. Choose one, such as loss="hinge".'
        )
    return None


def norm_penalty(settings: Settings) -> float:
    penalty = check_number("penalty", settings["penalty"], closed=True)
    if penalty and settings["trackers"]:
        raise ValueError(
            "Trackers compare a run with the best matrix in a ball, and know of no penalty on its "
            "norm. Use radius in place of penalty, or leave out trackers."
        )
    return penalty


def check_matrix_width(width: int, what: str, way_out: str) -> None:
    if width > MAX_MATRIX_WIDTH:
        raise ValueError(
            f"{width:,} {what} would need a {width:,} x {width:,} matrix, and the limit is "
            f"{MAX_MATRIX_WIDTH:,} {what}. {way_out}"
        )


def check_dense_rows(setup: Setup) -> None:
    """The buffer, and the few copies that a step makes of its rows."""
    check_size(
        8 * setup.width * (setup.buffer_size + 2048),
        f"A buffer of {setup.buffer_size:,} dense rows of {setup.width:,} columns",
        "Lower buffer_size, or reduce the columns first, as with TruncatedSVD.",
    )
