"""A certificate's bounds against the fineness of its grid."""

from typing import TYPE_CHECKING

from olp.plot._axes import get_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from olp.bounds import Certificate


def certificate(result: "Certificate", *, ax: "Axes | None" = None) -> "Axes":
    """Draw each robustness bound on the pair risk against the number of bins a column.

    Finer cells shrink ε but hold fewer rows each, so a bound is lowest somewhere in between.

    Parameters
    ----------
    result : Certificate
        From :func:`olp.bounds.certify`.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = get_axes(ax)
    bins, risk = [grid.bins for grid in result.grids], result.training_risk
    top = 4 * result.loss_bound or 1.0
    bottom = max(min(risk, result.zero_model_risk) / 2, top * 1e-5)
    for method, marker in zip(result.bounds, "sD^o", strict=True):
        # Far above the picture, where the uniform bound can be, only the direction matters.
        risks = [min(risk + grid.bounds[method], 100 * top) for grid in result.grids]
        label = method if min(risks) <= top else f"{method} (off the scale)"
        ax.plot(bins, risks, marker=marker, markersize=4, label=label)
    with_epsilon = [risk + grid.epsilon for grid in result.grids]
    ax.plot(bins, with_epsilon, ":", color="0.4", label="training risk + ε")
    ax.axhline(risk, color="black", linewidth=1, label="training risk")
    ax.axhline(result.zero_model_risk, color="0.4", linestyle="--", label="model of zeros")
    ax.axhspan(result.loss_bound, top, color="0.9", label="above the largest loss")
    if result.held_out_risk is not None:
        _, low, high = result.held_out_risk
        ax.axhspan(low, high, color="C9", alpha=0.4, linewidth=0, label="held-out interval")

    is_guarantee = all(bound.guarantee for bound in result.bounds.values())
    status = f"δ = {result.delta:g}" if is_guarantee else "ranges from the rows: no guarantee"
    ax.set_title(f"{result.model}, {result.n_samples:,} rows ({status})", parse_math=False)
    ax.set(xscale="log", yscale="log", ylim=(bottom, top))
    ax.set_xticks(bins, map(str, bins))
    ax.set_xticks([], minor=True)
    ax.set(xlabel="bins a column", ylabel=f"bound on the {result.loss} pair risk")
    ax.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax
