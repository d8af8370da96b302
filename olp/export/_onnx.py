"""From a fitted model to an ONNX graph."""

import json
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from olp import __version__
from olp._base.threads import locked
from olp._base.wording import some
from olp._estimators.serving import Classifies, Serves
from olp._models.matrices.metric import Factoring
from olp.export import _graphs
from olp.export._graphs import Graph

_INPUT = "X"
_OPSETS = {"": 21, "ai.onnx.ml": 5}  # the first whose trees add up in float64
_IR_VERSION = 10
Outputs = dict[str, tuple[str, list[int]]]  # each one's value in the graph, and its shape a row


@locked
def to_onnx(model: Any) -> onnx.ModelProto:
    """A linear, tree or metric model of numeric columns, for any ONNX runtime.

    The graph takes ``X``: float64 rows, with NaN for a missing value. Its outputs are named after
    the model's methods, and give what those do: ``decision_function`` and ``predict_proba`` for
    the classifier, ``predict`` for the ranker and the regressor, ``transform`` for the metric.
    Its metadata has the ``columns`` in order and the classifier's ``classes``, both as JSON.

    Parameters
    ----------
    model : fitted estimator or Scorer

    Returns
    -------
    onnx.ModelProto
        Write it to a file with ``onnx.save``.

    Raises
    ------
    ValueError
        With the reason, for a model that has other columns than numbers, the effects model, a
        similarity or a kernel.
    """
    if not isinstance(model, Serves):
        raise TypeError(f"to_onnx takes one of olp's models, not a {type(model).__name__}.")
    graph, kinds = Graph(), model.kinds_
    columns = [name for name, kind in kinds.items() if kind != "ignore"]
    if others := [f"{name!r} ({kinds[name]})" for name in columns if kinds[name] != "number"]:
        raise ValueError(
            f"Only a model of numbers can be exported, and this one reads {some(others, 5)}. "
            "Serve it with olp.Scorer or `olp predict -`, or train it on numbers alone."
        )
    outputs = _outputs(model, graph, _with_gaps(model, graph, len(columns)))
    notes: dict[str, Any] = {"columns": columns}
    if isinstance(model, Classifies):
        notes["classes"] = model.classes_.tolist()
    exported = _as_model(graph, len(columns), outputs)
    helper.set_model_props(exported, {name: json.dumps(value) for name, value in notes.items()})
    return exported


def _with_gaps(model: Serves, graph: Graph, width: int) -> str:
    """The input, with NaN for the numbers that the model was told stand for a missing cell."""
    rows, notations = (
        _INPUT,
        [field.notation for field in model._fitted.columns.used] if model._fitted.columns else [],
    )
    for code in sorted({code for notation in notations for code in notation.codes}):
        marks = np.array([code if code in notation.codes else np.nan for notation in notations])
        rows = graph.add("Where", graph.add("Equal", rows, marks), np.nan, rows)
    return rows


def _outputs(model: Any, graph: Graph, rows: str) -> Outputs:
    inner = model._fitted.model
    if isinstance(inner, Factoring):
        return {"transform": (_graphs.transformed(inner, graph, rows), [len(inner.factor())])}
    if not hasattr(model, "predict"):
        raise ValueError(
            f"A {type(model).__name__} compares two rows, and only models that map one row to a "
            "score or to coordinates can be exported."
        )
    scores, flat = _graphs.scores(inner, graph, rows), np.array([-1])
    if not isinstance(model, Classifies):
        scores = graph.add("Add", scores, getattr(model, "intercept_", 0.0))
        return {"predict": (graph.add("Reshape", scores, flat), [])}
    calibration = model._fitted.calibration()
    scores = graph.add(
        "Mul", graph.add("Add", scores, float(calibration.intercept)), model._fitted.sign
    )
    # Not Sigmoid, which runtimes approximate, so that a rare event's probability keeps its digits.
    odds = graph.add("Exp", graph.add("Mul", scores, calibration.slope * np.array([1.0, -1.0])))
    return {
        "decision_function": (graph.add("Reshape", scores, flat), []),
        "predict_proba": (graph.add("Div", 1.0, graph.add("Add", odds, 1.0)), [2]),
    }


def _as_model(graph: Graph, width: int, outputs: Outputs) -> onnx.ModelProto:
    def described(name: str, shape: list[int]) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, onnx.TensorProto.DOUBLE, ["rows", *shape])

    nodes = []
    for operator, inputs, output, attributes in graph.nodes:
        given: dict[str, Any] = {
            name: numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            for name, value in attributes.items()
        }
        nodes.append(helper.make_node(operator, inputs, [output], **given))
    nodes += [helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
    body = helper.make_graph(
        nodes,
        "olp",
        [described(_INPUT, [width])],
        [described(name, shape) for name, (_, shape) in outputs.items()],
        [numpy_helper.from_array(value, name) for name, value in graph.constants.items()],
    )
    domains = sorted({node.domain for node in nodes})
    return helper.make_model(
        body,
        opset_imports=[helper.make_opsetid(domain, _OPSETS[domain]) for domain in domains],
        ir_version=_IR_VERSION,
        producer_name="olp",
        producer_version=__version__,
    )
