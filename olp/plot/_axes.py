"""The one place that imports matplotlib, which is optional."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def get_axes(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "olp.plot needs matplotlib. Install it with `pip install matplotlib`, or from olp's "
            'folder with `pip install ".[plot]"`.'
        ) from error
    return pyplot.subplots(figsize=(7, 4), layout="constrained")[1]


def add_legend(ax: "Axes", place: Literal["best", "lower right"] = "best") -> None:
    """Labels are the user's text, so dollar signs in them are not mathematics."""
    for text in ax.legend(loc=place, fontsize="small", frameon=False).get_texts():
        text.set_parse_math(False)
