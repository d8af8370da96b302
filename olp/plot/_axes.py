"""The one place that imports matplotlib, which is optional."""

from typing import TYPE_CHECKING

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
