"""What ``certify`` returns, and how it reads in a terminal and in a notebook."""

import dataclasses
import html
import math
import textwrap
from typing import NamedTuple

from olp.bounds._result import Bound


class Interval(NamedTuple):
    """An estimate and the two ends of its confidence interval."""

    estimate: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class GridBounds:
    """The robustness bounds on one grid.

    Attributes
    ----------
    bins : int
        Bins a column.
    n_cells : int
        Occupied cells.
    log_k : float
        The natural logarithm of the number of cells.
    epsilon, robust_share : float
        How far a training pair's loss can move within its cells, and for what share of the pairs.
    bounds : dict of str to Bound
        Each method's bound on the gap between the pair risk and the training pair risk.
    """

    bins: int
    n_cells: int
    log_k: float
    epsilon: float
    robust_share: float
    bounds: dict[str, Bound]


@dataclasses.dataclass(frozen=True, repr=False)
class Certificate:
    """How far a model's pair risk can be from its training pair risk. Print it for the table.

    Attributes
    ----------
    model, loss : str
        What was certified, and on which pair loss.
    n_samples : int
    delta : float
        The probability that any one statement fails.
    training_risk : float
        The mean loss on all n² ordered training pairs.
    zero_model_risk : float
        The same for a model of all zeros: what a useful bound on the risk must beat.
    loss_bound : float
        The model's largest loss within the ranges.
    trivial : float
        The bound on the gap that follows from ``loss_bound`` alone.
    grids : tuple of GridBounds
        Coarsest first.
    bounds : dict of str to Bound
        Each method's smallest bound over the grids.
    epsilon : float
        That of the grid with the smallest bound of all.
    vacuous : bool
        Whether no bound is better than ``trivial``.
    held_out_risk, held_out_auc : Interval or None
        ``(estimate, low, high)``, if held-out rows were given. AUC needs a ranker and two classes.
    notes : tuple of str
        What the figures assume.
    """

    model: str
    loss: str
    n_samples: int
    delta: float
    training_risk: float
    zero_model_risk: float
    loss_bound: float
    trivial: float
    grids: tuple[GridBounds, ...]
    held_out_risk: Interval | None
    held_out_auc: Interval | None
    notes: tuple[str, ...]

    @property
    def bounds(self) -> dict[str, Bound]:
        return {method: self._best(method).bounds[method] for method in self.grids[0].bounds}

    @property
    def epsilon(self) -> float:
        return min(self.grids, key=lambda grid: min(grid.bounds.values())).epsilon

    @property
    def vacuous(self) -> bool:
        return all(bound.vacuous for bound in self.bounds.values())

    def __repr__(self) -> str:
        parts = [textwrap.fill(self._heading(), 100)]
        for table in self._tables():
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
            parts.append("\n".join(lines))
        parts.append("\n".join(textwrap.fill(note, 100) for note in self._remarks()))
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        def tagged(tag: str, *texts: str) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        parts = [tagged("p", self._heading())]
        for header, *rows in self._tables():
            body = "".join(f"<tr>{tagged('td', *row)}</tr>" for row in rows)
            head = f"<tr>{tagged('th', *header)}</tr>"
            parts.append(f"<table><thead>{head}</thead><tbody>{body}</tbody></table>")
        # The classes keep a notebook from reading dollar signs in labels as mathematics.
        content = "".join(parts) + tagged("p", *self._remarks())
        return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'

    def _best(self, method: str) -> GridBounds:
        return min(self.grids, key=lambda grid: grid.bounds[method])

    def _heading(self) -> str:
        return (
            f"{self.model}, {self.loss} pair loss, {self.n_samples:,} rows. Training pair risk "
            f"{self.training_risk:.4g} (a model of zeros has {self.zero_model_risk:.4g}; the "
            f"largest possible loss is {self.loss_bound:.4g})."
        )

    def _tables(self) -> list[list[list[str]]]:
        bounds = [["bound", "bins", "occupied cells", "epsilon", "gap <=", "risk <=", "verdict"]]
        for method, bound in self.bounds.items():
            grid = self._best(method)
            cells = f"{grid.n_cells:,} of {_count(grid.log_k)}"
            share = "" if grid.robust_share == 1 else f" on {grid.robust_share:.6g} of pairs"
            figures = [f"{value:.4g}" for value in (bound, self.training_risk + bound)]
            epsilon = f"{grid.epsilon:.4g}{share}"
            bounds.append([method, str(grid.bins), cells, epsilon, *figures, self._verdict(bound)])
        bounds.append(["trivial", "", "", "", f"{self.trivial:.4g}", f"{self.loss_bound:.4g}", ""])
        held_out = [
            [name, *(f"{round(value, 10):.4g}" for value in interval)]
            for name, interval in (("pair risk", self.held_out_risk), ("AUC", self.held_out_auc))
            if interval is not None
        ]
        return [bounds, [["held out", *Interval._fields], *held_out]] if held_out else [bounds]

    def _verdict(self, bound: Bound) -> str:
        if bound.vacuous:
            return "vacuous"
        if not bound.guarantee:
            return "not a guarantee"
        return "useful" if self.training_risk + bound < self.zero_model_risk else "weak"

    def _remarks(self) -> list[str]:
        remarks = []
        if self.vacuous:
            remarks.append("Every robustness bound is vacuous: none improves on the trivial one.")
        if "weak" in map(self._verdict, self.bounds.values()):
            remarks.append("A weak bound improves on the trivial one, but not on a model of zeros.")
        if self.held_out_risk is None:
            remarks.append("Held-out rows (X_test, y_test) give a far tighter certificate.")
        return [*remarks, *self.notes]


def _count(log_count: float) -> str:
    return f"{math.exp(log_count):,.0f}" if log_count < 16 else f"10^{log_count / math.log(10):.1f}"
