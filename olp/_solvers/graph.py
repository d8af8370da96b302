"""A model as a list of ONNX operators, in plain data. ``olp.export`` makes the file of it."""

from typing import Any, NamedTuple

import numpy as np

from olp._core.types import Array


class Node(NamedTuple):
    operator: str
    inputs: list[str]
    output: str
    attributes: dict[str, Any]


class Graph:
    """Values go by their names, and hold float64 with a row for each row of the input."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.constants: dict[str, Array] = {}

    def add(self, operator: str, *inputs: str | float | Array, **attributes: Any) -> str:
        """Apply an operator to named values and constants. Returns the name of the result."""
        names = [given if isinstance(given, str) else self._constant(given) for given in inputs]
        self.nodes.append(Node(operator, names, f"value_{len(self.nodes)}", attributes))
        return self.nodes[-1].output

    def filled(self, rows: str, fills: Array) -> str:
        return self.add("Where", self.add("IsNaN", rows), fills, rows)

    def _constant(self, value: float | Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = np.array(value)
        return name
