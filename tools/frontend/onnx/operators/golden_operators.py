"""The operators whose golden definition names its ONNX operator."""

import inspect
from functools import partial
from typing import Any

import numpy as np

from weftcore.compiler.ops.calls import build_call
from weftcore.frontend.node import Node
from weftcore.frontend.operators.arithmetic import check_float
from weftcore.frontend.values import Value
from weftcore.golden.operators import lane_operators
from weftcore.golden.operators.definition import GoldenOperator


def _build(operator: GoldenOperator[...], node: Node, first: Value, *others: Value | None) -> Value:
    constants: dict[str, Any] = {
        parameter: node.attributes[attribute]
        for parameter, attribute in operator.attributes.items()
        if attribute in node.attributes
    }
    if "out_dtype" in inspect.signature(operator).parameters:
        # Between layers, floats are float32.
        check_float(first)
        constants["out_dtype"] = np.float32
    given = (None if x is None else node.plain(x) for x in (first, *others))
    return build_call(node, operator.call(*given, **constants), lambda _, x: x)


_ALL = (getattr(lane_operators, name) for name in lane_operators.__all__)
GOLDEN_OPERATORS = {own.onnx: partial(_build, own) for own in _ALL if own.onnx}
